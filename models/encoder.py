"""What the pipeline asks of every encoder."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from torch import Tensor

from holoserve.models.exposure import Reading
from holoserve.optics.beam import Shape
from holoserve.optics.far_field import Support
from holoserve.optics.layers import Layers
from holoserve.optics.levels import Field, Floats, Levels, Quantiser

Target = TypeVar("Target")


class Encoder(Protocol[Target]):
    """Turns a picture or a field into a target of its own kind, and that into levels."""

    field_shape: Shape
    cycle: int  # how many holograms of each frame take turns on the panel

    @property
    def supports(self) -> Sequence[Support] | None:
        """Where each laser's picture is, if it forms in the far field."""

    def from_picture(self, light: Tensor, layers: Layers) -> Target:
        """`light` is linear, (1 or C, h, w), of any size."""

    def from_field(self, field: Field, peaks: Floats) -> Target: ...

    def meter(self, target: Target) -> Reading: ...

    def encode(self, target: Target, full_scale: float | None, quantisers: Sequence[Quantiser], cycle: Levels) -> float:
        """Fill (cycle, C, H, W) levels, and return the full scale that they really have. None asks for "auto"."""

"""What the pipeline asks of every encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from holoserve.optics.beam import Beam, Shape
from holoserve.optics.far_field import Support
from holoserve.optics.layers import Layers
from holoserve.optics.levels import Quantiser

Target = Sequence[Tensor]  # what these hold is each encoder's own business
Realise = Callable[[Tensor], Tensor]  # the unit light that the panel gives when it is asked for the phase of this


@dataclass(frozen=True)
class Laser:
    beam: Beam
    gain: float = 1.0  # of its amplitude, after the exposure is set
    focus_mm: float = 0.0  # added to every distance
    realise: Realise | None = None  # None for a panel that gives any phase exactly


class Encoder(Protocol):
    """Turns a picture or a field into a target, and that into levels, all on one device.

    `meter` and `encode` are recorded as CUDA graphs, so they never read a tensor's value on the host.
    """

    field_shape: Shape
    cycle: int  # how many holograms of each frame take turns on the panel

    @property
    def supports(self) -> Sequence[Support] | None:
        """Where each laser's picture is, if it forms in the far field."""

    def from_picture(self, light: Tensor, layers: Layers) -> Target:
        """`light` is linear, (1 or C, h, w), of any size."""

    def from_field(self, field: Tensor, peaks: Tensor) -> Target: ...

    def meter(self, target: Target) -> Tensor:
        """A reading for SmoothExposure."""

    def encode(
        self, target: Target, full_scale: Tensor | None, quantisers: Sequence[Quantiser], cycle: Tensor
    ) -> Tensor:
        """Fill (cycle, C, H, W) levels, and return the full scale that they really have. None asks for "auto"."""

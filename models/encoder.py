"""What the pipeline asks of every encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from torch import Tensor

from holoserve.optics.beam import Beam, Shape
from holoserve.optics.depth import Layers
from holoserve.optics.far_field import Support
from holoserve.optics.levels import Quantiser
from holoserve.optics.panel_model import PanelModel

Target = Sequence[Tensor]  # what these hold is each encoder's own business

UNSEEN_DISTORTION = 0.001


@dataclass(frozen=True)
class Laser:
    panel: PanelModel
    quantiser: Quantiser  # for a phase that is wrapped, on the encoder's device
    gain: float = 1.0  # of its amplitude, after the exposure is set
    focus_mm: float = 0.0  # added to every distance
    offset_px: tuple[float, float] = (0, 0)
    stated_iris: float | None = None  # the rig's, which a measured one may be under
    distortion: float = UNSEEN_DISTORTION  # that aberration may cause, RMS, as a share of the panel's shorter side

    @property
    def beam(self) -> Beam:
        return replace(self.panel.beam, offset_px=self.offset_px)

    @cached_property
    def unsteered(self) -> Quantiser:
        """The quantiser with all of its calibration, and none of its steering."""
        if not any(self.panel.beam.steering):
            return self.quantiser
        straight = replace(self.panel, beam=replace(self.panel.beam, steering=(0, 0)))
        return Quantiser.of(straight.response, straight.correction()).to(self.quantiser.table.device)


class Encoder(Protocol):
    """Turns a picture or a field into a target, and that into levels, all on one device.

    `meter` and `encode` are recorded as CUDA graphs, so they never read a tensor's value on the host.
    """

    field_shape: Shape
    cycle: int  # how many holograms of each frame take turns on the panel
    white: float  # the amplitude that full scale gets behind the iris, where the beam's peak is 1
    far_field: bool  # whether its picture forms in the far field, and not behind an iris

    @property
    def supports(self) -> Sequence[Support] | None:
        """Where in the far field each laser's picture lies."""

    def from_picture(self, light: Tensor, layers: Layers) -> Target:
        """`light` is linear, (1 or C, h, w), of any size."""

    def from_field(self, field: Tensor, peaks: Tensor) -> Target: ...

    def flawless_light(self, target: Target) -> Sequence[Tensor]:
        """On the host, what a flawless hologram would give each laser at a full scale of 1, in the panel's model."""

    def aimed_at(self, field: Tensor) -> Sequence[Tensor]:
        """The same for a (C, h, w) field."""

    def meter(self, target: Target, before: Tensor) -> Tensor:
        """The full scale that suits the whole frame, the least that suits its `body_level`, and its lit samples."""

    def encode(
        self, target: Target, full_scale: Tensor | None, cycle: Tensor, fault: Tensor, least: Tensor | float = 0
    ) -> Tensor:
        """Fill (cycle, C, H, W) levels, and return the full scale that they really have.

        None asks for "auto", which goes no lower than `least`. `fault` is set if any light isn't finite.
        """

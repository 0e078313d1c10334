"""Black for each laser, chosen by simulation, and the refusal of a rig that has none."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from holoserve.models.encoder import Laser
from holoserve.models.networks.onnx_model import shipped_panel_model
from holoserve.models.real_panel.carriers import look_up
from holoserve.models.real_panel.design import design_for
from holoserve.models.real_panel.stripes import WORST_BLACK, Region, behind, choose_black, widest_iris_with_black
from holoserve.models.spare_light import SpareCarrier, spare_carrier, spare_line
from holoserve.optics import patterns
from holoserve.optics.beam import Beam, phasors
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.far_field import Support
from holoserve.optics.levels import driven_levels, stroke_table, to_steps
from holoserve.optics.panel_model import PanelModel
from holoserve.pipeline.calibrations import knowledge
from holoserve.pipeline.rig import Rig
from holoserve.protocol.errors import HoloserveError

WRONG_GUESSES = 0.8, 1.2  # times the typical crosstalk, for which black must serve too

log = logging.getLogger(__name__)


def _inside(support: Support, beam: Beam) -> Region:
    (top, *_, bottom), (left, *_, right) = (
        (samples[[0, 0, -1]] / length + steered).tolist()
        for samples, length, steered in zip(support.indices(), support.panel, beam.steering, strict=True)
    )
    return lambda fy, fx: (top <= fy) & (fy <= bottom) & (left <= fx) & (fx <= right)


def widest_iris(rig: Rig, panel: PanelModel) -> float | None:
    """The widest that has a black on this panel, as the rig states an iris."""
    assert panel.crosstalk
    own = widest_iris_with_black(panel.crosstalk, panel.half_stroke, panel.beam)
    return own and math.floor(100 * rig.as_stated(replace(panel.beam, iris=own)) + 1e-6) / 100


@dataclass(frozen=True)
class BlackPattern:
    """One laser's. It is worked out at once, and its levels are made when they are wanted."""

    laser: Laser
    leak: float = 0.0  # the share of the laser that is expected to pass
    cell: Tensor | None = None  # radians from mid-stroke, to repeat. An ideal panel has none
    cancels_unmodulated: bool = False
    carrier: SpareCarrier | None = None  # on an ideal panel, ORAP's. Otherwise that has a checkerboard

    def levels(self) -> Tensor:
        """(H, W), the right way up."""
        panel, quantiser = self.laser.panel, self.laser.quantiser
        if self.cell is None:
            radians = torch.outer(*self.carrier).angle() if self.carrier else patterns.black(panel.shape)
            return quantiser.levels(to_steps(radians).int().to(quantiser.table.device))
        if self.cancels_unmodulated:
            wanted = -panel.unmodulated * phasors(-panel.aberration - panel.half_stroke)
            drive = look_up(design_for(panel, shipped_panel_model().stages).table, wanted)
        else:
            counts = [math.ceil(length / own) for length, own in zip(panel.shape, self.cell.shape, strict=True)]
            drive = self.cell.tile(counts)[: panel.shape[0], : panel.shape[1]]
        levels = driven_levels(drive, stroke_table(panel.response, 2 * panel.half_stroke), panel.half_stroke)
        return levels.to(quantiser.table.device)


def choose_blacks(rig: Rig, lasers: Sequence[Laser], supports: Sequence[Support] | None) -> list[BlackPattern]:
    """Raises if stated or measured faults leave a laser no black. A guess that does so is only logged."""
    blacks = []
    for index, laser in enumerate(lasers):
        panel = laser.panel
        if panel.crosstalk is None:
            blacks.append(BlackPattern(laser, carrier=spare_carrier(supports, panel, faint=True) if supports else None))
            continue
        if supports and (line := spare_line(supports, panel)) is not None:
            blacks.append(BlackPattern(laser, cell=line.angle()[None]))
            continue
        seen = _inside(supports[index], panel.beam) if supports else behind(panel.beam)
        guessed, (x_px, y_px) = knowledge(rig, index) == "typical", panel.crosstalk.rms_px
        others = [Crosstalk.gaussian(x_px * factor, y_px * factor) for factor in WRONG_GUESSES * guessed]
        black = choose_black([panel.crosstalk, *others], panel.half_stroke, seen)
        if black.leak > WORST_BLACK:
            iris = None if supports else widest_iris(rig, panel)
            message = (
                f"At {panel.beam.wavelength_nm:g} nm, {'a typical' if guessed else 'this'} panel has no black: with "
                f"crosstalk of {x_px:.2f} by {y_px:.2f} pixels and a stroke of "
                f"{2 * panel.half_stroke / math.pi:.2f} pi, at least {black.leak:.0%} of the laser passes. "
            )
            message += f"Close the iris to {iris:g}, and state that, or raise" if iris else "Raise"
            message += " the controller's range" + ', or use layout = "bench"' * bool(supports) + "."
            if not guessed:
                raise HoloserveError("bad_rig", message)
            log.warning("%s", message)
        cancels = bool(panel.unmodulated.ndim and not supports and seen(torch.zeros(()), torch.zeros(())))
        blacks.append(BlackPattern(laser, black.leak, black.swing * black.stripes.cell, cancels))
    return blacks

"""An alignment pattern or a shaped beam as an input for a rig."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.shaping import Plateau, shaping_phase
from holoserve.optics import patterns
from holoserve.optics.beam import Beam
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.patterns import Tilt
from holoserve.pipeline.rig import aliasing
from holoserve.pipeline.sections import SHAPES, Pattern
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import Kind

if TYPE_CHECKING:
    from holoserve.pipeline.frames.frame import Reception

SMALLEST_SHAPE = 2  # spot widths
LARGEST_SHAPE = 400  # likewise. The work grows as the cube of this


def _tilt(pattern: Pattern) -> Tilt:
    angle, cycles = math.radians(pattern.angle_deg), ("grating" in pattern.names) / pattern.period_px
    return math.sin(angle) * cycles, math.cos(angle) * cycles


def _plateau(pattern: Pattern, beam: Beam) -> Plateau | None:
    size, turn = beam.to_cycles(pattern.size_deg), math.radians(pattern.turn_deg)
    plateaus = {
        "flat_top": Plateau(False, size, beam.to_cycles(pattern.height_deg or pattern.size_deg), turn),
        "line": Plateau(False, size, 0, turn),
        "disc": Plateau(True, size / 2, size / 2),
        "ring": Plateau(True, size, beam.to_cycles(pattern.thickness_deg)),
    }
    return next((plateaus[name] for name in pattern.names if name in SHAPES), None)


def _check_shape(pattern: Pattern, plateau: Plateau, panel: PanelModel) -> None:
    beam = panel.beam
    if pattern.beam_mm is None and not panel.profile.ndim:
        cause = "A shaped beam depends on the beam's profile, and this laser has no measured model"
        raise HoloserveError("bad_request", f"{cause}. Give beam_mm, the Gaussian beam's 1/e^2 diameter on the panel.")
    lit_px = min(*panel.shape, beam.to_pixels(pattern.beam_mm or math.inf))
    least, most = SMALLEST_SHAPE / lit_px, LARGEST_SHAPE / max(panel.shape)
    if not least <= 2 * max(plateau.reach) <= most:
        limits = f"from {beam.to_degrees(least):.3g} to {beam.to_degrees(most):.3g} degrees across"
        raise HoloserveError("bad_request", f"At {beam.wavelength_nm:g} nm, this beam makes shapes {limits}.")


def pattern_reach(pattern: Pattern, panel: PanelModel) -> Tilt:
    """How far a pattern of phase spreads the light about its grating's angle. Raises if it can't be made."""
    lens = patterns.steepest_of_lens(panel.shape, panel.beam, pattern.dioptres * ("lens" in pattern.names))
    if (plateau := _plateau(pattern, panel.beam)) is None:
        return lens
    _check_shape(pattern, plateau, panel)
    return lens[0] + plateau.reach[0], lens[1] + plateau.reach[1]


def pattern_phase(pattern: Pattern, panel: PanelModel) -> Tensor:
    """(H, W) radians, for one pattern of phase or their sum."""
    shape, beam, tilt, reach = panel.shape, panel.beam, _tilt(pattern), pattern_reach(pattern, panel)
    centre = beam.steering[0] + tilt[0], beam.steering[1] + tilt[1]
    if any(reach) and (cause := aliasing(replace(beam, steering=centre), reach)):
        remedy = "Give it fewer dioptres." if pattern.name == "lens" else "Make it weaker or smaller, or steer less."
        raise HoloserveError("bad_request", f"The {pattern.name} {cause}. {remedy}")
    phase = patterns.grating(shape, tilt)
    if "lens" in pattern.names:
        phase += patterns.lens(shape, beam, pattern.dioptres)
    if "vortex" in pattern.names:
        phase += patterns.vortex(shape, pattern.charge)
    if "zernike" in pattern.names:
        phase += patterns.zernike(shape, [0] * (pattern.noll - 1) + [pattern.radians])
    if plateau := _plateau(pattern, beam):
        if pattern.beam_mm:
            panel = replace(panel, profile=patterns.gaussian_beam(shape, beam.to_pixels(pattern.beam_mm)))
        phase += shaping_phase(plateau, panel, tilt)
    return phase.remainder(math.tau).float()


def pattern_input(pattern: Pattern, reception: Reception) -> tuple[Kind, NDArray[np.generic]]:
    """For any pattern but black, which depends on the panel."""
    rig = reception.rig
    if pattern.name in ("ramp", "stripes"):
        columns, top = np.arange(rig.slm.width), rig.level_count - 1
        if pattern.level > top:
            raise HoloserveError("bad_request", f"This panel's levels run from 0 to {top}, not to {pattern.level}.")
        row = columns * rig.level_count // rig.slm.width
        row = row if pattern.name == "ramp" else pattern.level * (2 * columns // pattern.period_px % 2)
        return "levels", np.tile(row.astype(np.uint16 if rig.slm.bits else np.uint8), (*rig.shape[:2], 1))
    if pattern.name == "dots":
        return "image", patterns.dot_grid(rig.panel, pattern.count).numpy()
    if pattern.name == "f":
        return "image", patterns.letter_f(rig.panel).numpy()
    radians = np.zeros(rig.shape, np.float32)
    for laser in rig.lit_lasers:
        radians[laser] = pattern_phase(pattern, reception.lasers[laser].panel).numpy()
    return "phase", radians

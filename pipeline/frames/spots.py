"""Spots in the far field, at any angle and depth."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from holoserve.models.spot_trail import in_spot_widths
from holoserve.models.spots import Spots
from holoserve.optics.beam import Beam, phasors
from holoserve.optics.levels import Output
from holoserve.optics.patterns import Tilt, steepest_of_lens
from holoserve.optics.spot_waves import Numbers
from holoserve.pipeline.alignment import pattern_phase, pattern_reach
from holoserve.pipeline.frames.frame import Hologram, Options, Reception, Source, Stream
from holoserve.pipeline.frames.holograms import finish_
from holoserve.pipeline.rig import NYQUIST, Rig, aliasing
from holoserve.pipeline.sections import ON_SPOTS, Pattern
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import convert
from holoserve.protocol.spots import COLUMNS, spot_table

COINCIDING = 0.1  # spot widths
FAINTEST = 1e-12  # of the brightest spot's power. Any less is dark


def _refuse(faulty: NDArray[Any], code: str, fault: str) -> None:
    if faulty.any():
        others = f", as do {faulty.sum() - 1} more" if faulty.sum() > 1 else ""
        cause, _, remedy = fault.partition(". ")
        raise HoloserveError(code, f"Spot {faulty.argmax()}, counting from 0, {cause}{others}. {remedy}")


def laser_for_spots(rig: Rig, given: int | None) -> int:
    if given is None and len(rig.lit_lasers) > 1:
        raise HoloserveError("bad_request", "Spots are for one laser, and this rig has three. Say which, from 0.")
    if given is not None and given not in rig.lit_lasers:
        cause = "is put out by colour.only" if given in range(rig.shape[0]) else "is not in this rig. They count from 0"
        raise HoloserveError("bad_request", f"Laser {given!r} {cause}.")
    return rig.lit_lasers[0] if given is None else int(given)


def _pattern(given: dict[str, Any] | None, reception: Reception, laser: int) -> tuple[Pattern | None, Tilt]:
    if given is None:
        return None, (0, 0)
    pattern = convert(given, Pattern, "bad_request", "Bad pattern")
    if stray := [name for name in pattern.names if name not in ON_SPOTS]:
        raise HoloserveError("bad_request", f"Spots can't take the pattern {stray[0]}. Use {', '.join(ON_SPOTS)}.")
    return pattern, pattern_reach(pattern, reception.lasers[laser].panel)


def _tilts(angles_deg: Numbers, beam: Beam) -> Numbers:
    """Cycles a pixel from the steered beam, down and across. It is the angles that add."""
    total_deg = (angles_deg[:, ::-1] + [beam.to_degrees(one) for one in beam.steering]).clip(-90, 90)
    return np.asarray(np.sin(np.radians(total_deg)) / beam.wavelength_px - beam.steering)


def _check_apart(places: Numbers) -> None:
    # A tree of places that are all the same would take quadratic time.
    order = np.lexsort(places.T)
    pairs = np.column_stack([order[:-1], order[1:]])[~np.diff(places[order], axis=0).any(1)]
    if not len(pairs):
        distances, nearest = KDTree(places).query(places, 2, distance_upper_bound=COINCIDING)
        pairs = nearest[np.isfinite(distances[:, 1])]
    if len(pairs):
        first, second = sorted(pairs[0])
        cause = f"Spots {first} and {second}, counting from 0, coincide, to within {COINCIDING:g} of a spot's width"
        raise HoloserveError("bad_request", f"{cause}. Give one spot the power of both.")


@dataclass(frozen=True)
class SpotsFrame(Hologram, kind="spots"):
    spots: Spots
    laser: int
    pattern: Pattern | None

    @staticmethod
    def as_sent(values: Any, options: Options) -> Any:
        return spot_table(values, options.power, options.focus_dioptres)

    @classmethod
    def admit(cls, source: Source, options: Options, reception: Reception) -> Self:
        rig, table = reception.rig, np.asarray(source)
        laser = laser_for_spots(rig, options.laser)
        beam, (pattern, spread) = rig.beams[laser], _pattern(options.pattern, reception, laser)
        for name, column in zip(COLUMNS, table.T, strict=True):
            _refuse(~np.isfinite(column), "not_finite", f"has NaN or infinity for its {name}. Give finite numbers.")
        power, dioptres = table[:, 2], table[:, 3]
        _refuse(power < 0, "out_of_range", "has a negative power. Give 0 for a place that is to stay dark.")
        if not power.any():
            raise HoloserveError("out_of_range", "Every spot's power is 0. To show no light, use blank.")
        angles_deg = table[:, :2] if options.unit == "deg" else rig.from_camera(laser, table[:, :2])
        tilts, lens = _tilts(angles_deg, beam), np.array(steepest_of_lens(rig.panel, beam, 1))
        in_all = np.abs(dioptres + rig.each(rig.colour.focus_dioptres, 0.0)[laser])[:, None] * lens + spread
        cause = aliasing(beam, (NYQUIST, NYQUIST))
        remedy = "Its focus, its pattern and the steering count too."
        _refuse(~(np.abs(tilts + beam.steering) + in_all < NYQUIST).all(1), "out_of_range", f"{cause}. {remedy}")
        bends = dioptres * (lens[0] / rig.panel[0])
        _check_apart(in_spot_widths(rig.panel, tilts, bends))
        shares = power / power.max()
        return cls(torch.from_numpy(table), Spots(tilts, bends, shares * (shares >= FAINTEST)), laser, pattern)

    def store(self, reception: Reception, stream: Stream, levels: Tensor, fault: Tensor) -> None:
        out = Output(levels[self.laser], reception.lasers[self.laser].unsteered, fault)
        reception.spot_solvers[self.laser](self.spots, stream.spots, self._phasors(reception), out)
        finish_(levels, [self.laser], reception)

    def prediction(self, stream: Stream) -> dict[str, float]:
        return stream.spots.prediction._asdict() if stream.spots.prediction else {}

    def _phasors(self, reception: Reception) -> Tensor | None:
        if self.pattern is None:
            return None
        if (key := (self.pattern, self.laser)) not in reception.spot_patterns:
            radians = pattern_phase(self.pattern, reception.lasers[self.laser].panel)
            reception.spot_patterns[key] = phasors(radians).to(reception.kernels.device)
        return reception.spot_patterns[key]

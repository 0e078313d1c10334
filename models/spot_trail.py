"""What one client's spots hand on to its next, so that each keeps its phase and none blinks."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from holoserve.optics.beam import Shape
from holoserve.optics.spot_waves import Numbers

OVERLAPPING = 2.0  # spot widths, within which a spot's light meets that of the one before
FOLLOWED = 16.0  # spot widths, within which one that kept its row of the table starts from its last weight


class Prediction(NamedTuple):
    """Of a hologram's spots, through the panel's model."""

    spread: float  # of each spot's power over that asked for: the standard deviation over the mean
    efficiency: float  # the share of the laser that arrives in the spots


def in_spot_widths(panel: Shape, tilts: Numbers, bends: Numbers) -> Numbers:
    """(N, 3) places, where 1 is about the distance from a spot's centre to its first dark ring or plane."""
    return np.column_stack([tilts * panel, bends * (max(panel) / 2) ** 2])


@dataclass(frozen=True)
class Footprint:
    """One frame's spots."""

    places: Numbers  # in spot widths
    wanted: Numbers  # amplitudes of unit norm
    weights: NDArray[Any]  # complex (2, N): of each wave in the sum, and what the sum has at each spot
    prediction: Prediction


@dataclass(frozen=True)
class Start:
    weights: NDArray[Any]  # as a footprint's
    kept: NDArray[np.bool_]  # whose light overlaps an earlier spot's, so that they must keep its phase
    followed: float = 0  # the share of the spots that start from an earlier one
    moved: bool = False  # whether any of those has


def _forerunners(places: Numbers, before: Numbers) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The earlier spot that each follows, or -1; and whether their light overlaps. It is by place, not by row."""
    distances, nearest = KDTree(before).query(places, distance_upper_bound=OVERLAPPING)
    kept = np.isfinite(distances)
    forerunners = np.where(kept, nearest, -1)
    if len(places) == len(before):
        forerunners = np.where(
            ~kept & (np.linalg.norm(places - before, axis=1) < FOLLOWED), np.arange(len(places)), forerunners
        )
    return forerunners, kept


class SpotTrail:
    """The last spots of each laser."""

    def __init__(self) -> None:
        self._last: dict[float, Footprint] = {}
        self.prediction: Prediction | None = None  # for the very last

    def __copy__(self) -> SpotTrail:
        branch = SpotTrail()
        branch._last, branch.prediction = dict(self._last), self.prediction
        return branch

    def leave(self, wavelength_nm: float, footprint: Footprint) -> None:
        self._last[wavelength_nm], self.prediction = footprint, footprint.prediction

    def start(self, wavelength_nm: float, places: Numbers, wanted: Numbers) -> Start:
        """A new spot gets a random phase, which is the same every time."""
        phases = np.exp(1j * np.random.default_rng(0).uniform(0, math.tau, len(places)))
        fresh = np.tile(wanted * phases, (2, 1))
        if (last := self._last.get(wavelength_nm)) is None:
            return Start(fresh, np.zeros(len(places), bool))
        forerunners, kept = _forerunners(places, last.places)
        before, was_lit, follows = last.weights[:, forerunners], last.wanted[forerunners] > 0, forerunners >= 0
        # Added and not scaled: much of a faint spot's weight is there to cancel a ghost.
        carried = before + (wanted - last.wanted[forerunners]) * np.where(was_lit, np.sign(before[1]), phases)
        moved = bool(np.abs(places - last.places[forerunners])[follows].max(initial=0) > 1e-6)
        return Start(np.where(follows, carried, fresh), kept, float(follows.mean()), moved)

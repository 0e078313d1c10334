"""The phase response: stripes of two levels send sin^2 of half their phase difference to the first orders."""

import itertools
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline
from scipy.optimize import least_squares

from holoserve.calibration.procedures.spots import STRIPE_PX, find_stripe_orders, order_powers
from holoserve.calibration.procedures.station import Outcome, Station, failure
from holoserve.calibration.response import LEAST_STROKE, MOST_STROKE
from holoserve.calibration.tables import read_rows
from holoserve.protocol.errors import HoloserveError

SWEPT_LEVELS, STORED_LEVELS = 33, 65
LEAST_READINGS, MOST_KNOTS = 12, 12
WORST_FIT = 0.04  # RMS, as a share of the swing
STIFFNESS = 0.01

Numbers = NDArray[np.float64]


def fit_response(held: Numbers, swept: Numbers, powers: Numbers) -> Outcome:
    """A smooth rising phase for readings of any unit and offset. Stripes can't tell rising from falling."""
    first, last = min(held.min(), swept.min()), max(held.max(), swept.max())
    count = min(MOST_KNOTS, len(powers) // 3 + 1)
    knots = np.r_[[0] * 3, np.linspace(0, 1, count - 2), [1] * 3]
    places = np.convolve(knots[1:-1], np.ones(3) / 3, "valid")

    def rises(levels: Numbers) -> Numbers:
        """The phase at each level, for each step between the spline's coefficients."""
        basis = BSpline.design_matrix((levels - first) / (last - first), knots, 3).toarray()
        return np.asarray(basis @ np.tri(count)[:, 1:])

    differences, powers = rises(swept) - rises(held), (powers - powers.min()) / (np.ptp(powers) or 1)

    def predicted(steps: Numbers) -> Numbers:
        shape = np.sin(differences @ steps / 2) ** 2
        shape -= shape.mean()
        return np.asarray(powers.mean() + shape * (shape @ powers) / (shape @ shape + 1e-12))

    def misfit(steps: Numbers) -> Numbers:
        return np.concatenate([predicted(steps) - powers, STIFFNESS * np.diff(steps / np.diff(places), 2) / math.tau])

    guesses = itertools.product(np.arange(LEAST_STROKE, MOST_STROKE, 0.6 * math.pi), (0.7, 1, 1.6))
    starts = sorted((np.diff(stroke * places**bend) for stroke, bend in guesses), key=lambda one: misfit(one).std())
    steps = min((least_squares(misfit, one, bounds=(0, np.inf)) for one in starts[:12]), key=lambda fit: fit.cost).x
    error, stroke = float((predicted(steps) - powers).std()), float(steps.sum())
    if error > WORST_FIT or not powers.any():
        causes = "the laser is steady, the detector is linear (no gamma), and settle_ms is long enough"
        raise failure(f"No phase response fits these readings: the best misses by {error:.0%}. Check that {causes}.")
    if not LEAST_STROKE <= stroke <= MOST_STROKE:
        raise failure(
            f"The stroke seems to be {stroke / math.pi:.2f} pi. Set the controller for 2 pi or a little more."
        )
    levels = np.unique(np.linspace(first, last, STORED_LEVELS).round())
    radians = rises(levels) @ steps
    short = " That is under 2 pi: raise the controller's range if you can." * (stroke < math.tau)
    return Outcome(
        f"The stroke is {stroke / math.pi:.2f} pi; the fit is within {error:.1%} of the readings.{short}",
        {"rows": list(zip(levels.astype(int).tolist(), radians.round(4).tolist(), strict=True)), "misfit": error},
        {"held": held, "swept": swept, "power": powers, "fitted": predicted(steps)},
    )


def measure_response(station: Station) -> Outcome:
    orders, level = find_stripe_orders(station)
    sweep = np.linspace(0, len(station.response) - 1, SWEPT_LEVELS).round().astype(int)
    # Where one held level is blind, at a peak or a null, another is at its steepest.
    pairs = list(itertools.product((0, round(0.6 * level), level), sweep))
    powers = order_powers(station, [np.repeat(pair, STRIPE_PX) for pair in pairs], orders)
    held, swept = np.array(pairs, float).T
    return fit_response(held, swept, powers)


def response_from_readings(path: Path, held_level: int, level_count: int) -> Outcome:
    try:
        rows = np.array(read_rows(path, "a grey level and a power", (2,))).reshape(-1, 2)
        if len(np.unique(rows[:, 0])) < LEAST_READINGS:
            raise ValueError(f"it has readings for fewer than {LEAST_READINGS} levels")
        if (rows[:, 0] % 1).any() or not all(0 <= level < level_count for level in (*rows[:, 0], held_level)):
            raise ValueError(f"its first column, and the held level, must be whole numbers from 0 to {level_count - 1}")
    except (OSError, ValueError) as error:
        remedy = "Save it as UTF-8 CSV, in rows of grey level and power."
        raise HoloserveError("bad_calibration", f"Can't use the readings {path}: {error}. {remedy}") from None
    swept, powers = rows[rows[:, 0].argsort(kind="stable")].T
    return fit_response(np.full(len(swept), float(held_level)), swept, powers)

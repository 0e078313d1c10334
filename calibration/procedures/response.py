"""The phase response: stripes of two levels send sin^2 of half their phase difference to the first orders."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline
from scipy.signal import find_peaks
from scipy.special import expit

from holoserve.calibration.procedures.setup import Measurement, MeasurementSetup, failure
from holoserve.calibration.procedures.spots import STRIPE_PX, find_stripe_orders, order_powers
from holoserve.calibration.response import LEAST_STROKE, MOST_STROKE
from holoserve.calibration.tables import read_table
from holoserve.protocol.errors import HoloserveError

SWEPT_LEVELS, STORED_LEVELS = 33, 256
LEAST_READINGS = 12
LEAST_NOISE, WORST_FIT, WORST_READING = 0.002, 0.04, 0.1  # shares of the swing
WORST_DRIFT = 0.4  # in the log of the fringes' height, over a turn
WORST_DOUBT, WORST_RIVAL = 0.08, 0.25  # radians: the RMS uncertainty, and the largest gap to a fit that is as likely
WORST_STEP, WORST_KINK = 2.4, 0.5  # radians from one swept level to the next, and the change in that
DECISIVE = 3.0  # a difference in log evidence
GAMMAS = 1, 1 / 2.2, 2.2
USUAL_CAUSES = "the laser is steady, the detector is linear (no gamma), and settle_ms is long enough"

SLOPES = 48
KNOTS = np.r_[[0] * 3, np.linspace(0, 1, SLOPES - 1), [1] * 3]
PLACES = np.convolve(KNOTS[1:-1], np.ones(3) / 3, "valid")
SLOPE_SCALE = 6.0  # radians over the whole sweep
BENDS = np.diff(np.eye(SLOPES), 2, axis=0)
# What is usual for the terms of `_fringes`, as standard deviations.
SPREADS = np.array([3, 3, 0.1, 0.02, 0.3, 0.02, 0.02, 1, 0.15])
STEADY_SPREADS = np.r_[SPREADS[:2], [1e-3] * 4, SPREADS[6:]]

Numbers = NDArray[np.float64]


def _rises(places: Numbers) -> Numbers:
    """The phase at places from 0 to 1, for each of the spline's slopes."""
    basis = BSpline.design_matrix(places, KNOTS, 3).toarray()
    return np.asarray(basis @ np.tri(SLOPES + 1)[:, 1:] * np.diff(PLACES) * SLOPE_SCALE)


def _fringes(held: Numbers, swept: Numbers, terms: Numbers, zero_order: bool, gamma: float) -> Numbers:
    """The detector's readings for two phases. The fringes' height and floor drift, since reflectance varies too."""
    dark, gain, drift, bow, stepped, floor_drift, shift, log_floor, log_gamma = terms
    # The cover glass's reflection beats with the zero order, and shifts its fringes.
    angle, turns = swept - held + (math.pi + shift) * zero_order, (held + swept) / math.tau - 0.5
    shape = np.sin(angle / 2) ** 2
    # One sweep hardly shows whether the height drifts steadily or from fringe to fringe, so start halfway.
    light = shape * np.exp(drift * (turns + (0.5 + stepped) * np.sin(angle) / math.tau) + bow * turns**2 / 2)
    if gamma != 1:
        light = (light + 0.02 * np.exp(log_floor)) ** (gamma * np.exp(log_gamma))
    return np.asarray(dark + np.exp(gain) * light + floor_drift * turns * (1 - shape))


@dataclass(frozen=True)
class _Fit:
    """One explanation of the readings. The slopes go through a softplus, so the phase can stall but not fall."""

    held: Numbers  # `_rises` at each reading
    swept: Numbers
    powers: Numbers
    zero_order: bool
    values: Numbers  # the slopes, then the terms of `_fringes`
    gamma: float
    steady: bool = False  # whether all fringes are alike
    noise: float = 0.02
    roughness: float = 0.15  # the RMS of the slopes' second differences

    @cached_property
    def slopes(self) -> Numbers:
        return np.asarray(np.logaddexp(0, self.values[:SLOPES]))

    @cached_property
    def phases(self) -> Numbers:
        return self.swept @ self.slopes

    @cached_property
    def predicted(self) -> Numbers:
        return _fringes(self.held @ self.slopes, self.phases, self.values[SLOPES:], self.zero_order, self.gamma)

    @cached_property
    def cost(self) -> float:
        misses = (self.predicted - self.powers) / self.noise
        return float(misses @ misses + self.values @ self.prior @ self.values) / 2

    @cached_property
    def prior(self) -> Numbers:
        bends = BENDS.T / self.roughness
        precision = np.diag(np.r_[np.full(SLOPES, 1e-3), (STEADY_SPREADS if self.steady else SPREADS) ** -2])
        precision[:SLOPES, :SLOPES] += bends @ bends.T
        return precision

    @cached_property
    def jacobian(self) -> Numbers:
        nudges = 1e-6 * np.eye(2 + len(SPREADS))[..., None]
        held, swept = self.held @ self.slopes + nudges[0], self.phases + nudges[1]
        nudged = _fringes(held, swept, self.values[SLOPES:, None, None] + nudges[2:], self.zero_order, self.gamma)
        by = (nudged - self.predicted).T / 1e-6
        by_slope = (by[:, :1] * self.held + by[:, 1:2] * self.swept) * expit(self.values[:SLOPES])
        return np.hstack([by_slope, by[:, 2:]]) / self.noise

    @cached_property
    def precision(self) -> Numbers:
        return self.prior + self.jacobian.T @ self.jacobian

    @cached_property
    def evidence(self) -> float:
        """The log probability of the readings, by Laplace's method, so a wavy curve pays for its freedom."""
        freedom = np.linalg.slogdet(self.precision)[1] - np.linalg.slogdet(self.prior)[1]
        return float(-self.cost - len(self.powers) * math.log(self.noise) - freedom / 2)

    @property
    def drift(self) -> float:
        return float(self.values[SLOPES + 2])

    def descended(self, steps: int) -> _Fit:
        """Levenberg-Marquardt."""
        fit, damping = self, 0.1
        for _ in range(steps):
            gradient = fit.jacobian.T @ (fit.predicted - fit.powers) / fit.noise + fit.prior @ fit.values
            step = np.linalg.solve(fit.precision + damping * np.eye(len(gradient)), gradient)
            if gradient @ step < 0.01:
                break
            with np.errstate(all="ignore"):  # a step too long has no finite cost, and is dropped
                tried = replace(fit, values=fit.values - step)
                fit, damping = (tried, damping / 3) if tried.cost < fit.cost else (fit, damping * 8)
        return fit

    def settled(self) -> _Fit:
        """With the noise and the roughness that the readings show, by MacKay's updates."""
        fit = self
        for _ in range(8):
            covariance, misses = np.linalg.inv(fit.precision), fit.predicted - fit.powers
            spare = len(misses) - len(covariance) + np.sum(covariance * fit.prior)
            noise = max(LEAST_NOISE, math.sqrt((misses @ misses + 0.005**2) / (spare + 1)))
            known = 1 - np.sum(BENDS @ covariance[:SLOPES, :SLOPES] * BENDS, 1) / fit.roughness**2
            bends = (BENDS @ fit.values[:SLOPES]) ** 2
            usual = (bends.sum() + 0.1 * 0.05**2) / (known.sum() + 0.1)
            fit = replace(fit, noise=noise, roughness=min(3.0, math.sqrt(usual))).descended(10)
        return fit

    def uncertainty(self, rises: Numbers) -> float:
        """The phase's RMS standard deviation, less what all levels share."""
        by_value = (rises - rises.mean(0)) * expit(self.values[:SLOPES])
        return math.sqrt(np.sum(by_value @ np.linalg.inv(self.precision)[:SLOPES, :SLOPES] * by_value) / len(rises))


def _counted(rises: Numbers, powers: Numbers) -> Numbers:
    """Slopes from one sweep's arccosine, unfolded at its peaks and nulls."""
    angles = np.arccos(1 - 2 * (powers - powers.min()) / (np.ptp(powers) or 1))
    turning = np.r_[find_peaks(powers, prominence=0.2)[0], find_peaks(-powers, prominence=0.2)[0]]
    halves = np.searchsorted(np.sort(turning), np.arange(len(powers)))
    halves += powers[0] > powers[turning.min(initial=len(powers) - 1)]
    phases = math.pi * halves + np.where(halves % 2, math.pi - angles, angles)
    slopes = np.linalg.lstsq(np.r_[rises - rises[0], BENDS], np.r_[phases - phases[0], np.zeros(len(BENDS))])[0]
    return np.asarray(slopes.clip(0.02, 30))


def _guesses(differences: Numbers, powers: Numbers) -> list[tuple[Numbers, bool]]:
    """The bell-shaped slopes whose fringes are most like the readings, and whether as the zero order's."""
    middles, whole = (PLACES[1:] + PLACES[:-1]) / 2, SLOPE_SCALE * np.diff(PLACES)
    centre, below, above, power, base, share = np.random.default_rng(0).random((6, 6000, 1))
    widths = 0.06 * 20 ** np.where(middles < centre, below, above)
    slopes = np.exp(-(np.abs((middles - centre) / widths) ** (1 + 4 * power))) + 0.005 + 0.5 * base**4
    strokes = (0.7 * LEAST_STROKE) ** (1 - share) * (1.2 * MOST_STROKE) ** share
    slopes *= strokes / (slopes @ whole)[:, None]
    some = slice(None, None, 1 + len(powers) // 200)
    shapes = -np.cos(slopes @ differences[some].T)
    shapes -= shapes.mean(1, keepdims=True)
    likeness = shapes @ powers[some] / (np.linalg.norm(shapes, axis=1) + 1e-9)
    # Only a few for each half turn of stroke, or all would count the fringes alike and no rival would be found.
    ranked, kinds = np.argsort(-np.abs(likeness))[:400], np.ceil(strokes[:, 0] / math.pi) * np.sign(likeness)
    varied = [one for place, one in enumerate(ranked) if np.sum(kinds[ranked[:place]] == kinds[one]) < 4]
    return [(slopes[one], bool(likeness[one] < 0)) for one in varied[:20]]


def _fits(held: Numbers, swept: Numbers, powers: Numbers, gamma: float) -> list[_Fit]:
    """Local optima, the likeliest first."""
    light, first_sweep = powers ** (1 / gamma), (held == held[0]).all(1)
    counted, distinct = _counted(swept[first_sweep], light[first_sweep]), list[_Fit]()
    for slopes, zero_order in (*_guesses(swept - held, light), (counted, False), (counted, True)):
        values = np.r_[slopes + np.log(-np.expm1(-slopes)), np.zeros(len(SPREADS))]
        fit = _Fit(held, swept, powers, zero_order, values, gamma).descended(30)
        if all(np.abs(fit.phases - other.phases).max() > 0.05 for other in distinct):
            distinct.append(fit)
    hopeless = 5 * min(fit.cost for fit in distinct) + 50
    return sorted((fit.settled() for fit in distinct if fit.cost < hopeless), key=lambda fit: -fit.evidence)


def _check_for_padding(held: Numbers, swept: Numbers, powers: Numbers) -> None:
    """A dead zone repeats a reading too, but only if the readings have no noise, and with no jump to the extreme."""
    if not np.ptp(powers):
        raise failure("The readings are all the same. Check that the detector sees one order, and the panel changes.")
    resolution, swing = np.diff(np.unique(powers)).min(), np.ptp(powers)
    fresh = np.r_[True, np.diff(powers) != 0]
    wobble = np.median(np.abs(np.diff(powers[fresh], 6))) / 20 if fresh.sum() > 24 else 0
    for run in np.split(np.arange(len(powers)), np.flatnonzero(fresh)[1:]):
        value, around = powers[run[0]], powers[max(run[0] - 1, 0) : run[-1] + 2]
        if len(run) < 3 or (value == powers.min() and (held == swept)[run].any()):
            continue
        abrupt = value in (powers.min(), powers.max()) and np.ptp(around) > max(0.05 * swing, 3 * resolution)
        if abrupt or (len(run) >= 8 and wobble > max(2 * resolution, 1e-3 * swing)):
            raise failure(
                f"Levels {swept[run[0]]:.0f} to {swept[run[-1]]:.0f} all read exactly {value:g}, which is padding or "
                "a clipped detector. Remove rows that weren't measured, or measure within the detector's range."
            )


def _check_determined(fits: list[_Fit], shown: Numbers, at_shown: Numbers, one_sweep: bool) -> None:
    """Readings that are fitted well may still fit a wrong curve."""
    best, gaps = fits[0], np.diff(shown)
    radians = at_shown @ best.slopes
    stroke, steps = radians[-1], np.diff(radians)
    # A whole turn can hide where the slope changes quickly. Other held levels would show it.
    kinks = np.r_[0, np.abs(np.diff(steps / gaps)) * np.minimum(gaps[1:], gaps[:-1])] * one_sweep
    coarseness = np.maximum(steps / WORST_STEP, kinks / WORST_KINK)
    if coarseness.max() > 1:
        raise failure(
            f"The readings are too far apart near level {shown[coarseness.argmax()]:.0f}, where the phase changes "
            "quickly. Read more levels, or narrow the controller's range."
        )
    if not LEAST_STROKE <= stroke <= MOST_STROKE:
        raise failure(
            f"The stroke seems to be {stroke / math.pi:.2f} pi. Set the controller for 2 pi or a little more."
        )
    if one_sweep and best.gamma != 1:
        raise failure("The fringes are shaped as if the detector has gamma. Turn it off, or read more levels.")
    differences = (best.swept - best.held) @ best.slopes
    if np.abs(differences).max() < 1.25 * math.pi and one_sweep:
        raise failure(
            "The readings don't go far enough past their first turning point to show the fringes' height. "
            "Hold a level at one end, and set the controller for a stroke of 2 pi or a little more."
        )
    # Saturating short of a peak reads the same as reaching a lower peak.
    ends, stalled = differences[[0, -1]], best.slopes[[1, -2]] < 0.3 * best.slopes.mean()
    at_peak = (np.cos(ends + math.pi * best.zero_order) < -0.9) & (np.abs(ends) > math.pi)
    if one_sweep and (stalled & at_peak).any() and abs(best.drift) > 0.02:
        raise failure(
            "The readings level off near a peak, so the phase there is unknown. "
            "Hold another level, change the controller's range, or measure with a camera."
        )
    if abs(best.drift) > WORST_DRIFT:
        raise failure(f"The fringes differ too much in height. Check that {USUAL_CAUSES}.")
    rivals = np.array([at_shown @ fit.slopes - radians for fit in fits if fit.evidence > best.evidence - DECISIVE])
    if best.uncertainty(at_shown) > WORST_DOUBT or np.abs(rivals.T - rivals.mean(1)).max() > WORST_RIVAL:
        raise failure("Different responses fit these readings equally well. Read more levels, or average more of each.")


def fit_response(held: Numbers, swept: Numbers, powers: Numbers) -> Measurement:
    """A smooth rising phase for readings of any unit and offset. Stripes can't tell rising from falling."""
    held, swept, powers = np.array([held, swept, powers], float)[:, np.lexsort((swept, held))]
    _check_for_padding(held, swept, powers)
    shown, powers, one_sweep = np.union1d(held, swept), (powers - powers.min()) / np.ptp(powers), not np.ptp(held)
    levels = np.unique(np.linspace(shown[0], shown[-1], STORED_LEVELS).round())
    at_held, at_swept, at_levels, at_shown = (
        _rises((some - shown[0]) / np.ptp(shown)) for some in (held, swept, levels, shown)
    )
    # Gamma must win clearly: in one sweep, a curve that waves once a turn reads much the same.
    fits = max(
        (_fits(at_held, at_swept, powers, gamma) for gamma in GAMMAS),
        key=lambda fits: fits[0].evidence - DECISIVE * (fits[0].gamma != 1),
    )
    if not one_sweep:  # several held levels show whether there is any drift, and fitting none adds less noise
        fits[0] = max(fits[0], replace(fits[0], steady=True).descended(30).settled(), key=lambda fit: fit.evidence)
    best = fits[0]
    radians, misses = at_levels @ best.slopes, np.abs(best.predicted - powers)
    error, stroke = math.sqrt(np.mean(misses**2)), radians[-1]
    if error > WORST_FIT:
        raise failure(
            f"No phase response fits these readings: the best misses by {error:.0%}. Check that {USUAL_CAUSES}."
        )
    if misses.max() > max(WORST_READING, 5 * error):
        raise failure(
            f"The reading at level {swept[misses.argmax()]:.0f} misses the fit by {misses.max():.0%}. "
            f"Check it, and the held level, and that {USUAL_CAUSES}."
        )
    _check_determined(fits, shown, at_shown, one_sweep)
    notes = " That is under 2 pi: raise the controller's range if you can." * bool(stroke < math.tau)
    notes += " The camera seems to have gamma: turn it off for the other procedures." * (best.gamma != 1)
    return Measurement(
        f"The stroke is {stroke / math.pi:.2f} pi; the fit is within {error:.1%} of the readings.{notes}",
        {"rows": list(zip(levels.astype(int).tolist(), radians.round(4).tolist(), strict=True)), "misfit": error},
        {"held": held, "swept": swept, "power": powers, "fitted": best.predicted},
    )


def measure_response(setup: MeasurementSetup) -> Measurement:
    orders, level = find_stripe_orders(setup)
    sweep = np.linspace(0, len(setup.response) - 1, SWEPT_LEVELS).round().astype(int)
    # Where one held level is blind, at a peak or a null, another is at its steepest.
    pairs = list(itertools.product((0, round(0.6 * level), level), sweep))
    powers = order_powers(setup, [np.repeat(pair, STRIPE_PX) for pair in pairs], orders)
    held, swept = np.array(pairs, float).T
    return fit_response(held, swept, powers)


def response_from_readings(path: Path, held_level: int, level_count: int) -> Measurement:
    try:
        table = read_table(path, "a grey level and a power", (2,))
        if re.search(r"(?<![a-z\d])(?<!\d )dbm?(?![a-z])", table.heading.lower()):
            raise ValueError("its heading says that the power is in decibels, and it must be linear")
        rows = np.array(table.rows).reshape(-1, 2)
        if len(np.unique(rows[:, 0])) < LEAST_READINGS:
            raise ValueError(f"it has readings for fewer than {LEAST_READINGS} levels")
        if (rows[:, 0] % 1).any() or not all(0 <= level < level_count for level in (*rows[:, 0], held_level)):
            raise ValueError(f"its first column, and the held level, must be whole numbers from 0 to {level_count - 1}")
    except (OSError, ValueError) as error:
        remedy = "Save it as UTF-8 CSV, in rows of grey level and power."
        raise HoloserveError("bad_calibration", f"Can't use the readings {path}: {error}. {remedy}") from None
    swept, powers = rows.T
    return fit_response(np.full(len(swept), float(held_level)), swept, powers)

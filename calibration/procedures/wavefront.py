"""The wavefront, as the Zernike terms that make a focus sharpest. It needs no interferometer."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from holoserve.calibration.procedures.setup import Measurement, MeasurementSetup, Region, failure
from holoserve.calibration.procedures.spots import centre
from holoserve.optics import patterns
from holoserve.optics.beam import Shape
from holoserve.optics.levels import Floats, Levels

TILT = 0.061, 0.079  # cycles a pixel, which puts the spot clear of the zero order and its wings
# For each round, the blur in spot widths and the trial step in radians RMS. A blurred image has no false peaks.
ROUNDS = ((2.0, 1.0), (1.2, 0.8), (0.7, 0.6), (0.4, 0.5), *((0.0, 0.5),) * 6)
SETTLED_RAD = 0.08  # of change in a round
WORST_JITTER_RAD = 0.25  # likewise, when rounds only undo each other
LEAST_BEND = 0.2  # a flatter parabola would turn the laser's flicker into whole steps
WIDEST_WINDOW = 40  # spot widths each way
COUNTED_WIDTHS = 6  # each way, for the Strehl ratio. Further out there is more noise than light

Terms = NDArray[np.float64]


def _modes(shape: Shape, order: int) -> Terms:
    """Rows of Zernike terms, orthonormal over the rectangle, with no piston or tilt: they don't move the spot."""
    count, coarse = (
        (order + 1) * (order + 2) // 2,
        (round(256 * shape[0] / max(shape)), round(256 * shape[1] / max(shape))),
    )
    columns = np.stack([patterns.zernike(coarse, row.tolist()).numpy().ravel() for row in np.eye(count)], 1)
    return np.asarray(np.linalg.inv(np.linalg.qr(columns / math.sqrt(len(columns)), "r")).T[3:], np.float64)


def _levels(setup: MeasurementSetup, terms: Terms, sign: int = 1) -> Levels:
    return setup.levels_for(patterns.zernike(setup.shape, terms.tolist()) + sign * patterns.grating(setup.shape, TILT))


def _find_window(setup: MeasurementSetup, terms: Terms) -> tuple[Region, float]:
    """Round the spot, and a perfect spot's width in the camera's pixels."""
    setup.show(_levels(setup, terms), True)
    ours = setup.expose()
    opposite = setup.look(_levels(setup, terms, -1))
    spot = centre(ours, opposite)
    from_zero_order = float(np.linalg.norm(spot - centre(opposite, ours))) / 2
    width = from_zero_order / math.hypot(*TILT) / min(setup.shape)
    reach = max(4, min(0.45 * from_zero_order, WIDEST_WINDOW * width))
    return tuple(slice(max(0, round(at - reach)), round(at + reach) + 1) for at in spot), width


def _sharpness(frame: Floats, blur_px: float) -> float:
    return math.log(np.sum(ndimage.gaussian_filter(frame - np.median(frame), blur_px) ** 2, dtype=float) + 1e-12)


def _best_shift(below: float, middle: float, above: float) -> float:
    """In steps, from a parabola."""
    bend = max(2 * middle - below - above, LEAST_BEND)
    return float(np.clip((above - below) / (2 * bend), -1.2, 1.2))


def _strehl(frame: Floats, width_px: float, shape: Shape) -> float:
    """The spot's peak as a share of its light, over the same for an even beam's perfect focus."""
    reach = min(math.ceil(COUNTED_WIDTHS * width_px), min(frame.shape) // 3)
    peak = np.unravel_index(frame.argmax(), frame.shape)
    counted, is_dark = tuple(slice(max(0, at - reach), at + reach + 1) for at in peak), np.ones(frame.shape, bool)
    is_dark[counted] = False
    spot = frame[counted] - frame[is_dark].mean()
    between_pixels = ndimage.zoom(spot, 5).max()
    area_px = width_px**2 * min(shape) / max(shape)
    return float(np.clip(between_pixels * area_px / max(spot.sum(), 1e-6), 0, 1))


def measure_wavefront(setup: MeasurementSetup, order: int = 5) -> Measurement:
    """It goes on from the terms in force, and adds to the flatness map."""
    modes = _modes(setup.shape, order)
    start = np.zeros(max(modes.shape[1], len(setup.zernike)))
    start[: len(setup.zernike)] = setup.zernike
    modes, terms = np.pad(modes, ((0, 0), (0, len(start) - modes.shape[1]))), start.copy()
    window, width_px = _find_window(setup, terms)
    shifts = np.zeros(len(modes))
    for blur, step in ROUNDS:
        setup.show(_levels(setup, terms), True)
        setup.expose(window)
        former = shifts.copy()
        for place, mode in enumerate(modes):
            trials = [partial(_levels, setup, terms + sign * step * mode) for sign in (-1, 0, 1)]
            scores = [_sharpness(frame, blur * width_px) for frame in setup.look_at_each(trials, window)]
            shifts[place] = step * _best_shift(*scores)
            terms += shifts[place] * mode
        if not blur and np.linalg.norm(shifts) < SETTLED_RAD:
            break
        if not blur and np.linalg.norm(shifts) < WORST_JITTER_RAD and shifts @ former < 0:
            terms -= shifts @ modes / 2  # only the laser's flicker is left, so average the last two rounds
            break
    else:
        raise failure(
            "The focus never settled. Check that the laser and the bench are steady, and settle_ms long enough."
        )
    after, before = setup.look_at_each([partial(_levels, setup, one) for one in (terms, start)], window)
    gain = float(after.max() - np.median(after)) / max(float(before.max() - np.median(before)), 1e-3)
    phase = patterns.zernike(setup.shape, terms.tolist()).numpy()
    return Measurement(
        f"The correction is {phase.std():.2f} rad RMS, in {len(terms)} terms. The focus is {gain:.1f} times as bright.",
        {"zernike": terms.round(4).tolist(), "peak_gain": gain, "strehl": _strehl(after, width_px, setup.shape)},
        {"before": before, "after": after, "phase": phase},
    )

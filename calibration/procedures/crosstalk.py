"""Pixel crosstalk, from how much of their swing the finest stripes keep.

Those stripes throw their own light beyond the camera. So bands of them take turns with flat bands, and the light
that they take from the beam shows as a coarse grating.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import least_squares

from holoserve.calibration.procedures.spots import STRIPE_PX, find_stripe_orders, order_powers
from holoserve.calibration.procedures.station import Outcome, Station, failure
from holoserve.calibration.response import invert_stroke
from holoserve.optics.crosstalk import WIDEST_PX, Crosstalk

SWINGS = 12
WORST_FIT = 0.04  # RMS, as a share of the largest reading
KINDS = ("coarse", "x", "y")


def _blocks(station: Station, swings: NDArray[np.float64]) -> NDArray[np.int64]:
    """(kind, swing, 4, 2 bands) levels about mid-stroke, so that none wraps."""
    rows, columns = np.indices((4, 2 * STRIPE_PX))
    signs = np.stack([np.ones_like(rows), (-1) ** columns, (-1) ** rows]) * (columns < STRIPE_PX)
    table = invert_stroke(station.response)
    return np.asarray(
        table[np.rint((1 + signs[:, None] * swings[:, None, None]) * (len(table) - 1) / 2).astype(int)], int
    )


def _orders(phase: torch.Tensor, x_px: float, y_px: float) -> NDArray[np.float64]:
    """For each block: the light in its first orders, that in its zero order, whose wings reach them, and 1."""
    blurred = Crosstalk(x_px, y_px).blurred(phase.tile(3, 3))[..., 4:8, 2 * STRIPE_PX : 4 * STRIPE_PX].numpy()
    powers = np.abs(np.fft.fft(np.exp(1j * blurred).mean(-2), norm="forward")).reshape(-1, 2 * STRIPE_PX) ** 2
    return np.stack([powers[:, 1] + powers[:, -1], powers[:, 0], np.ones(len(powers))], 1)


def measure_crosstalk(station: Station) -> Outcome:
    region, _ = find_stripe_orders(station)
    stroke = float(np.nanmax(station.response))
    swings = np.linspace(0, min(1, math.tau / stroke), SWINGS)
    blocks = _blocks(station, swings)
    powers = order_powers(station, list(blocks.reshape(-1, *blocks.shape[2:])), region)
    powers, phase = (powers - powers.min()) / np.ptp(powers), torch.from_numpy(station.response[blocks])

    def predicted(sigmas: NDArray[np.float64]) -> NDArray[np.float64]:
        orders = _orders(phase, *sigmas)
        return np.asarray(orders @ np.linalg.lstsq(orders, powers)[0])

    sigmas = least_squares(lambda one: predicted(one) - powers, [0.4, 0.4], bounds=(0.2, 1), diff_step=1e-3).x
    if (error := float((predicted(sigmas) - powers).std())) > WORST_FIT:
        raise failure(f"No crosstalk fits these readings: the best misses by {error:.0%}. Measure the response first.")
    if sigmas.max() > WIDEST_PX:
        raise failure(f"The crosstalk is {sigmas.max():.2f} pixels. Beyond {WIDEST_PX}, the stroke can't undo it.")
    x_px, y_px = sigmas.round(3).tolist()
    return Outcome(
        f"The crosstalk is {x_px:.3f} pixels in x and {y_px:.3f} in y; the fit is within {error:.1%} of the readings.",
        {"crosstalk_px": [x_px, y_px], "misfit": error},
        {
            "swing_rad": swings * stroke / 2,
            "power": powers.reshape(len(KINDS), -1),
            "fitted": predicted(sigmas).reshape(len(KINDS), -1),
        },
    )

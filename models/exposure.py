"""How much of the panel's light a field gets."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.optics.levels import Field, Floats
from holoserve.optics.parallel import kernel, over_rows

SAMPLES = 4096  # for each colour
BRIGHTEST = 1.35  # of full scale. Encoders aim this high, as a small highlight can borrow light from around it
SPECK_AREA = 0.05  # of the frame, at most
CLIPPED_SHARE = 10 ** (-35 / 10)  # of the frame's energy that "auto" may lose to saturation


@kernel
def _row_peaks(first: int, last: int, field: Field, peaks: NDArray[np.uint32]) -> None:
    for channel in range(len(field)):
        for y in range(first, last):
            row, peak = field[channel, y].view(np.float32), np.uint32(0)
            for x in range(field.shape[2]):
                power = np.float32(row[2 * x] * row[2 * x] + row[2 * x + 1] * row[2 * x + 1])
                # As unsigned integers, floats keep their order, NaN is the largest, and the maximum vectorises.
                peak = max(peak, power.view(np.uint32))
            peaks[channel, y] = peak


def row_peaks(field: Field) -> Floats:
    """The largest amplitude in each row of a (C, H, W) field: not finite if any value in that row isn't."""
    peaks = np.empty(field.shape[:2], np.uint32)
    over_rows(_row_peaks, field.shape, field, peaks)
    with np.errstate(invalid="ignore"):
        return np.sqrt(peaks.view(np.float32))


def sample(field: NDArray[Any]) -> NDArray[Any]:
    """(C, n) values spread over a (C, H, W) field, at a stride that visits every column."""
    stride = max(1, field[0].size // SAMPLES)
    while math.gcd(stride, field.shape[2]) > 1:
        stride += 1
    return field.reshape(len(field), -1)[:, ::stride].copy()


def _least_ceiling(amplitudes: Floats, budget: float) -> float:
    """The lowest ceiling at which the squares of what is cut off `amplitudes` add up to no more than `budget`."""
    ranked = np.sort(amplitudes, axis=None)[::-1].astype(np.float64)
    count, total, squares = np.arange(1, len(ranked) + 1), ranked.cumsum(), (ranked**2).cumsum()
    cut = max(1, int(np.searchsorted(squares - 2 * ranked * total + count * ranked**2, budget, "right")))
    mean = total[cut - 1] / cut
    return float(mean - math.sqrt(max(0, mean**2 + (budget - squares[cut - 1]) / cut)))


def auto_full_scale(samples: Field, peaks: Floats, pixels: int) -> float:
    """As bright as can be without visible clipping. Row peaks protect the specks that the samples miss."""
    amplitudes = np.abs(samples)
    budget = CLIPPED_SHARE * float(np.square(amplitudes, dtype=np.float64).mean())
    return max(_least_ceiling(amplitudes, budget * amplitudes.size), _least_ceiling(peaks, budget * pixels))


def body_level(amplitudes: Floats) -> float:
    """How bright a scene is without its specks."""
    return float(np.quantile(amplitudes, 1 - SPECK_AREA))


@dataclass(frozen=True)
class Reading:
    wanted: float  # the full scale that suits the whole frame
    body: float  # the least that suits it without its specks


class SmoothExposure:
    """Follows "auto" through one client's stream: slowly for specks, and not at all into a fade."""

    DIMMING = 1.009  # of full scale a frame, which is under 2% of brightness
    BRIGHTENING = 1.002
    FADED = 0.95  # of the brightest body so far

    def __init__(self) -> None:
        self._full_scale = self._first = self._brightest_body = 0.0

    def follow(self, reading: Reading) -> float:
        self._first = self._first or reading.wanted
        self._brightest_body = max(self._brightest_body, reading.body)
        # It only ever takes back what it gave to a speck, so it stands still while the scene itself is darker.
        fading = reading.body < self.FADED * self._brightest_body
        least = self._full_scale / (1 if fading else self.BRIGHTENING)
        slow = min(max(reading.wanted, least), self._full_scale * self.DIMMING)
        self._full_scale = max(slow, self._first, reading.body)
        return self._full_scale

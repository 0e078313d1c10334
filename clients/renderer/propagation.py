"""Propagation over short distances, as a filter.

In the Fresnel approximation it is one filter down the columns and the same along the rows. Light moves only a few
pixels sideways between two layers, so that filter is short, and faster than a pair of FFTs.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from holoserve.clients import HoloserveError

Planes = NDArray[np.float32]  # the real part, then the imaginary. Kept apart, they suit vector instructions
Taps = NDArray[np.complex64]  # of an even filter. Tap n weighs the sum of the two pixels that are n away

MOST_WALK_PX = 500
MOST_ERROR_RAD = 0.1


@dataclass(frozen=True)
class Beam:
    wavelength_nm: float
    pitch_um: float
    iris: float  # the hole's diameter for this laser, in cycles a pixel

    def check_distance(self, distance_mm: float) -> None:
        """Refuse one at which the approximation fails, or whose filter would be very long."""
        wavelength_px, distance_px = self._in_pixels(abs(distance_mm))
        error_rad = math.pi / 8 * distance_px * wavelength_px**3 * (self.iris / 2) ** 4  # of a diagonal wave
        if not (error_rad <= MOST_ERROR_RAD and distance_px * wavelength_px * self.iris / 2 <= MOST_WALK_PX):
            cause = f"{abs(distance_mm):g} mm is too far for this app's own field, with pixels of {self.pitch_um} um"
            raise HoloserveError("out_of_range", f"{cause}. Bring --depth-range-mm nearer to 0, or leave out --field.")

    def taps(self, distance_mm: float, band: float = 0) -> Taps:
        """The filter that is nearest to exp(+i (kz - k) z) on one axis, for the waves that pass the iris.

        With a `band`, it is long enough for that many cycles a pixel too.
        """
        wavelength_px, distance_px = self._in_pixels(distance_mm)
        walk_px = abs(distance_px) * wavelength_px * max(band, min(self.iris / 2, 0.5))
        count = 2 * math.ceil((1.1 * walk_px + 5) / 2)  # they are applied two at a time
        frequencies = np.linspace(0, 0.5, 2 * count + 32)
        axial = np.sqrt((wavelength_px**-2 - frequencies**2).clip(0)) - 1 / wavelength_px
        wanted = np.exp(1j * math.tau * distance_px * axial)
        waves = 2 * np.cos(math.tau * np.outer(np.arange(count), frequencies))
        # As a picture's power falls with frequency. What the iris stops counts enough to keep the gain there near 1.
        weighted = waves * np.where(frequencies <= self.iris / 2, 1, 0.03) / (1e-3 + frequencies**2)
        # Least squares with einsum, since BLAS would leave its threads spinning.
        fitted = np.linalg.solve(np.einsum("af,bf->ab", weighted, waves), np.einsum("af,f->a", weighted, wanted))
        return fitted.astype(np.complex64)

    def _in_pixels(self, distance_mm: float) -> tuple[float, float]:
        return self.wavelength_nm / self.pitch_um / 1e3, distance_mm / self.pitch_um * 1e3


@njit(nogil=True, fastmath=True, cache=True)
def _filter(source: Planes, start: int, stride: int, taps: Taps, real: Planes, imaginary: Planes) -> None:
    """Fill one line, from flat planes in which it lies at `start` and the pixels to sum are `stride` apart."""
    for x in range(len(real)):
        real[x] = imaginary[x] = 0
    for n in range(0, len(taps), 2):
        inner, outer = taps[n], taps[n + 1]
        starts = start - n * stride, start + n * stride, start - (n + 1) * stride, start + (n + 1) * stride
        re = source[0, starts[0] :], source[0, starts[1] :], source[0, starts[2] :], source[0, starts[3] :]
        im = source[1, starts[0] :], source[1, starts[1] :], source[1, starts[2] :], source[1, starts[3] :]
        for x in range(len(real)):
            term = inner * complex(re[0][x] + re[1][x], im[0][x] + im[1][x])
            term += outer * complex(re[2][x] + re[3][x], im[2][x] + im[3][x])
            real[x] += term.real
            imaginary[x] += term.imag


@njit(nogil=True, cache=True)
def propagate(light: Planes, taps: Taps, out: Planes, border_px: int) -> None:
    """From (2, H, W) `light` into `out`, except for a border that is at least as wide as the taps are many."""
    _, rows, columns = light.shape
    flat, line = light.reshape(2, -1), np.zeros((2, columns), np.float32)
    left, right = border_px, columns - border_px
    for y in range(border_px, rows - border_px):
        _filter(flat, y * columns + left, columns, taps, line[0, left:right], line[1, left:right])
        _filter(line, left, 1, taps, out[0, y, left:right], out[1, y, left:right])

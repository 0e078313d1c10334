"""Very many spots in one plane, by a non-uniform FFT. Its cost doesn't grow with their number."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from holoserve.optics.beam import Shape
from holoserve.optics.fourier import fresh_field, transform_
from holoserve.optics.spot_waves import Numbers, SpotWaves

OVERSAMPLING, TAPS = 1.25, 7  # these leave an error of about 1e-4
SHARPNESS = 0.976 * math.pi * TAPS * (1 - 0.5 / OVERSAMPLING)


def _kernel(samples: Numbers) -> Numbers:
    """The exponential of a semicircle."""
    return np.asarray(np.exp(SHARPNESS * (np.sqrt((1 - (samples * (2 / TAPS)) ** 2).clip(0)) - 1)))


def _axis(length: int, side: int, tilts: Numbers, bend: float) -> list[NDArray[np.generic]]:
    """The (N, TAPS) samples that each spot is spread over, their weights, and each pixel's factor that undoes that."""
    samples = np.ceil(tilts * side - TAPS / 2)[:, None] + np.arange(TAPS)
    taps = _kernel(samples - tilts[:, None] * side) * np.exp(-1j * math.pi * (length - 1) / side * samples)
    x, within = np.arange(length) - (length - 1) / 2, (np.arange(2 * TAPS) + 0.5) / 4
    taper = np.cos(np.outer(x * (math.tau / side), within)) @ _kernel(within) / 2
    factors = np.exp(-1j * math.tau * bend * x**2) / taper
    return [samples.astype(np.int64) % side, taps.astype(np.complex64), factors.astype(np.complex64)]


class PlaneWaves:
    """It does for spots that have one lens what SpotWaves does, and takes the same arguments as its `of`."""

    def __init__(self, shape: Shape, tilts: Numbers, bends: Numbers, device: torch.device) -> None:
        self.shape, self.width, self._spots = shape, len(tilts), (tilts, bends)
        sides = tuple(next_fast_len(math.ceil(OVERSAMPLING * length), real=True) for length in shape)
        (rows, down, row_factors), (columns, across, column_factors) = (
            [torch.from_numpy(one).to(device) for one in _axis(length, side, cycles, bends[0])]
            for length, side, cycles in zip(shape, sides, tilts.T, strict=True)
        )
        self._samples = (rows[:, :, None] * sides[1] + columns[:, None]).flatten()
        self._taps = (down[:, :, None] * across[:, None]).flatten(1)
        self._factors = row_factors[:, None], column_factors
        self._grid = fresh_field(sides, device)

    def sampled(self, rows: Tensor, columns: Tensor) -> SpotWaves:
        return SpotWaves.of(self.shape, *self._spots, self._grid.device, (rows, columns))

    def light(self, amplitudes: Tensor, out: Tensor) -> Tensor:
        self._grid.zero_().view(-1).index_add_(0, self._samples, (self._taps * amplitudes[:, None]).flatten())
        rows, columns = self.shape
        light = transform_(transform_(self._grid, (-2,), inverse=True)[:rows], (-1,), inverse=True)
        return torch.mul(light[:, :columns], self._factors[0], out=out).mul_(self._factors[1])

    def amplitudes(self, light: Tensor) -> Tensor:
        (rows, columns), grid, (down, across) = self.shape, self._grid, self._factors
        grid[rows:], grid[:rows, columns:] = 0, 0
        torch.mul(light, down.conj_physical(), out=grid[:rows, :columns]).mul_(across.conj_physical())
        far = transform_(grid).flatten()[self._samples].view_as(self._taps)
        return far.mul_(self._taps.conj()).sum(1) / light.numel()

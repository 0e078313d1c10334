"""Checking a frame's values on the CPU."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.parallel import over_rows
from holoserve.models.kernels.cpu.rows import Field, new_field, pair_at
from holoserve.models.kernels.definitions import Checking


@kernel
def _peak_rows(first: int, last: int, field: Field, peaks: NDArray[np.uint32]) -> None:
    for channel in range(len(field)):
        for y in range(first, last):
            row, peak = field[channel, y].view(np.float32), np.uint32(0)
            for x in range(field.shape[2]):
                # As unsigned integers, floats keep their order, NaN is the largest, and the maximum vectorises.
                peak = max(peak, np.float32(pixels.power(pair_at(row, x))).view(np.uint32))
            peaks[channel, y] = peak


@kernel
def _magnitude_rows(first: int, last: int, bits: NDArray[Any], largest: NDArray[Any]) -> None:
    """The same for the bits of real values, less their sign."""
    unsigned = bits.dtype.type
    magnitude = unsigned(np.iinfo(bits.dtype).max >> 1)
    for y in range(first, last):
        row, peak = bits[y], unsigned(0)
        for x in range(len(row)):
            peak = max(peak, unsigned(row[x] & magnitude))
        largest[y] = peak


class CpuChecking(Checking):
    def from_halves(self, halves: Tensor) -> Tensor:
        field = new_field(halves.shape[:-1])
        torch.view_as_real(field).copy_(halves)
        return field

    def largest(self, radians: Tensor) -> float:
        bits = radians.numpy().view(f"u{radians.element_size()}").reshape(-1, radians.shape[-1])
        largest = np.empty(len(bits), bits.dtype)
        over_rows(_magnitude_rows, bits.shape, bits, largest, cheap=True)
        return float(largest.max().view(radians.numpy().dtype))

    def row_peaks(self, field: Tensor) -> Tensor:
        peaks = np.empty(field.shape[:2], np.uint32)
        over_rows(_peak_rows, field.shape, field.numpy(), peaks, cheap=True)
        return torch.from_numpy(np.sqrt(peaks.view(np.float32)))

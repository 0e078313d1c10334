"""The band-limited angular spectrum method."""

import math
import threading

import torch
from cachetools import RRCache, cached
from scipy.fft import next_fast_len
from torch import Tensor

from holoserve.optics.beam import CPU, Beam, Shape, frequencies, phasors
from holoserve.optics.fourier import filter_, fresh_field
from holoserve.optics.iris import inside_iris

GUARD_PX = 32  # diffraction reaches a little past the steepest ray
CACHE_BYTES = 512 * 2**20


def padded_shape(shape: Shape, beam: Beam, distance_mm: float) -> Shape:
    """A grid with room for all light that walks off the edge, up to twice the size; the band limit does the rest."""
    sine = min(beam.wavelength_px * min(beam.iris or 1, 1) / 2, 0.9)
    walk_px = abs(beam.to_pixels(distance_mm)) * sine / math.sqrt(1 - sine**2)
    # Whole guards keep the grid, and so the cached transfer functions, the same while a scene moves.
    margin = GUARD_PX * (1 + math.ceil(walk_px / GUARD_PX))
    rows, columns = (_fast_length(length + min(margin, length + GUARD_PX)) for length in shape)
    return rows, columns


def _fast_length(least: int) -> int:
    length: int = next_fast_len(least, real=True)
    # Rows a multiple of 2 KiB apart collide in the CPU's cache, which halves the FFT's speed.
    return _fast_length(length + 1) if length % 256 == 0 else length


def _cache_cost(transfer: Tensor) -> int:
    return transfer.nbytes * (1 if transfer.is_cpu else 8)  # a GPU has less memory, and soon makes another


# Evicting at random keeps some hits when a frame's layers cycle through more than fit.
@cached(RRCache(CACHE_BYTES, getsizeof=_cache_cost), lock=threading.Lock())
def transfer_function(grid: Shape, shape: Shape, beam: Beam, distance_mm: float, device: torch.device = CPU) -> Tensor:
    """exp(+i (kz - k) z) on `grid` for a field of `shape`, without the waves that would wrap round into it."""
    fy, fx = frequencies(grid, device)
    fy, fx = fy[: grid[0] // 2 + 1], fx[:, : grid[1] // 2 + 1]  # it is even, so one quadrant is enough
    distance_px = beam.to_pixels(distance_mm)
    fz_squared = beam.wavelength_px**-2 - fy**2 - fx**2
    fz = fz_squared.clamp(min=0).sqrt()
    passes = fz_squared > 0
    for frequency, padded, length in zip((fy, fx), grid, shape, strict=True):
        passes &= frequency.abs() * abs(distance_px) <= fz * (padded - length)
    # Only the fraction of a turn is rounded to single precision.
    phase = ((fz - 1 / beam.wavelength_px) * distance_px).frac_().float() * math.tau
    transfer = phasors(phase).mul_(passes)
    if beam.iris is not None:
        transfer *= inside_iris(fy, fx, beam.iris)
    rows, columns = (torch.minimum(at, len(at) - at) for at in (torch.arange(length, device=device) for length in grid))
    transfer = torch.index_select(transfer.index_select(1, columns), 0, rows, out=fresh_field(grid, device))
    for frequency, offset_px in zip(frequencies(grid, device), beam.offset_px, strict=True):
        if offset_px:
            transfer *= phasors((frequency * (-math.tau * offset_px)).float())
    return transfer


def pad(field: Tensor, grid: Shape) -> Tensor:
    """A complex copy of a (..., H, W) field in the top left corner of `grid`."""
    rows, columns = field.shape[-2:]
    padded = fresh_field((*field.shape[:-2], *grid), field.device)
    padded[..., rows:, :], padded[..., :rows, columns:] = 0, 0
    padded[..., :rows, :columns] = field
    return padded


def propagate(field: Tensor, beam: Beam, distance_mm: float) -> Tensor:
    """A (..., H, W) field after the beam's iris and `distance_mm` of air. Light that leaves the window is lost."""
    shape = rows, columns = field.shape[-2], field.shape[-1]
    grid = padded_shape(shape, beam, distance_mm)
    transfer = transfer_function(grid, shape, beam, distance_mm, field.device)
    return filter_(pad(field, grid), transfer)[..., :rows, :columns]

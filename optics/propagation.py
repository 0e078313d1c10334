"""The band-limited angular spectrum method."""

import math
import threading
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from holoserve.optics.beam import CPU, Beam, Shape, frequencies, phasors
from holoserve.optics.fourier import filter_, fresh_field, transform_
from holoserve.optics.iris import inside_iris

GUARD_PX = 32  # diffraction reaches a little past the steepest ray
CACHE_BYTES = 512 * 2**20


class Transfer(NamedTuple):
    """A transfer function as what it takes from each row and each column of the spectrum, for kernels to multiply out.

    A wave's sine is that of its angle to the axis. Here each is squared.
    """

    down: NDArray[np.complex64]  # the paraxial part, with the beam's offset and the inverse FFT's scale
    down_sines: NDArray[np.float32]
    across: NDArray[np.complex64]
    across_sines: NDArray[np.float32]
    limits: NDArray[np.float32]  # in each column, the largest of `down_sines` that passes; negative if none does
    waves: NDArray[np.float32]  # (1,): the distance, in wavelengths


@dataclass(frozen=True)
class PropagationPlan:
    """Through the beam's iris and this much air, for a window of `shape` in the corner of a periodic `grid`."""

    grid: Shape
    shape: Shape
    beam: Beam
    distance_mm: float

    @property
    def waves(self) -> float:
        return self.beam.to_pixels(self.distance_mm) / self.beam.wavelength_px

    def sines(self) -> list[NDArray[np.float64]]:
        """Squared, for the spectrum's rows and for its columns."""
        return [(np.fft.fftfreq(length) * self.beam.wavelength_px) ** 2 for length in self.grid]

    def limits(self) -> NDArray[np.float64]:
        """As in `Transfer`. A wave must pass the iris, and not walk so far that it wraps round into the window."""
        beam, (down, across), distance_px = self.beam, self.sines(), self.beam.to_pixels(self.distance_mm)
        margins = (max(whole - own, 1e-9) for whole, own in zip(self.grid, self.shape, strict=True))
        down_room, across_room = (1 + (distance_px / margin) ** 2 for margin in margins)
        most = np.minimum((1 - across) / down_room, 1 - across * across_room)
        if beam.iris is not None:
            most = np.minimum(most, (1 + 1e-12) * (beam.iris / 2 * beam.wavelength_px) ** 2 - across)
        steps = np.append(-1, down[: len(down) // 2 + 1])
        return steps[np.searchsorted(steps[1:], most, "right")]

    def shifts(self) -> list[NDArray[np.complex128]]:
        """The factors of the spectrum's rows and of its columns that move the light by the beam's offset."""
        axes = zip(self.grid, self.beam.offset_px, strict=True)
        return [np.exp(-1j * math.tau * offset_px * np.fft.fftfreq(length)) for length, offset_px in axes]

    def transfer(self) -> Transfer:
        parts: list[Any] = []
        for sines, shift in zip(self.sines(), self.shifts(), strict=True):
            paraxial = np.exp(-1j * math.pi * self.waves * sines) * shift / len(sines)
            parts += [paraxial.astype(np.complex64), sines.astype(np.float32)]
        return Transfer(*parts, *(np.array(one, np.float32) for one in (self.limits(), [self.waves])))


def padded_shape(shape: Shape, beam: Beam, distance_mm: float) -> Shape:
    """A grid with room for all light that walks off the edge, up to twice the size; the band limit does the rest."""
    sine = min(beam.wavelength_px * min(beam.iris or 1, 1) / 2, 0.9)
    walk_px = abs(beam.to_pixels(distance_mm)) * sine / math.sqrt(1 - sine**2)
    margin = GUARD_PX + math.ceil(walk_px)
    rows, columns = (_fast_length(length + min(margin, length + GUARD_PX)) for length in shape)
    return rows, columns


def _fast_length(least: int) -> int:
    length: int = next_fast_len(least, real=True)
    # Rows a multiple of 2 KiB apart collide in the CPU's cache, which halves the FFT's speed.
    return _fast_length(length + 1) if length % 256 == 0 else length


def _cache_cost(tensor: Tensor) -> int:
    return tensor.nbytes * (1 if tensor.is_cpu else 8)  # a GPU has less memory, and soon makes more


def travel_(spectrum: Tensor, plan: PropagationPlan) -> Tensor:
    """Multiply by exp(+i (kz - k) z), without the waves that are stopped or would wrap round."""
    halves = (one[: len(one) // 2 + 1] for one in (*plan.sines(), plan.limits()))  # it is even on each axis
    down, across, limits = (torch.from_numpy(one).to(spectrum.device) for one in halves)
    turns = (1 - down[:, None] - across).clamp_(min=0).sqrt_().sub_(1).mul_(plan.waves)
    # Only the fraction of a turn is rounded to single precision.
    quadrant = phasors(turns.frac_().float().mul_(math.tau)).mul_(down[:, None] <= limits)
    half = torch.cat([quadrant, quadrant[:, 1 : spectrum.shape[1] - quadrant.shape[1] + 1].flip(1)], 1)
    spectrum[: len(half)] *= half
    spectrum[len(half) :] *= half[1 : len(spectrum) - len(half) + 1].flip(0)
    if any(plan.beam.offset_px):
        rows, columns = (torch.from_numpy(one).to(spectrum) for one in plan.shifts())
        spectrum.mul_(rows[:, None]).mul_(columns)
    return spectrum


@cached(LRUCache(CACHE_BYTES, getsizeof=_cache_cost), lock=threading.Lock())
def transfer_function(grid: Shape, shape: Shape, beam: Beam, distance_mm: float, device: torch.device = CPU) -> Tensor:
    spectrum = fresh_field(grid, device).fill_(1)
    if beam.iris and any(beam.iris_centre):
        fy, fx = frequencies(grid, device)
        spectrum *= inside_iris(fy - beam.iris_centre[0], fx - beam.iris_centre[1], beam.iris)
        beam = replace(beam, iris=None)
    return travel_(spectrum, PropagationPlan(grid, shape, beam, distance_mm))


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


def propagate_into(field: Tensor, plan: PropagationPlan, out: Tensor) -> None:
    """The same for a distance that won't come again. `field`, which is used up, and `out` may cover the whole grid."""
    spectrum = transform_(field if field.shape == plan.grid else pad(field, plan.grid))
    out.copy_(transform_(travel_(spectrum, plan), inverse=True, scaled=True)[: out.shape[0], : out.shape[1]])

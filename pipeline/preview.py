"""A simulator's light at the rate of a window: made by the CPU's kernels, and averaged over the window's pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from holoserve.models.kernels.cpu import cpu_kernels
from holoserve.optics.beam import CPU, Beam, Shape, phasors
from holoserve.optics.far_field import Support
from holoserve.optics.fourier import fresh_field, transform_
from holoserve.optics.iris import inside_iris
from holoserve.optics.levels import Floats, Levels
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.propagation import propagate
from holoserve.pipeline.simulation import Panel, Simulator, orap_exposure

ROWS_A_BLOCK = 32  # NumPy widens the indices of a look-up, and these stay in the CPU's cache

Pair = tuple[float, float]  # down and across
Region = tuple[Pair, Pair]  # its top left corner and its size, as shares of the whole picture
WHOLE: Region = (0, 0), (1, 1)


@lru_cache(maxsize=32)
def _area_weights(start: float, width: float, pixels: int, samples: int) -> csr_array:
    """How much of each pixel each sample covers. `start` and a pixel's `width` are in samples."""
    left = start + width * np.arange(pixels)[:, None]
    index = np.floor(left) + np.arange(math.ceil(width) + 1)
    shares = (np.minimum(index + 1, left + width) - np.maximum(index, left)) / width
    used = (shares > 0) & (index >= 0) & (index < samples)
    return csr_array((shares[used].astype(np.float32), (used.nonzero()[0], index[used].astype(int))), (pixels, samples))


@dataclass(frozen=True)
class Plane:
    """One laser's intensity. Its places are shares of the whole picture."""

    values: Floats
    first: Pair  # the centre of its first sample
    step: Pair

    def averaged(self, region: Region, shape: Shape) -> Floats:
        """As a camera with these pixels would see that region: each gets all the light that falls on it."""
        axes = zip(*region, self.first, self.step, shape, self.values.shape, strict=True)
        down, across = (
            _area_weights((start - first) / step + 0.5, size / pixels / step, pixels, samples)
            for start, size, first, step, pixels, samples in axes
        )
        return np.asarray((across @ (down @ self.values).T).T)


@dataclass(frozen=True)
class Seen:
    planes: list[Plane]
    efficiency: float
    white: float | None  # the value of a picture's white, where the rig decides one

    def averaged(self, region: Region, shape: Shape) -> Floats:
        return np.stack([plane.averaged(region, shape) for plane in self.planes])


def _power(field: Tensor) -> Floats:
    magnitude: Floats = np.abs(field.numpy())
    return np.square(magnitude, out=magnitude)


class _Laser:
    """Its light is `light_of`'s, with all that the levels don't change made beforehand."""

    def __init__(self, panel: Panel, shape: Shape, field: Tensor) -> None:
        self.beam, self._panel, self._shape, self._field = panel.beam, panel, shape, field
        self._kernels = cpu_kernels(CPU)
        if isinstance(panel, PanelModel):
            response = panel.response.nan_to_num()
            self._sampler = self._kernels.real_panel.sampler(panel) if panel.crosstalk else None
            self._table = (response if self._sampler else phasors(response)).numpy()
            self._factor = panel.illumination() * (1 if self._sampler else phasors(-panel.ramp()))
            self._background = panel.background() if panel.unmodulated.ndim else None

    def _leaving(self, levels: Levels) -> Tensor:
        """It lasts until the next call, for any laser."""
        if not isinstance(self._panel, PanelModel):
            return self._panel.light_of(levels).contiguous()
        looked_up = self._field.numpy().view(self._table.dtype).ravel()[: levels.size].reshape(levels.shape)
        for top in range(0, len(levels), ROWS_A_BLOCK):
            rows = slice(top, top + ROWS_A_BLOCK)
            self._table.take(levels[rows], out=looked_up[rows], mode="wrap")
        light = self._sampler(torch.from_numpy(looked_up)) if self._sampler else self._field
        if self._factor.ndim:
            light *= self._factor
        return light if self._background is None else light.add_(self._background)

    def near_field(self, levels: Levels, focus_mm: float) -> Floats:
        light = self._leaving(levels)
        if any(self.beam.iris_centre):  # the kernels know only a centred iris
            return _power(propagate(light, self.beam, focus_mm))
        self._kernels.preparing.propagate(light, self.beam, focus_mm, self._field)
        return _power(self._field)

    @cached_property
    def covered(self) -> Support:
        """The samples about the steered beam that the far field covers. Point pixels repeat theirs at every angle."""
        whole = Support.whole(self._shape)
        down, across = (round(cycles * n) for cycles, n in zip(self.beam.steering, self._shape, strict=True))
        return whole if self._panel.has_envelope else replace(whole, top=whole.top - down, left=whole.left - across)

    @cached_property
    def passes_iris(self) -> Floats:
        axes = zip(self.covered.indices(), self._shape, self.beam.iris_centre, strict=True)
        fy, fx = (samples / length - centre for samples, length, centre in axes)
        return inside_iris(fy[:, None], fx, self.beam.iris or 2).float().numpy()

    @cached_property
    def _far_weights(self) -> Floats:
        envelope = torch.ones(()) if self._panel.has_envelope else self.covered.envelope(self.beam.steering)
        return (envelope.square() / math.prod(self._shape)).numpy()

    def far_field(self, levels: Levels) -> Floats:
        """Over `covered`, where light that is spread evenly is 1."""
        power = _power(transform_(self._leaving(levels)))
        far = np.roll(power, (-self.covered.top, -self.covered.left), (0, 1))
        far *= self._far_weights
        return far


def _mean(arrays: Iterator[Floats]) -> Floats:
    total, count = next(arrays), 1
    for array in arrays:
        total += array
        count += 1
    if count > 1:
        total /= count
    return total


class Preview:
    """For one thread. Each method takes a cycle of (N, C, H, W) levels, and averages it as an eye does."""

    def __init__(self, simulator: Simulator, shape: Shape) -> None:
        self.simulator, self._shape = simulator, shape
        field = fresh_field(shape, CPU)
        self._lasers = [_Laser(panel, shape, field) for panel in simulator.panels]
        self._shortest_nm = min(beam.wavelength_nm for beam in simulator.beams)

    def near_field(self, cycle: Levels, focus_mm: float) -> Seen:
        """Behind the iris."""
        planes, (rows, columns) = [], self._shape
        for laser, holograms in self._each_laser(cycle):
            values = _mean(laser.near_field(levels, focus_mm) for levels in holograms)
            planes.append(Plane(values, (0.5 / rows, 0.5 / columns), (1 / rows, 1 / columns)))
        efficiency = float(np.mean([torch.from_numpy(plane.values).mean() for plane in planes]))
        return Seen(planes, efficiency, self.simulator.white**2)

    def far_field(self, cycle: Levels) -> Seen:
        """With no iris, on the square of angles about the zero order that the shortest wavelength can reach."""
        fars = [_mean(map(laser.far_field, holograms)) for laser, holograms in self._each_laser(cycle)]
        pairs = list(zip(fars, self._lasers, strict=True))
        if supports := self.simulator.supports:
            insides = [far[one.within(laser.covered)] for (far, laser), one in zip(pairs, supports, strict=True)]
            white, efficiency = orap_exposure([torch.from_numpy(inside) for inside in insides], supports)
        else:
            passed = [np.einsum("ij,ij->i", far, laser.passes_iris).sum() / far.size for far, laser in pairs]
            white, efficiency = None, float(np.mean(passed))
        planes = []
        for far, laser in pairs:
            beam, (rows, columns), spread = laser.beam, self._shape, self._spread(laser.beam)
            far /= spread**2  # a longer wavelength spreads each sample over more angle
            first = self._place(beam, (laser.covered.top / rows, laser.covered.left / columns))
            planes.append(Plane(far, first, (spread / rows, spread / columns)))
        return Seen(planes, efficiency, white)

    def irises(self) -> list[tuple[Pair, float]]:
        """The centre and the radius of each laser's, in the far field's picture."""
        beams = (laser.beam for laser in self._lasers)
        return [(self._place(one, one.iris_centre), one.iris / 2 * self._spread(one)) for one in beams if one.iris]

    def _spread(self, beam: Beam) -> float:
        return beam.wavelength_nm / self._shortest_nm

    def _place(self, beam: Beam, cycles: Pair) -> Pair:
        """Of light that leaves at these cycles a pixel from the steered beam."""
        down, across = (0.5 + sum(both) * self._spread(beam) for both in zip(cycles, beam.steering, strict=True))
        return down, across

    def _each_laser(self, cycle: Levels) -> Iterator[tuple[_Laser, Levels]]:
        return zip(self._lasers, np.flip(cycle, self.simulator.flipped_axes).swapaxes(0, 1), strict=True)

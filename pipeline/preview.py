"""A simulator's light at the rate of a window: made by the CPU's kernels, and averaged over the window's pixels."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu import cpu_kernels
from holoserve.models.kernels.cpu.rows import new_plane
from holoserve.optics.beam import CPU, Beam, Shape, phasors
from holoserve.optics.far_field import Support
from holoserve.optics.fourier import fresh_field, transform_
from holoserve.optics.iris import inside_iris
from holoserve.optics.levels import Floats, Levels
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.pictures import linear_to_picture
from holoserve.optics.propagation import propagate
from holoserve.pipeline.simulation import Panel, Simulator, orap_exposure

Taps = tuple[NDArray[np.uint32], Floats]  # for each pixel: the samples that it covers, and the share of each
Pair = tuple[float, float]  # down and across
Region = tuple[Pair, Pair]  # its top left corner and its size, as shares of the whole picture
WHOLE: Region = (0, 0), (1, 1)
SHADES = 2**16 - 1  # steps of linear light. The darkest of sRGB's spans 20 of them


@kernel
def _look_up(levels: Levels, table: NDArray[Any], out: NDArray[Any]) -> None:
    for y in range(len(out)):
        row, own = levels[y], out[y]
        for x in range(len(own)):
            own[x] = table[row[x]]


@kernel
def _add_power(parts: Floats, share: np.float32, fresh: bool, power: Floats, sums: Floats) -> None:
    """Of a field that is viewed as Re and Im. `sums` gains each column's."""
    line = np.empty(len(sums), np.float32)
    for y in range(len(power)):
        row, own = parts[y], power[y]
        for x in range(len(line)):
            line[x] = share * (row[2 * x] * row[2 * x] + row[2 * x + 1] * row[2 * x + 1])
        for x in range(len(line)):
            sums[x] += line[x]
            own[x] = line[x] if fresh else own[x] + line[x]


@kernel
def _average(values: Floats, down: Taps, across: Taps, out: Floats) -> None:
    line = np.empty(values.shape[1], np.float32)
    for y in range(len(out)):
        line[:] = 0
        for tap in range(down[0].shape[1]):
            row, share = values[down[0][y, tap]], down[1][y, tap]
            if share:
                for x in range(len(line)):
                    line[x] += share * row[x]
        for x in range(out.shape[1]):
            total = np.float32(0)
            for tap in range(across[0].shape[1]):
                total += across[1][x, tap] * line[across[0][x, tap]]
            out[y, x] = total


@kernel
def _shade(light: Floats, gain: np.float32, table: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    for colour in range(3):
        for y in range(len(out)):
            row = light[colour % len(light), y]
            for x in range(len(row)):
                step = row[x] * gain + np.float32(0.5)
                out[y, x, colour] = table[np.uint16(min(step, np.float32(SHADES)) if step > 0 else 0)]


@cache
def _srgb_table() -> NDArray[np.uint8]:
    return linear_to_picture(torch.linspace(0, 1, SHADES + 1)[None, None])[0, :, 0].copy()


def as_picture(light: Floats, white: float) -> NDArray[np.uint8]:
    """`linear_to_picture`, by a table."""
    _shade(light, np.float32(SHADES / white), _srgb_table(), out := np.empty((*light.shape[1:], 3), np.uint8))
    return out


@lru_cache(maxsize=32)
def _taps(start: float, width: float, pixels: int, samples: int) -> Taps:
    """`start` and a pixel's `width` are in samples."""
    left = start + width * np.arange(pixels)[:, None]
    index = np.floor(left) + np.arange(math.ceil(width) + 1)
    shares = (np.minimum(index + 1, left + width) - np.maximum(index, left)).clip(0) / width
    inside = index.clip(0, samples - 1)
    return inside.astype(np.uint32), (shares * (index == inside)).astype(np.float32)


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
            _taps((start - first) / step + 0.5, size / pixels / step, pixels, samples)
            for start, size, first, step, pixels, samples in axes
        )
        _average(self.values, down, across, out := np.empty(shape, np.float32))
        return out


@dataclass(frozen=True)
class Seen:
    planes: list[Plane]
    efficiency: float
    white: float | None  # the value of a picture's white, where the rig decides one

    def averaged(self, region: Region, shape: Shape) -> Floats:
        return np.stack([plane.averaged(region, shape) for plane in self.planes])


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
        _look_up(np.require(levels, requirements=("C", "W")), self._table, looked_up)
        light = self._sampler(torch.from_numpy(looked_up)) if self._sampler else self._field
        if self._factor.ndim:
            light *= self._factor
        return light if self._background is None else light.add_(self._background)

    def _mean_power(self, holograms: Levels, carry: Callable[[Tensor], Tensor]) -> tuple[Floats, float]:
        """Over the holograms; and over the pixels too."""
        power, sums = new_plane(self._shape).numpy(), np.zeros(self._shape[1], np.float32)
        for index, levels in enumerate(holograms):
            parts = carry(self._leaving(levels)).contiguous().numpy().view(np.float32)
            _add_power(parts, np.float32(1 / len(holograms)), index == 0, power, sums)
        return power, float(sums.sum()) / power.size

    def near_field(self, holograms: Levels, focus_mm: float) -> tuple[Floats, float]:
        def carry(light: Tensor) -> Tensor:
            if any(self.beam.iris_centre):  # the kernels know only a centred iris
                return propagate(light, self.beam, focus_mm)
            self._kernels.preparing.propagate(light, self.beam, focus_mm, self._field)
            return self._field

        return self._mean_power(holograms, carry)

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

    def far_field(self, holograms: Levels) -> Floats:
        """Over `covered`, where light that is spread evenly is 1."""
        power, _ = self._mean_power(holograms, transform_)
        far = np.roll(power, (-self.covered.top, -self.covered.left), (0, 1))
        far *= self._far_weights
        return far


class Preview:
    """For one thread. Each method takes a cycle of (N, C, H, W) levels, and averages it as an eye does."""

    def __init__(self, simulator: Simulator, shape: Shape) -> None:
        self.simulator, self._shape = simulator, shape
        field = fresh_field(shape, CPU)
        self._lasers = [_Laser(panel, shape, field) for panel in simulator.panels]
        self._shortest_nm = min(beam.wavelength_nm for beam in simulator.beams)

    def near_field(self, cycle: Levels, focus_mm: float) -> Seen:
        """Behind the iris."""
        lights = [laser.near_field(holograms, focus_mm) for laser, holograms in self._each_laser(cycle)]
        rows, columns = self._shape
        planes = [Plane(values, (0.5 / rows, 0.5 / columns), (1 / rows, 1 / columns)) for values, _ in lights]
        return Seen(planes, float(np.mean([mean for _, mean in lights])), self.simulator.white**2)

    def far_field(self, cycle: Levels) -> Seen:
        """With no iris, on the square of angles about the zero order that the shortest wavelength can reach."""
        fars = [laser.far_field(holograms) for laser, holograms in self._each_laser(cycle)]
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
        if cycle.itemsize > 1 and cycle.max() >= len(self.simulator.panels[0].response):  # the kernel doesn't check
            raise ValueError("The levels are not this panel's.")
        return zip(self._lasers, np.flip(cycle, self.simulator.flipped_axes).swapaxes(0, 1), strict=True)

"""From a picture to a field on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu import fourier
from holoserve.models.kernels.cpu.fft import radices_of
from holoserve.models.kernels.cpu.layers import through_layers
from holoserve.models.kernels.cpu.parallel import WORKERS, over_rows, run_jobs
from holoserve.models.kernels.cpu.rows import dense, new_field, new_plane
from holoserve.models.kernels.definitions import Preparing
from holoserve.models.kernels.pixels import f32
from holoserve.optics.beam import Shape
from holoserve.optics.depth import DARK, HOLE, WIDEST_HOLE
from holoserve.optics.layers import Taps
from holoserve.optics.levels import Floats
from holoserve.optics.pictures import LUMINANCE, linear_table
from holoserve.optics.propagation import PropagationPlan

Counts = NDArray[np.int32]


@kernel
def _linear_rows(first: int, last: int, codes: NDArray[Any], table: Floats, light: Floats) -> None:
    width, channels = codes.shape[1:]
    for y in range(first, last):
        row = codes[y]
        if channels >= 3 > len(light):
            red, green, blue = LUMINANCE
            for x in range(width):
                light[0, y, x] = (
                    f32(red) * table[row[x, 0]] + f32(green) * table[row[x, 1]] + f32(blue) * table[row[x, 2]]
                )
        elif channels >= 3:
            reds, greens, blues = light[0, y], light[1, y], light[2, y]
            for x in range(width):
                reds[x], greens[x], blues[x] = table[row[x, 0]], table[row[x, 1]], table[row[x, 2]]
        else:
            greys = light[0, y]
            for x in range(width):
                greys[x] = table[row[x, 0]]
        for colour in range(len(light) if channels == 4 else 0):
            for x in range(len(row)):
                light[colour, y, x] *= f32(row[x, 3]) / f32(len(table) - 1)


@kernel
def _count_rows(first: int, last: int, depth_mm: Floats, picture: NDArray[Any], dark: f32, counts: Counts) -> None:
    width, channels = picture.shape[1:]
    places = np.empty(width + 1, np.int32)
    for y in range(first, last):
        row, codes = depth_mm[y], picture[y].ravel()
        for x in range(width):
            places[x] = 2 * pixels.depth_bin(row[x])
        if channels == 3:  # with a constant stride, this vectorises
            for x in range(width):
                places[x] += max(codes[3 * x], codes[3 * x + 1], codes[3 * x + 2]) > dark
        elif channels == 4:
            for x in range(width):
                places[x] += (max(codes[4 * x], codes[4 * x + 1], codes[4 * x + 2]) > dark) & (codes[4 * x + 3] > 0)
        else:
            for x in range(width):
                places[x] += codes[x] > dark
        # Neighbours often share a bin, and each addition would wait for the last.
        quarter = width // 4
        for x in range(quarter):
            for part in range(4):
                counts[np.uint32(places[np.uint32(part * quarter + x)])] += 1
        for place in places[4 * quarter : width]:
            counts[place] += 1


@kernel
def _index_rows(first: int, last: int, depth_mm: Floats, borders_mm: Floats, has_holes: bool, index: Floats) -> None:
    width = depth_mm.shape[1]
    for y in range(first, last):
        row, own, start = depth_mm[y], index[y], 0
        own[:] = 0
        for border_mm in borders_mm:
            for x in range(width):
                own[x] += f32(row[x] > border_mm)
        for x in range(width + 1 if has_holes else 0):
            if x == width or abs(row[x]) < np.inf:
                if start < x:
                    narrow = start > 0 and x < width and x - start <= int(WIDEST_HOLE * width)
                    own[start:x] = min(own[start - 1], own[x]) if narrow else 0
                start = x + 1


class CpuPreparing(Preparing):
    def new_field(self, shape: tuple[int, ...]) -> Tensor:
        return new_field(shape)

    def linear_light(self, picture: Tensor, lasers: int) -> Tensor:
        if picture.is_floating_point():
            return super().linear_light(picture, lasers)
        codes = np.atleast_3d(picture.numpy())
        light = new_plane((min(codes.shape[2], lasers), *codes.shape[:2]))
        table = linear_table(np.iinfo(codes.dtype).max, self.device).numpy()
        over_rows(_linear_rows, light.shape, codes, table, light.numpy())
        return light

    def root_(self, light: Tensor) -> Tensor:
        """torch's own threads would go on spinning, on the cores that the next pass needs."""
        planes = light.numpy()
        over_rows(lambda first, last: np.sqrt(part := planes[:, first:last], out=part), planes.shape, cheap=True)
        return light

    def propagate_into(self, field: Tensor, plan: PropagationPlan, out: Tensor) -> None:
        if all(map(radices_of, plan.grid)):
            fourier.propagate_into(dense(field), plan, out.numpy())
        else:
            super().propagate_into(field, plan, out)

    def depth_counts(self, depth_mm: Tensor, picture: Tensor, white: float) -> Tensor:
        if picture.is_floating_point():
            picture, white = picture.mul(255).ceil_().clamp_(0, 255).byte(), 255
        given, bands = (dense(depth_mm), np.atleast_3d(dense(picture)), f32(DARK * white)), min(WORKERS, 2)
        counts, rows = np.zeros((bands, 2 * HOLE + 2), np.int32), len(depth_mm)
        run_jobs(
            lambda band: _count_rows(rows * band // bands, rows * (band + 1) // bands, *given, counts[band]), bands
        )
        return torch.from_numpy(counts.sum(0, np.int32)).view(-1, 2)

    def layer_index(self, depth_mm: Tensor, borders_mm: Tensor, has_holes: bool) -> Tensor:
        index = new_plane(depth_mm.shape)
        over_rows(_index_rows, index.shape, dense(depth_mm), dense(borders_mm), has_holes, index.numpy())
        return index

    def through_layers(
        self, behind: Tensor | Shape, amplitude: Tensor, index: Tensor, layer: int, gaps: Sequence[Taps]
    ) -> Tensor:
        return through_layers(behind, amplitude, index, layer, gaps)

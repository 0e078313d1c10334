"""From a picture with depth to a field in CUDA. Nothing here waits for the device."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.cuda.launch import cuda, cuda_kernel, device_function, over_pixels
from holoserve.models.kernels.cuda.threads import Array, outside, pair, place
from holoserve.models.kernels.definitions import Preparing
from holoserve.models.kernels.pixels import Values, f32
from holoserve.optics.beam import Shape
from holoserve.optics.depth import HOLE, is_lit
from holoserve.optics.fourier import transform_
from holoserve.optics.layers import NO_GAP, Taps
from holoserve.optics.propagation import PropagationPlan, pad

RUN_ROWS = 16  # that a thread counts. They mostly share a bin, and each addition to one must wait for the last


@cuda_kernel
def _travel(spectrum: Array, transfer: Values) -> None:
    (down, down_sines, across, across_sines, limits, waves), (y, x) = transfer, place()
    if not outside(spectrum, y, x):
        wave = f32(0), f32(0)
        if down_sines[y] <= limits[x]:
            paraxial = pixels.times(pair(across[x]), down[y])
            wave = pixels.travelled(pair(spectrum[y, x]), paraxial, down_sines[y] + across_sines[x], waves[0])
        spectrum[y, x] = complex(wave[0], wave[1])


@device_function
def _filtered(line: Array, at: np.uint32, taps: Array) -> complex:
    """Around one place on a periodic line."""
    total, before, after = pixels.times(pair(line[at]), taps[0]), at, at
    for away in range(1, len(taps)):
        before, after = pixels.either_side(before, after, np.uint32(len(line)))
        total = pixels.plus_both(total, pair(line[before]), pair(line[after]), pair(taps[away]))
    return complex(total[0], total[1])


@cuda_kernel
def _filter_down(field: Array, taps: Array, out: Array) -> None:
    y, x = place()
    if not outside(field, y, x):
        out[y, x] = _filtered(field[:, x], y, taps)


@cuda_kernel
def _filter_along(field: Array, taps: Array, amplitude: Array, index: Array, layer: f32, out: Array) -> None:
    """Where the layer doesn't cover it."""
    y, x = place()
    if not outside(index, y, x) and index[y, x] >= layer:
        out[y, x] = complex(amplitude[y, x], f32(0))
    elif not outside(field, y, x):
        out[y, x] = _filtered(field[y], x, taps)


@cuda_kernel
def _count(depth_mm: Array, lit: Array, counts: Array) -> None:
    (run, x), last, count = place(), np.int32(0), np.int32(0)
    if x < depth_mm.shape[1]:
        for y in range(run * RUN_ROWS, min((run + 1) * RUN_ROWS, len(depth_mm))):
            own = np.int32(2 * pixels.depth_bin(depth_mm[y, x]) + np.int32(lit[y, x]))
            if count and own != last:
                cuda.atomic.add(counts, last, count)
            last, count = own, np.int32(count + 1 if own == last else 1)
        if count:
            cuda.atomic.add(counts, last, count)


@lru_cache(maxsize=64)
def _transfer_on(device: torch.device, plan: PropagationPlan) -> Values:
    return tuple(torch.from_numpy(part).to(device, non_blocking=True) for part in plan.transfer())


class CudaPreparing(Preparing):
    def propagate_into(self, field: Tensor, plan: PropagationPlan, out: Tensor) -> None:
        spectrum = transform_(field if field.shape == plan.grid else pad(field, plan.grid))
        over_pixels(_travel, plan.grid, spectrum, _transfer_on(self.device, plan))
        out.copy_(transform_(spectrum, inverse=True)[: out.shape[0], : out.shape[1]])

    def depth_counts(self, depth_mm: Tensor, picture: Tensor, white: float) -> Tensor:
        counts, (rows, columns) = torch.zeros(2 * HOLE + 2, dtype=torch.int32, device=self.device), depth_mm.shape
        over_pixels(_count, (-(-rows // RUN_ROWS), columns), depth_mm, is_lit(picture, white).byte(), counts)
        return counts.view(-1, 2)

    def through_layers(
        self, behind: Tensor | Shape, amplitude: Tensor, index: Tensor, layer: int, gaps: Sequence[Taps]
    ) -> Tensor:
        between, scene = behind.clone() if isinstance(behind, Tensor) else pad(amplitude, behind), (amplitude, index)
        filters = [NO_GAP, *gaps]
        field, taps = torch.empty_like(between), torch.from_numpy(np.concatenate(filters))
        for gap, own in enumerate(taps.to(self.device, non_blocking=True).split([len(one) for one in filters])):
            if gap:
                over_pixels(_filter_down, field.shape, field, own, between)
            over_pixels(_filter_along, field.shape, between, own, *scene, f32(layer + gap), field)
        return field

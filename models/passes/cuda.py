"""The passes as CUDA kernels. numba-cuda compiles them on first use, with no C compiler or toolkit."""

import math

import numpy as np
import torch
from torch import Tensor

from holoserve.models.encoder import Realise
from holoserve.models.networks.onnx_model import OnnxModel
from holoserve.models.passes import pixels
from holoserve.models.passes.cuda_exposure import auto_full_scale
from holoserve.models.passes.cuda_launch import cuda, cuda_kernel, device_function, over_pixels
from holoserve.models.passes.cuda_network import encode_with_filters
from holoserve.models.passes.cuda_pixels import Array, Panel, checkerboard, outside, pair, place, store
from holoserve.models.passes.cuda_refinement import refine
from holoserve.models.passes.definitions import ChannelEncoder, Masker, Passes
from holoserve.models.passes.pixels import Values, f32
from holoserve.optics.beam import Shape
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.far_field import Support
from holoserve.optics.iris import passband
from holoserve.optics.levels import Quantiser

UPRIGHT_BLOCK = (8, 32)  # for light that an FFT has left in column order


@cuda_kernel
def _store_light(light: Array, carrier: Array, panel: Panel) -> None:
    y, x = place()
    if not outside(light, y, x):
        store(pixels.plus(pair(light[y, x]), pair(carrier[y & 1, x]), f32(1)), panel, y, x)


@cuda_kernel
def _store_planes(planes: Array, panel: Panel) -> None:
    y, x = place()
    if not outside(panel[0], y, x):
        store((f32(planes[0, y, x]), f32(planes[1, y, x])), panel, y, x)


@cuda_kernel
def _load_planes(field: Array, gain: Array, planes: Array) -> None:
    y, x = place()
    if not outside(field, y, x):
        planes[0, y, x], planes[1, y, x] = pixels.saturated(pixels.times(pair(field[y, x]), gain[0]))


@cuda_kernel
def _double_phase(field: Array, gain: Array, panel: Panel) -> None:
    y, x = place()
    if not outside(field, y, x):
        store(pixels.double_phase(pixels.times(pair(field[y, x]), gain[0]), checkerboard(y, x)), panel, y, x)


@cuda_kernel
def _place_masked(far: Array, mask: Array, gain: Array, scale: f32, corner: Shape, spectrum: Array) -> None:
    y, x = place()
    if not outside(far, y, x):
        row, column = np.uint32(y + corner[0]), np.uint32(x + corner[1])
        rows, columns = np.uint32(spectrum.shape[0]), np.uint32(spectrum.shape[1])
        real, imaginary = pixels.scaled(pixels.times(pair(far[y, x]), mask[y, x]), gain[0] * scale)
        spectrum[np.uint32(row % rows), np.uint32(column % columns)] = complex(real, imaginary)


@device_function
def _down_column(slices: Array, y: int, x: int, taps: Values) -> f32:
    column, last = slices[:, min(max(x, 0), slices.shape[1] - 1)], slices.shape[0] - 1
    line = column[max(y - 2, 0)], column[max(y - 1, 0)], column[y], column[min(y + 1, last)], column[min(y + 2, last)]
    return pixels.five_taps(line, taps)


@cuda_kernel
def _store_emphasised(slices: Array, emphasis: Values, table: Array, levels: Array) -> None:
    (down, across, margin), (x, y) = emphasis, cuda.grid(2)
    if not outside(levels, y, x):
        left = _down_column(slices, y, x - 2, down), _down_column(slices, y, x - 1, down)
        right = _down_column(slices, y, x + 1, down), _down_column(slices, y, x + 2, down)
        emphasised = pixels.five_taps((left[0], left[1], _down_column(slices, y, x, down), right[0], right[1]), across)
        levels[y, x] = table[pixels.stroke_slice(emphasised, margin, f32(len(table) - 1))]


class CudaPasses(Passes):
    runtime = "numba-cuda"

    def auto_full_scale(self, samples: Tensor, peaks: Tensor, pixels: int) -> Tensor:
        return auto_full_scale(samples.abs(), peaks, pixels)

    def masker(self, support: Support) -> Masker:
        spectrum = torch.zeros(support.panel, dtype=torch.complex64, device=self.device)  # only the support changes
        corner = support.top % support.panel[0], support.left % support.panel[1]
        scale = f32(math.prod(support.shape) ** -0.5)

        def masked_field(far: Tensor, mask: Tensor, gain: Tensor) -> Tensor:
            over_pixels(_place_masked, support.shape, far, mask, gain, scale, corner, spectrum)
            return support.from_spectrum_(spectrum.clone() if spectrum.is_cpu else spectrum)

        return masked_field

    def store_light(self, light: Tensor, carrier: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        over_pixels(_store_light, levels.shape, light, carrier, self._panel(quantiser, levels), block=UPRIGHT_BLOCK)

    def store_planes(self, planes: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        over_pixels(_store_planes, levels.shape, planes, self._panel(quantiser, levels))

    def store_emphasised(self, slices: Tensor, crosstalk: Crosstalk, table: Tensor, levels: Tensor) -> None:
        over_pixels(_store_emphasised, levels.shape, slices, pixels.emphasis_arguments(crosstalk), table, levels)

    def load_planes(self, field: Tensor, gain: Tensor, planes: Tensor) -> None:
        over_pixels(_load_planes, field.shape, field, gain, planes)

    def double_phase(self, field: Tensor, gain: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        over_pixels(_double_phase, levels.shape, field, gain, self._panel(quantiser, levels))

    def network(self, model: OnnxModel, panel: Shape) -> tuple[ChannelEncoder, str]:
        if (filters := model.facts.filters) is None:
            return super().network(model, panel)

        def encode(field: Tensor, gain: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
            encode_with_filters(filters, field, gain, self._panel(quantiser, levels))

        return encode, self.runtime

    def refiner(self, panel: Shape, iris: float, steps: int, realise: Realise | None = None) -> ChannelEncoder:
        if realise:
            return super().refiner(panel, iris, steps, realise)
        passes = passband.__wrapped__(panel, iris, self.device).real.bool()
        return lambda field, gain, quantiser, levels: refine(field, gain, passes, steps, self._panel(quantiser, levels))

    def _panel(self, quantiser: Quantiser, levels: Tensor) -> Panel:
        return levels, *quantiser, self.fault

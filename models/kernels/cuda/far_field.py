"""ORAP's holograms in CUDA."""

import math

import numpy as np
import torch
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.cuda.launch import cuda_kernel, over_pixels
from holoserve.models.kernels.cuda.threads import (
    Array,
    Destination,
    outside,
    pair,
    place,
    store,
)
from holoserve.models.kernels.definitions import FarField, Masker
from holoserve.models.kernels.pixels import f32
from holoserve.models.spare_light import SpareCarrier
from holoserve.optics.beam import Shape
from holoserve.optics.far_field import Support
from holoserve.optics.levels import Output

UPRIGHT_BLOCK = (8, 32)  # for light that an FFT has left in column order


@cuda_kernel
def _store_light(light: Array, down: Array, across: Array, destination: Destination) -> None:
    y, x = place()
    if not outside(light, y, x):
        store(pixels.plus(pair(light[y, x]), pixels.times(pair(across[x]), down[y]), f32(1)), destination, y, x)


@cuda_kernel
def _place_masked(far: Array, mask: Array, gain: Array, scale: f32, corner: Shape, spectrum: Array) -> None:
    y, x = place()
    if not outside(far, y, x):
        row, column = np.uint32(y + corner[0]), np.uint32(x + corner[1])
        rows, columns = np.uint32(spectrum.shape[0]), np.uint32(spectrum.shape[1])
        real, imaginary = pixels.scaled(pixels.times(pair(far[y, x]), mask[y, x]), gain[0] * scale)
        spectrum[np.uint32(row % rows), np.uint32(column % columns)] = complex(real, imaginary)


class CudaFarField(FarField):
    def masker(self, support: Support) -> Masker:
        spectrum = torch.zeros(support.panel, dtype=torch.complex64, device=self.device)  # only the support changes
        corner = support.top % support.panel[0], support.left % support.panel[1]
        scale = f32(math.prod(support.shape) ** -0.5)

        def masked_field(far: Tensor, mask: Tensor, gain: Tensor) -> Tensor:
            over_pixels(_place_masked, support.shape, far, mask, gain, scale, corner, spectrum)
            return support.from_spectrum_(spectrum.clone() if spectrum.is_cpu else spectrum)

        return masked_field

    def store_light(self, light: Tensor, carrier: SpareCarrier, out: Output) -> None:
        over_pixels(_store_light, out.levels.shape, light, *carrier, out, block=UPRIGHT_BLOCK)

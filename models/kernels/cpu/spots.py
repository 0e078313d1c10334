"""Keeping only the phase of light, on the CPU. torch's own `sgn` takes half as long as the product that makes it."""

import math

import numpy as np
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.lanes import LANES, load_complex, memory_of, store_complex
from holoserve.models.kernels.cpu.parallel import over_rows
from holoserve.models.kernels.cpu.rows import Field

TINY = np.float32(1e-30)


@kernel
def _rows(first: int, last: int, light: Field, less: np.float32) -> None:
    values = light[first:last].reshape(-1)
    memory, whole = memory_of(values), len(values) // LANES * LANES
    for at in range(0, whole, LANES):
        real, imaginary = load_complex(memory, at)
        factor = np.float32(1) / math.sqrt(real * real + imaginary * imaginary + TINY) - less
        store_complex(memory, at, (real * factor, imaginary * factor))
    for at in range(whole, len(values)):
        values[at] *= np.float32(1) / math.sqrt(pixels.power((values[at].real, values[at].imag)) + TINY) - less


def phase_only_(light: Tensor, less: float = 0.0) -> Tensor:
    """Contiguous (H, W) `light` at unit amplitude, less this multiple of what it was."""
    over_rows(_rows, light.shape, light.numpy(), np.float32(less), cheap=True)
    return light

"""The automatic exposure as one CPU kernel. Its definition sorts."""

import math

import numpy as np

from holoserve.models.exposure import CLIPPED_SHARE
from holoserve.models.passes.cpu_rows import Field
from holoserve.models.passes.parallel import kernel
from holoserve.models.passes.pixels import MOST_CEILING_STEPS, f32, power, raised_ceiling
from holoserve.optics.levels import Floats


@kernel
def _raised(ceiling: f32, amplitudes: Floats, budget: f32) -> f32:
    """`amplitudes` is used up: only those above the ceiling are kept for the next step."""
    count = len(amplitudes)
    for _ in range(MOST_CEILING_STEPS):
        kept = 0
        for amplitude in amplitudes[:count]:
            amplitudes[np.uint32(kept)] = amplitude
            kept += amplitude > ceiling
        plain, squared, count = 0.0, 0.0, kept
        for amplitude in amplitudes[:count]:
            plain, squared = plain + (amplitude - ceiling), squared + (amplitude - ceiling) ** 2
        ceiling, last = raised_ceiling(ceiling, (f32(plain), f32(squared)), budget)
        if last:
            break
    return ceiling


@kernel
def auto_full_scale(samples: Field, peaks: Floats, pixels: int) -> float:
    scale = f32(1) / max(peaks.max(), f32(1e-30))  # keeps the squares in range
    amplitudes, budget = np.empty(len(samples), np.float32), 0.0
    for at, sample in enumerate(samples):
        squared = power((sample.real * scale, sample.imag * scale))
        amplitudes[at], budget = math.sqrt(squared), budget + CLIPPED_SHARE * float(squared)
    ceiling = _raised(f32(0), amplitudes, f32(budget))
    return float(_raised(ceiling, peaks * scale, f32(budget * pixels / len(samples))) / scale)

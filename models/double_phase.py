"""Double phase: a checkerboard of the field's phase plus and minus the arccosine of its amplitude."""

import math

import numpy as np

from holoserve.optics.levels import MID_STROKE, TURN, Field, Levels, Quantiser, f32, phase_steps, store_row
from holoserve.optics.parallel import kernel, over_rows

# Under this amplitude a pixel's phase is noise, which would come out as bright speckle, so it leans to the mean.
DARK = 0.03


@kernel
def _acos_steps(cosine: np.float32) -> np.float32:
    """acos on 0 to 1, within 1e-4 rad, and a quarter turn at 0."""
    polynomial = f32(math.pi / 2) + cosine * (f32(-0.213301) + cosine * (f32(0.077981) - cosine * f32(0.021641)))
    steps: np.float32 = np.sqrt(f32(1) - cosine) * polynomial * f32(TURN / math.tau)
    return steps


@kernel
def _rows(first: int, last: int, field: Field, gain: np.complex64, quantiser: Quantiser, levels: Levels) -> None:
    steps = np.empty(field.shape[1], np.int32)
    signs = np.ones(len(steps) + 1, np.float32)
    signs[1::2] = -1
    for y in range(first, last):
        row, sign = field[y].view(np.float32), signs[y % 2 :]
        for x in range(len(steps)):
            real = row[2 * x] * gain.real - row[2 * x + 1] * gain.imag
            imaginary = row[2 * x] * gain.imag + row[2 * x + 1] * gain.real
            amplitude = min(np.sqrt(real * real + imaginary * imaginary), f32(1))
            phase = phase_steps(real + max(f32(0), f32(2) * (f32(DARK) - amplitude)), imaginary)
            steps[x] = np.int32(phase + sign[x] * _acos_steps(amplitude) + f32(MID_STROKE))
        store_row(steps, quantiser, y, 0, levels)


def encode_double_phase(field: Field, gain: complex, quantiser: Quantiser, levels: Levels) -> None:
    """Encode (H, W) `field` times `gain` in one pass."""
    over_rows(_rows, field.shape, field, np.complex64(gain), quantiser, levels)

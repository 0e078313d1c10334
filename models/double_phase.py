"""Double phase: a checkerboard of the field's phase plus and minus the arccosine of its amplitude."""

import numpy as np
import torch
from torch import Tensor

from holoserve.optics.levels import MID_STROKE, Field, Levels, Quantiser, f32, phase_steps, store_row
from holoserve.optics.parallel import kernel, over_rows

# Under this amplitude the phase is mostly noise, and a checkerboard that followed it would shed bright speckle.
# There the checkerboard leans to the field's mean phase. Above it, this is the textbook formula.
DARK = 0.16


def textbook_phase(field: Tensor) -> Tensor:
    """The definition, in radians, for a (..., H, W) field: the baseline that encoders are measured against."""
    rows, columns = (torch.arange(length, device=field.device) for length in field.shape[-2:])
    return field.angle() + (1 - 2 * ((rows[:, None] + columns) % 2)) * field.abs().clamp(max=1).acos()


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
            # exp(i (phase +- acos A)) is the field plus sqrt(1 - A^2) at right angles to it, with no acos to take.
            power = real * real + imaginary * imaginary
            leaning = real + max(f32(0), f32(2) * (f32(DARK) - np.sqrt(power)))
            spare = max(f32(0), f32(1) - power) / (leaning * leaning + imaginary * imaginary + f32(1e-20))
            sideways = sign[x] * np.sqrt(spare)
            steps[x] = np.int32(
                phase_steps(real - sideways * imaginary, imaginary + sideways * leaning) + f32(MID_STROKE)
            )
        store_row(steps, quantiser, y, 0, levels)


def encode_double_phase(field: Field, gain: complex, quantiser: Quantiser, levels: Levels) -> None:
    """Encode (H, W) `field` times `gain` in one pass."""
    over_rows(_rows, field.shape, field, np.complex64(gain), quantiser, levels)

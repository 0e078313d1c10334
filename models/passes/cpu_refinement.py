"""Near-field refinement with one CPU kernel between each filtering and the next."""

import math

import numpy as np

from holoserve.models.passes import pixels
from holoserve.models.passes.cpu_fourier import Waves, carry
from holoserve.models.passes.cpu_rows import Field, pair_at
from holoserve.models.passes.parallel import kernel, over_rows
from holoserve.models.passes.pixels import f32
from holoserve.models.refinement import MOMENTUM, STEP
from holoserve.optics.levels import Levels

FROM_MID_STROKE = -np.exp(1j * math.tau / 256 * np.arange(256)).astype(np.complex64)


@kernel
def _begin(first: int, last: int, levels: Levels, field: Field, gain: np.complex64, state: Field) -> None:
    for y in range(first, last):
        wanted, light, ahead, error = state[0, y], state[1, y], state[2, y], state[3, y]
        row, parts = field[y].view(np.float32), wanted.view(np.float32)
        for x in range(len(wanted)):
            parts[2 * x], parts[2 * x + 1] = pixels.saturated(pixels.times(pair_at(row, x), gain))
        for x in range(len(wanted)):
            light[x] = ahead[x] = FROM_MID_STROKE[levels[y, x]]
            error[x] = light[x] - wanted[x]


@kernel
def _step(first: int, last: int, state: Field) -> None:
    """The error comes in filtered, and goes out ready for the next step."""
    following = np.empty(2 * state.shape[2], np.float32)
    for y in range(first, last):
        wanted, light = state[0, y].view(np.float32), state[1, y].view(np.float32)
        ahead, error = state[2, y].view(np.float32), state[3, y].view(np.float32)
        for x in range(state.shape[2]):
            corrected = pixels.plus(pair_at(ahead, x), pair_at(error, x), f32(-STEP))
            following[2 * x], following[2 * x + 1] = pixels.on_unit_circle(corrected, f32(1e-20))
        for x in range(len(following)):
            ahead[x] = following[x] + f32(MOMENTUM) * (following[x] - light[x])
            light[x], error[x] = following[x], ahead[x] - wanted[x]


def refined(levels: Levels, field: Field, gain: np.complex64, iris: Waves, steps: int, state: Field) -> Field:
    """The light to ask for, from levels for an ideal panel. `state` is (4, H, W) memory to work in."""
    over_rows(_begin, field.shape, levels, field, gain, state)
    for _ in range(steps):
        carry(state[3], state[3], state[3], iris, 0.0)
        over_rows(_step, field.shape, state)
    light: Field = state[1]
    return light

"""Near-field refinement with one CUDA kernel between each FFT and the next."""

import math

import torch
from torch import Tensor

from holoserve.models.passes import pixels
from holoserve.models.passes.cuda_launch import cuda_kernel, device_function, over_pixels
from holoserve.models.passes.cuda_pixels import Array, Panel, outside, packed, pair, place, store, unpacked
from holoserve.models.passes.pixels import Pair, Values, f32
from holoserve.models.refinement import MOMENTUM, STEP
from holoserve.optics.fourier import transform_


@device_function
def _set_error(ahead: Pair, wanted: Pair, error: Array, y: int, x: int) -> None:
    error[y, x] = complex(ahead[0] - wanted[0], ahead[1] - wanted[1])


@cuda_kernel
def _begin(levels: Array, field: Array, gain: Array, wanted: Array, light: Array, error: Array) -> None:
    y, x = place()
    if not outside(levels, y, x):
        radians = f32(levels[y, x]) * f32(math.tau / 256) - f32(math.pi)
        start = f32(math.cos(radians)), f32(math.sin(radians))
        target = pixels.saturated(pixels.times(pair(field[y, x]), gain[0]))
        wanted[y, x], light[y, x] = packed(target), packed(start)
        _set_error(start, target, error, y, x)


@cuda_kernel
def _block(spectrum: Array, passes: Array) -> None:
    y, x = place()
    if not outside(spectrum, y, x) and not passes[y, x]:
        spectrum[y, x] = 0


@cuda_kernel
def _step(state: Values, error: Array, rate: f32, out: Array, panel: Panel) -> None:
    """`error` comes in filtered, and goes out ready for the next step. With an empty `out`, this is the last."""
    wanted, lights, previous = state
    y, x = place()
    if not outside(error, y, x):
        light = unpacked(lights[y, x])
        ahead = pixels.extrapolated(light, unpacked(previous[y, x]), f32(MOMENTUM))
        corrected = pixels.plus(ahead, pair(error[y, x]), -rate)
        if out.size:
            target, following = unpacked(wanted[y, x]), pixels.on_unit_circle(corrected, f32(1e-20))
            out[y, x] = packed(following)
            _set_error(pixels.extrapolated(following, light, f32(MOMENTUM)), target, error, y, x)
        else:
            store(corrected, panel, y, x)


def refine(field: Tensor, gain: Tensor, passes: Tensor, steps: int, panel: Panel) -> None:
    shape = field.shape
    wanted, *lights = torch.empty((3, *shape), dtype=torch.int32, device=field.device)
    error = torch.empty_like(field)
    over_pixels(_begin, shape, panel[0], field, gain, wanted, lights[0], error)
    for index in range(steps):
        error = transform_(error)
        over_pixels(_block, shape, error, passes)
        error = transform_(error, inverse=True)
        state = wanted, lights[index % 2], lights[max(0, index - 1) % 2]
        out = lights[(index + 1) % 2] if index + 1 < steps else wanted[:0]
        over_pixels(_step, shape, state, error, f32(STEP / field.numel()), out, panel)

"""The exposure, double phase and refinement for an ideal panel on the CPU."""

import math
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from holoserve.models.exposure import CLIPPED_SHARE
from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu import fourier
from holoserve.models.kernels.cpu.fft import radices_of
from holoserve.models.kernels.cpu.network import encode_with_filters
from holoserve.models.kernels.cpu.onnx import encode_with_onnx
from holoserve.models.kernels.cpu.parallel import over_rows
from holoserve.models.kernels.cpu.rows import Destination, Field, as_destination, dense, new_field, pair_at, store_row
from holoserve.models.kernels.definitions import ChannelEncoder, NearField
from holoserve.models.kernels.pixels import MOST_CEILING_STEPS, f32
from holoserve.models.networks.network import Filters, ShuffleResnet
from holoserve.models.networks.onnx_model import OnnxModel
from holoserve.models.refinement import MOMENTUM, STEP
from holoserve.optics.beam import Beam, Shape
from holoserve.optics.levels import Floats, Levels, Output
from holoserve.optics.propagation import PropagationPlan
from holoserve.protocol.errors import HoloserveError

STRIP = 256  # pixels of a row, whose steps stay in the nearest cache. It must be even
FROM_MID_STROKE = -np.exp(1j * math.tau / 256 * np.arange(256)).astype(np.complex64)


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
        ceiling, last = pixels.raised_ceiling(ceiling, (f32(plain), f32(squared)), budget)
        if last:
            break
    return ceiling


@kernel
def _auto_full_scale(samples: Field, peaks: Floats, count: int) -> float:
    scale = f32(1) / max(peaks.max(), f32(1e-30))  # keeps the squares in range
    amplitudes, budget = np.empty(len(samples), np.float32), 0.0
    for at, sample in enumerate(samples):
        squared = pixels.power((sample.real * scale, sample.imag * scale))
        amplitudes[at], budget = math.sqrt(squared), budget + CLIPPED_SHARE * float(squared)
    ceiling = _raised(f32(0), amplitudes, f32(budget))
    return float(_raised(ceiling, peaks * scale, f32(budget * count / len(samples))) / scale)


@kernel
def _double_phase_rows(first: int, last: int, field: Field, gain: np.complex64, out: Destination) -> None:
    steps, spare = np.empty(STRIP, np.int32), np.empty((4, STRIP), np.float32)
    real, imaginary, leaning, work = spare[0], spare[1], spare[2], spare[3]
    signs = np.ones(STRIP + 1, np.float32)
    signs[1::2] = -1
    for y in range(first, last):
        for left in range(0, field.shape[1], STRIP):
            row, sign = field[y, left : left + STRIP].view(np.float32), signs[y % 2 :]
            count = len(row) // 2
            # With more than one root or division in a loop, the CPU can't overlap it with the next pixels'.
            for x in range(count):
                value = pixels.times(pair_at(row, x), gain)
                real[x], imaginary[x], work[x] = value[0], value[1], math.sqrt(pixels.power(value))
            for x in range(count):
                leaning[x], work[x] = pixels.leaning((real[x], imaginary[x]), work[x])
            for x in range(count):
                value = real[x], imaginary[x]
                real[x], imaginary[x] = pixels.sideways(value, (leaning[x], value[1]), work[x], sign[x])
            for x in range(count):
                work[x] = pixels.off_diagonal((real[x], imaginary[x]))
            for x in range(count):
                steps[x] = pixels.steps_in_quadrant((real[x], imaginary[x]), work[x])
            store_row(steps[:count], y, left, out)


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


@kernel
def _refined_rows(first: int, last: int, light: Field, out: Destination) -> None:
    steps = np.empty(light.shape[1], np.int32)
    for y in range(first, last):
        row = light[y].view(np.float32)
        for x in range(len(steps)):
            steps[x] = pixels.phase_steps(pair_at(row, x))
        store_row(steps, y, 0, out)


@lru_cache(maxsize=12)
def _weights_agree(model: OnnxModel, filters: Filters) -> bool:
    """ONNX has no checksum, but these models hold their weights twice, and damage would set the two apart."""
    with torch.random.fork_rng([]), torch.no_grad():
        (network := ShuffleResnet(0.7, len(filters.stages))).load_filters(filters)
        field = torch.randn((1, 2, 48, 48), generator=torch.Generator().manual_seed(0)) * torch.linspace(0, 0.4, 48)
        apart = (network(field) - torch.from_numpy(model.run(field.numpy()))).abs()
    quadrants = np.array([filters.band_limit, filters.blur, *(stage.taps for stage in filters.stages)])
    return (
        bool(apart.quantile(0.9) < 1e-3) and np.array_equal(quadrants, quadrants.mT) and not filters.stages[0].momentum
    )


def _checked_filters(model: OnnxModel) -> ChannelEncoder:
    assert model.facts.filters
    if not _weights_agree(model, model.facts.filters):
        remedy = "Export or install it again. If you edited its graph, remove `filters` from its metadata."
        raise HoloserveError("bad_model", f"The model {model.name} is damaged: its weights disagree. {remedy}")
    return partial(encode_with_filters, model.facts.filters)


class CpuNearField(NearField):
    def auto_full_scale(self, samples: Tensor, peaks: Tensor, pixels: int) -> Tensor:
        full_scale = _auto_full_scale(dense(samples).ravel(), dense(peaks).ravel(), pixels)
        return torch.tensor(full_scale, dtype=torch.float64)

    def double_phase(self, field: Tensor, gain: Tensor, out: Output) -> None:
        arguments = field.numpy(), np.complex64(gain.item()), as_destination(out)
        over_rows(_double_phase_rows, out.levels.shape, *arguments)

    def network(self, model: OnnxModel, panel: Shape) -> tuple[ChannelEncoder, str]:
        if model.facts.filters:
            return _checked_filters(model), "numba"
        return partial(encode_with_onnx, model), f"onnxruntime {model.provider}"

    def refiner(self, panel: Shape, iris: float, steps: int) -> ChannelEncoder:
        if not all(map(radices_of, panel)):
            return super().refiner(panel, iris, steps)
        plan = PropagationPlan(panel, panel, Beam(500, 8, iris), 0)  # over no distance, any wavelength will do

        def refine(field: Tensor, gain: Tensor, out: Output) -> None:
            state = new_field((4, *panel)).numpy()
            over_rows(_begin, panel, out.levels.numpy(), field.numpy(), np.complex64(gain.item()), state)
            for _ in range(steps):
                fourier.propagate_into(state[3], plan, state[3])
                over_rows(_step, panel, state)
            over_rows(_refined_rows, panel, state[1], as_destination(out))

        return refine

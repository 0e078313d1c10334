"""The arithmetic of one pixel, which numba compiles for both the CPU and CUDA. A complex value is a pair."""

import math
from functools import cache
from typing import Any

import numpy as np

from holoserve.models.double_phase import DARK
from holoserve.models.exposure import BRIGHTEST
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.definitions import MAP_ONE
from holoserve.models.networks.network import RADIUS, TINY, Filters
from holoserve.models.networks.panel_network import DARKNESS, PanelInputs, PanelStage
from holoserve.models.real_panel.carriers import REACH, TABLE_SIDE
from holoserve.optics.depth import BIN_SCALE_MM, DROPPED_BITS, FIRST_BITS, HOLE, LAST_BIN
from holoserve.optics.levels import MID_STROKE, TABLE_SIZE, TURN

f32 = np.float32
Pair = tuple[f32, f32]
Values = tuple[Any, ...]

ARCTANGENT = tuple(term * TURN / math.tau for term in (0.999214, -0.321174, 0.146263, -0.038985))  # odd powers
COSINE = 0.999959, -19.730939, 64.671366, -82.390244, 45.619765  # even powers of turns
SINE = 6.278552, -41.091038, 77.908656, -56.036477  # odd powers
MOST_CEILING_STEPS = 40


@kernel
def off_diagonal(light: Pair) -> f32:
    """The tangent of the angle from its quadrant's diagonal."""
    across, up = abs(light[0]), abs(light[1])
    return (up - across) / (up + across + f32(1e-30))


@kernel
def steps_in_quadrant(light: Pair, tangent: f32) -> np.int32:
    """The arctangent is a polynomial here, so that it vectorises."""
    square = tangent * tangent
    factor = f32(ARCTANGENT[0]) + square * (
        f32(ARCTANGENT[1]) + square * (f32(ARCTANGENT[2]) + square * f32(ARCTANGENT[3]))
    )
    from_upright = f32(TURN / 8) - tangent * factor
    from_right = f32(TURN / 4) - f32(math.copysign(from_upright, light[0]))
    return np.int32(f32(MID_STROKE) + f32(math.copysign(from_right, light[1])))


@kernel
def phase_steps(light: Pair) -> np.int32:
    """The phase, mid-stroke, within 2e-4 rad."""
    return steps_in_quadrant(light, off_diagonal(light))


@kernel
def phasor(turns: f32) -> Pair:
    """Within 1e-6, from the series for half the angle, so that it vectorises."""
    half = (turns - math.floor(turns + f32(0.5))) * f32(math.pi)
    square = half * half
    sine, cosine = f32(1) - square * f32(1 / (10 * 11)), f32(1) - square * f32(1 / (10 * 9))
    for power in range(8, 0, -2):
        sine = f32(1) - square * f32(1 / (power * (power + 1))) * sine
        cosine = f32(1) - square * f32(1 / (power * (power - 1))) * cosine
    sine *= half
    return cosine * cosine - sine * sine, f32(2) * sine * cosine


@kernel
def travelled(wave: Pair, paraxial: Pair, sine_squared: f32, waves: f32) -> Pair:
    """A plane wave after so many wavelengths of air. Singles can hold what the paraxial factor leaves out."""
    sag = sine_squared / (f32(1) + math.sqrt(max(f32(0), f32(1) - sine_squared)))
    return product(product(wave, paraxial), phasor(f32(-0.5) * waves * sag * sag))


@kernel
def coarse_phasor(turns: f32) -> Pair:
    """Within 3e-4, at half the cost."""
    part = turns - np.rint(turns)
    square = part * part
    cosine = f32(COSINE[3]) + square * f32(COSINE[4])
    cosine = f32(COSINE[0]) + square * (f32(COSINE[1]) + square * (f32(COSINE[2]) + square * cosine))
    return cosine, part * (f32(SINE[0]) + square * (f32(SINE[1]) + square * (f32(SINE[2]) + square * f32(SINE[3]))))


@kernel
def radian_steps(radians: float) -> np.int32:
    """In the input's own precision."""
    turns = radians * type(radians)(1 / math.tau)
    return np.int32((turns - np.floor(turns)) * type(radians)(TURN))


@kernel
def ideal_level(steps: np.int32) -> np.uint8:
    return np.uint8((steps + 128) >> 8)


@kernel
def table_slice(steps: np.int32) -> np.uint16:
    return np.uint16(np.uint16(steps) // (TURN // TABLE_SIZE))


@kernel
def power(value: Pair) -> f32:
    return value[0] * value[0] + value[1] * value[1]


@kernel
def times(value: Pair, gain: np.complex64) -> Pair:
    return product(value, (gain.real, gain.imag))


@kernel
def scaled(value: Pair, factor: f32) -> Pair:
    return value[0] * factor, value[1] * factor


@kernel
def plus(value: Pair, other: Pair, factor: f32) -> Pair:
    return value[0] + factor * other[0], value[1] + factor * other[1]


@kernel
def saturated(value: Pair) -> Pair:
    return scaled(value, min(f32(1), f32(BRIGHTEST) / math.sqrt(power(value) + f32(1e-30))))


@kernel
def on_unit_circle(value: Pair, tiny: f32) -> Pair:
    return scaled(value, f32(1) / math.sqrt(power(value) + tiny))


@kernel
def extrapolated(light: Pair, previous: Pair, momentum: f32) -> Pair:
    return plus(light, plus(light, previous, f32(-1)), momentum)


@kernel
def _spare_ratio(direction: Pair, spare_power: f32, tiny: f32) -> f32:
    return spare_power / (power(direction) + tiny)


@kernel
def sideways(value: Pair, direction: Pair, spare_ratio: f32, sign: f32) -> Pair:
    """`value` plus the spare power at right angles to `direction`."""
    return plus(value, (-direction[1], direction[0]), sign * math.sqrt(spare_ratio))


@kernel
def leaning(value: Pair, amplitude: f32) -> Pair:
    """The Re of double phase's direction, and its spare ratio."""
    real = value[0] + max(f32(0), f32(2) * (f32(DARK) - amplitude))
    return real, _spare_ratio((real, value[1]), max(f32(0), f32(1) - amplitude * amplitude), f32(1e-20))


@kernel
def double_phase(value: Pair, sign: f32) -> Pair:
    real, spare_ratio = leaning(value, f32(math.sqrt(power(value))))
    return sideways(value, (real, value[1]), spare_ratio, sign)


@kernel
def soft_double_phase(limited: Pair, blurred: Pair, sign: f32, constants: Values) -> Pair:
    """Where ShuffleResnet starts from."""
    black, dark, slope, floor = constants
    direction = plus(limited, on_unit_circle((blurred[0] + black, blurred[1]), f32(TINY)), dark)
    spare_ratio = _spare_ratio(direction, max(f32(0), f32(1) - slope * power(limited)) + floor, f32(TINY))
    return on_unit_circle(sideways(limited, direction, spare_ratio, sign), f32(TINY))


@kernel
def raised_ceiling(ceiling: f32, cut_off: Pair, budget: f32) -> tuple[f32, bool]:
    """A step of Newton's method on the norm of what is cut off, and whether it is the last.

    `cut_off` is the sum of what is above the ceiling, and of its squares. The norm is convex, so it never overshoots.
    """
    plain, squared = cut_off
    if not squared > budget:
        return ceiling, True
    step = (squared - f32(math.sqrt(squared)) * f32(math.sqrt(budget))) / plain
    # Convergence is quadratic, so a step this small leaves about its square.
    return ceiling + step, bool(step < (ceiling + step) * max(f32(2e-3) * f32(math.sqrt(budget / squared)), f32(1e-6)))


@kernel
def _dot(taps: Values, folded: Values) -> Any:
    return taps[0] * folded[0] + taps[1] * folded[1] + taps[2] * folded[2] + taps[3] * folded[3] + taps[4] * folded[4]


@kernel
def line_sums(line: Values, taps: Values) -> Values:
    """What nine values in a line give a symmetric 9 x 9 filter's outputs, at 0 to 4 pixels to either side."""
    folded = line[4], line[3] + line[5], line[2] + line[6], line[1] + line[7], line[0] + line[8]
    near = _dot(taps[0], folded), _dot(taps[1], folded), _dot(taps[2], folded)
    return near[0], near[1], near[2], _dot(taps[3], folded), _dot(taps[4], folded)


@kernel
def product(value: Pair, other: Pair) -> Pair:
    return value[0] * other[0] - value[1] * other[1], value[0] * other[1] + value[1] * other[0]


@kernel
def plus_both(total: Pair, before: Pair, after: Pair, tap: Pair) -> Pair:
    """One more tap of a symmetric complex filter."""
    real, imaginary = before[0] + after[0], before[1] + after[1]
    return plus(plus(total, tap, real), (-tap[1], tap[0]), imaginary)


@kernel
def either_side(before: np.uint32, after: np.uint32, length: np.uint32) -> tuple[np.uint32, np.uint32]:
    """One step further each way, round a periodic line."""
    return np.uint32(np.int32(before or length) - 1), np.uint32(0 if after + 1 == length else np.int32(after) + 1)


@kernel
def depth_bin(depth_mm: f32) -> np.int32:
    bits = f32(abs(depth_mm) + f32(BIN_SCALE_MM)).view(np.int32)
    steps: Any = min(np.int32(bits - (FIRST_BITS - 2 ** (DROPPED_BITS - 1))) >> DROPPED_BITS, LAST_BIN)
    return np.int32((LAST_BIN - steps if depth_mm < 0 else LAST_BIN + steps) if abs(depth_mm) < math.inf else HOLE)


@kernel
def aimed(value: Pair, maps: Values) -> Pair:
    """`maps` are a pixel's four of an Aim."""
    turned = product(value, (f32(maps[0]), f32(maps[1])))
    return saturated(scaled(plus(turned, (f32(maps[2]), f32(maps[3])), f32(1)), f32(1 / MAP_ONE)))


@kernel
def _table_step(part: f32) -> np.int32:
    step = part * f32(TABLE_SIDE / 2 / REACH) + f32(TABLE_SIDE // 2 + 0.5)
    return np.int32(min(max(step, f32(0)), f32(TABLE_SIDE - 1)))


@kernel
def table_place(wanted: Pair) -> np.int32:
    """In one pixel's square of a carrier's table."""
    return np.int32(_table_step(wanted[1]) * TABLE_SIDE + _table_step(wanted[0]))


@kernel
def stroke_place(drive: f32, slices_a_radian: f32) -> np.uint32:
    return np.uint32(np.int32(min(max(drive * slices_a_radian + f32(TABLE_SIZE / 2), f32(0)), f32(TABLE_SIZE - 1))))


@kernel
def stepped(drives: Pair, light: Pair, error: Pair, wanted: Pair, stage: Values) -> Pair:
    """A stage of the real panel's network. `drives` are the last one and the one ahead of it, and so is the result."""
    step, dark_step, momentum, half_stroke = stage
    rate = step + dark_step / (f32(1) + f32(DARKNESS) * power(wanted))
    drive = min(max(drives[1] - rate * (light[0] * error[1] - light[1] * error[0]), -half_stroke), half_stroke)
    return drive, drive + momentum * (drive - drives[0])


def singles(values: Any) -> Any:
    return tuple(map(singles, values)) if isinstance(values, tuple | list) else f32(values)


@cache
def network_arguments(filters: Filters) -> tuple[Values, Values]:
    """As the kernels take them: those of the start, and each stage's momentum and taps."""
    start = filters.band_limit, filters.blur, (filters.black, filters.dark, filters.slope, filters.floor)
    return singles(start), singles([(stage.momentum, stage.taps) for stage in filters.stages])


def panel_arguments(stages: tuple[PanelStage, ...], inputs: PanelInputs) -> tuple[Values, Values]:
    """As the kernels take them: the filter's taps, and each stage's constants for `stepped`."""
    pace, half_stroke = float(inputs.pace), float(inputs.half_stroke)
    constants = [(pace * one.step, pace * one.dark_step, one.momentum, half_stroke) for one in stages]
    return singles(inputs.low_pass[0, 0, RADIUS:, RADIUS:].tolist()), singles(constants)

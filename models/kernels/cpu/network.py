"""ShuffleResnet as one pass over the panel, for a model that gives its filters.

Rows flow through all the stages at once, each a few rows behind the last, so that all that lies between stays in the
cache. What is filtered lies in 16-bit pairs, whose rounding is far under a level's.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from holoserve.models.exposure import BRIGHTEST
from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.filtering import (
    IMAGINARY,
    ROW,
    WIDTH,
    WINDOW,
    Tile,
    filter_row,
    new_rows,
    over_tiles,
    put_value,
    row_of,
    value_at,
)
from holoserve.models.kernels.cpu.lanes import (
    LANES,
    Memory,
    inlined,
    load,
    load_like,
    memory_of,
    scratch,
    spread,
    store,
    whole,
)
from holoserve.models.kernels.cpu.pairs import TAP_ONE, Pairs, packed, unpacked
from holoserve.models.kernels.cpu.rows import Destination, Field, as_destination, load_row, store_row
from holoserve.models.kernels.pixels import Pair, Values, f32
from holoserve.models.networks.network import RADIUS, TINY, Filters
from holoserve.optics.levels import Floats, Output

LARGEST_ERROR = 4.0  # of Re or Im in a stage. Momentum can take a lone pixel past it, which is then clipped
LARGEST_PAIR = 2**14 - 1  # since two are added before each tap


def _in_fixed_point(quadrant: ArrayLike, largest: float, largest_sum: float) -> Values:
    """A filter of pairs: its taps but the centre, the factors of their sum and of the centre, and the pairs' scale.

    It is for values up to `largest`, whose sum by those taps stays under `largest_sum`.
    """
    taps, scale = np.array(quadrant, float), LARGEST_PAIR / largest
    centre, taps[0, 0], uses = taps[0, 0], 0, np.minimum(np.arange(1, RADIUS + 2), 2)
    worst_sum = max(largest * float(uses @ abs(taps) @ uses), 1e-9)
    gain = min(1.99 * largest / min(largest_sum, worst_sum), 0.999 / max(float(abs(taps).max()), 1e-9))
    whole_taps = tuple(tuple(line) for line in np.round(taps * gain * TAP_ONE).astype(np.int16))
    return whole_taps, f32(1 / (scale * gain)), f32(centre / scale), f32(scale)


@inlined
def _no_pairs() -> Pairs:
    return packed(spread(0), spread(0))


@inlined
def _put_pairs(row: Memory, x: int, value: Pair, fixed: Values) -> None:
    real, imaginary = pixels.scaled(value, fixed[3])
    store(row, x, packed(min(max(real, -LARGEST_PAIR), LARGEST_PAIR), min(max(imaginary, -LARGEST_PAIR), LARGEST_PAIR)))


@inlined
def _darken_pairs(row: Memory, first: int, last: int) -> None:
    for x in range(first, last):
        row[x] = 0


@kernel
def _sum_row(ring: Floats, y: int, columns: int, taps: Values, sums: Memory) -> None:
    filter_row(ring, y, (0, columns), taps, _no_pairs(), sums)


@inlined
def _filtered(sums: Memory, row: Memory, x: int, fixed: Values) -> Pair:
    around, centre = unpacked(load_like(_no_pairs(), sums, x)), unpacked(load_like(_no_pairs(), row, x))
    return pixels.plus(pixels.scaled(around, fixed[1]), centre, fixed[2])


@inlined
def _start_row(ring: Floats, y: int, columns: int, start: Values, signs: Memory, state: Values, fixed: Values) -> None:
    (band_limit, blur, constants), (target, sums, light, error), own = start, state, row_of(ring, y)
    _sum_row(ring, y, columns, band_limit[0], sums)
    _sum_row(ring, y, columns, blur[0], error)
    for x in range(0, columns, LANES):
        limited, blurred = _filtered(sums, own, x, band_limit), _filtered(error, own, x, blur)
        value = pixels.soft_double_phase(limited, blurred, load(signs, x), constants)
        put_value(light, x, value)
        _put_pairs(error, x, pixels.plus(value, value_at(target, x), f32(-1)), fixed)


@kernel
def _stage_row(errors: Floats, y: int, columns: int, stage: Values, following: Values, state: Values) -> None:
    """From the last stage's errors and light, this one's."""
    (target, previous, light, error), last, (momentum, fixed) = state, row_of(errors, y), following
    _sum_row(errors, y, columns, stage[0], error)
    for x in range(0, columns, LANES):
        wanted = value_at(target, x)
        value = pixels.on_unit_circle(pixels.plus(wanted, _filtered(error, last, x, stage), f32(1)), f32(TINY))
        put_value(light, x, value)
        _put_pairs(
            error, x, pixels.plus(pixels.extrapolated(value, value_at(previous, x), momentum), wanted, f32(-1)), fixed
        )


@kernel
def _last_row(errors: Floats, y: int, stage: Values, target: Memory, light: Floats, steps: NDArray[np.int32]) -> None:
    own, last = memory_of(light), row_of(errors, y)
    _sum_row(errors, y, len(steps), stage[0], own)
    for x in range(0, len(steps), LANES):
        put_value(own, x, pixels.plus(value_at(target, x), _filtered(own, last, x, stage), f32(1)))
    for x in range(len(steps)):
        steps[x] = pixels.phase_steps((light[x], light[IMAGINARY + x]))


@kernel
def _encode_tile(tile: Tile, field: Field, gain: np.complex64, network: Values, out: Destination) -> None:
    (start, stages), (rows, columns) = network, tile.size
    count, halo = len(stages), RADIUS * (len(stages) + 1)
    wanted, spare, rings = (
        new_rows(halo + 1),
        new_rows(1)[0],
        scratch((count + 1) * WINDOW * IMAGINARY).reshape(-1, WINDOW, IMAGINARY),
    )
    lights = new_rows(count * (RADIUS + 1)).reshape(count, -1, ROW)
    steps, signs = np.empty(columns, np.int32), np.ones(WIDTH + 1, np.float32)
    signs[1::2] = -1
    for loading in range(tile.rows[1] + halo):
        row, pairs = wanted[loading % len(wanted)], row_of(rings[0], loading)
        if loading < rows:
            load_row(field[tile.top + loading, tile.left : tile.left + columns], gain, row, row[IMAGINARY:])
            for x in range(0, columns, LANES):
                _put_pairs(pairs, x, value_at(memory_of(row), x), start[0])
        else:
            _darken_pairs(pairs, 0, columns)
        for stage in range(count + 1):  # each makes a row of light, and from it the next one's row of error
            y = loading - RADIUS * (stage + 1)
            if y < max(0, tile.rows[0] - RADIUS * (count - stage)):
                break
            target = row_of(wanted, y)
            if stage == count:
                _last_row(rings[stage], y, stages[-1][1], target, spare, steps)
                store_row(steps[tile.columns[0] : tile.columns[1]], tile.top + y, tile.left + tile.columns[0], out)
                break
            light, error = row_of(lights[stage], y), row_of(rings[stage + 1], y)
            if stage == 0:
                own_signs = memory_of(signs[(tile.top + y + tile.left) % 2 :])
                _start_row(
                    rings[0], y, columns, start, own_signs, (target, memory_of(spare), light, error), stages[0][1]
                )
            else:
                state = target, row_of(lights[stage - 1], y), light, error
                _stage_row(rings[stage], y, columns, stages[stage - 1][1], stages[stage], state)
            _darken_pairs(error, columns if y < rows else 0, whole(columns))


@cache
def _arguments(filters: Filters) -> Values:
    """Each stage's filter gives what is left of the error once its low frequencies are taken away."""
    (band_limit, blur, constants), stages = pixels.network_arguments(filters)
    start = (_in_fixed_point(taps, BRIGHTEST, math.inf) for taps in (band_limit, blur))
    whole_error = np.outer(*[np.arange(RADIUS + 1) == 0] * 2)
    left = (
        (momentum, _in_fixed_point(whole_error - np.array(taps), LARGEST_ERROR, LARGEST_ERROR))
        for momentum, taps in stages
    )
    return (*start, constants), tuple(left)


def encode_with_filters(filters: Filters, field: Tensor, gain: Tensor, out: Output) -> None:
    inputs = field.numpy(), np.complex64(gain.item()), _arguments(filters), as_destination(out)
    over_tiles(_encode_tile, field.shape, RADIUS * (len(filters.stages) + 1), *inputs)

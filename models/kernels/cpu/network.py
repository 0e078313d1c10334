"""ShuffleResnet as one pass over the panel, for a model that gives its filters.

Rows flow through all the stages at once, each a few rows behind the last, so that all that lies between stays in the
cache.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.filtering import (
    IMAGINARY,
    ROW,
    WIDTH,
    WINDOW,
    Tile,
    darken,
    filter_row,
    new_rows,
    over_tiles,
    put_value,
    row_of,
    value_at,
)
from holoserve.models.kernels.cpu.lanes import LANES, Memory, inlined, load, memory_of, whole
from holoserve.models.kernels.cpu.rows import Destination, Field, as_destination, load_row, store_row
from holoserve.models.kernels.pixels import Values, f32
from holoserve.models.networks.network import RADIUS, TINY, Filters
from holoserve.optics.levels import Floats, Output


@inlined
def _mirrored(taps: Values) -> Values:
    """The filters have the square's symmetry. Told so, the compiler keeps all of their taps in registers."""
    a, b, c, d, e = taps
    near = a, (a[1], b[1], b[2], b[3], b[4]), (a[2], b[2], c[2], c[3], c[4])
    return near + ((a[3], b[3], c[3], d[3], d[4]), (a[4], b[4], c[4], d[4], e[4]))  # noqa: RUF005


@kernel
def _filter_row(ring: Floats, y: int, columns: int, taps: Values, out: Memory) -> None:
    filter_row(ring, y, columns, _mirrored(taps), out)


@inlined
def _start_row(
    wanted: Floats, y: int, columns: int, start: Values, signs: Memory, light: Memory, error: Memory
) -> None:
    band_limit, blur, constants = start
    _filter_row(wanted, y, columns, band_limit, light)
    _filter_row(wanted, y, columns, blur, error)
    target = row_of(wanted, y)
    for x in range(0, columns, LANES):
        value = pixels.soft_double_phase(value_at(light, x), value_at(error, x), load(signs, x), constants)
        put_value(light, x, value)
        put_value(error, x, pixels.plus(value, value_at(target, x), f32(-1)))


@kernel
def _stage_row(errors: Floats, y: int, columns: int, taps: Values, momentum: f32, state: Values) -> None:
    """From the last stage's errors and light, this one's."""
    (target, previous, light, error), last = state, row_of(errors, y)
    _filter_row(errors, y, columns, taps, light)
    for x in range(0, columns, LANES):
        wanted, change = value_at(target, x), value_at(light, x)
        ahead = pixels.plus(wanted, value_at(last, x), f32(1))
        value = pixels.on_unit_circle(pixels.plus(ahead, change, f32(-1)), f32(TINY))
        put_value(light, x, value)
        ahead = pixels.extrapolated(value, value_at(previous, x), momentum)
        put_value(error, x, pixels.plus(ahead, wanted, f32(-1)))


@kernel
def _last_row(wanted: Floats, error: Floats, change: Floats, steps: NDArray[np.int32]) -> None:
    for x in range(len(steps)):
        at = IMAGINARY + x
        steps[x] = pixels.phase_steps((wanted[x] + error[x] - change[x], wanted[at] + error[at] - change[at]))


@kernel
def _encode_tile(tile: Tile, field: Field, gain: np.complex64, network: Values, out: Destination) -> None:
    (start, stages), (rows, columns) = network, tile.size
    count, halo = len(stages), RADIUS * (len(stages) + 1)
    wanted, change = new_rows(halo + WINDOW), new_rows(1)[0]
    errors, lights = (
        new_rows(count * WINDOW).reshape(count, -1, ROW),
        new_rows(count * (RADIUS + 1)).reshape(count, -1, ROW),
    )
    steps, signs = np.empty(columns, np.int32), np.ones(WIDTH + 1, np.float32)
    signs[1::2] = -1
    for loading in range(tile.rows[1] + halo):
        row = wanted[loading % len(wanted)]
        if loading < rows:
            load_row(field[tile.top + loading, tile.left : tile.left + columns], gain, row, row[IMAGINARY:])
        else:
            row[:] = 0
        for stage in range(count + 1):  # each makes a row of light, and from it the next one's row of error
            y = loading - RADIUS * (stage + 1)
            if y < max(0, tile.rows[0] - RADIUS * (count - stage)):
                break
            if stage == count:
                _filter_row(errors[-1], y, columns, stages[-1][1], memory_of(change))
                _last_row(wanted[y % len(wanted)], errors[-1, y % WINDOW], change, steps)
                store_row(steps[tile.columns[0] : tile.columns[1]], tile.top + y, tile.left + tile.columns[0], out)
                break
            light, error = row_of(lights[stage], y), row_of(errors[stage], y)
            if stage == 0:
                _start_row(wanted, y, columns, start, memory_of(signs[(tile.top + y + tile.left) % 2 :]), light, error)
            else:
                state = row_of(wanted, y), row_of(lights[stage - 1], y), light, error
                _stage_row(errors[stage - 1], y, columns, stages[stage - 1][1], stages[stage][0], state)
            darken(error, columns if y < rows else 0, whole(columns))


def encode_with_filters(filters: Filters, field: Tensor, gain: Tensor, out: Output) -> None:
    inputs = field.numpy(), np.complex64(gain.item()), pixels.network_arguments(filters), as_destination(out)
    over_tiles(_encode_tile, field.shape, RADIUS * (len(filters.stages) + 1), *inputs)

"""Two-dimensional transforms for the CPU: along rows, down the columns that hold any light, and back along rows.

Between those steps the columns lie in groups of LANES, each group ready for `transform_`.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.fft import SAMPLE, Transform, transform_, transform_of
from holoserve.models.kernels.cpu.lanes import (
    LANES,
    inlined,
    least_of,
    load,
    load_complex,
    memory_of,
    past,
    scratch,
    spread,
    store,
    transpose,
    where_at_least,
)
from holoserve.models.kernels.cpu.parallel import over_lines
from holoserve.models.kernels.cpu.rows import Field, spare_memory
from holoserve.models.kernels.pixels import Pair, f32
from holoserve.optics.levels import Floats
from holoserve.optics.propagation import PropagationPlan, Transfer

Places = NDArray[np.int64]


class Columns(NamedTuple):
    """The columns of a spectrum that hold any light."""

    along: Transform  # of a row
    down: Transform
    starts: Places  # (groups, LANES): where each column starts in a transformed row. The last is repeated to fill

    @classmethod
    def of(cls, grid: tuple[int, int], frequencies: Places) -> Columns:
        down, along = map(transform_of, grid)
        places = np.argsort(along.order)[frequencies] * SAMPLE
        return cls(along, down, np.pad(places, (0, -len(places) % LANES), "edge").reshape(-1, LANES))

    @property
    def frequencies(self) -> Places:
        return self.along.order[self.starts // SAMPLE]

    def new_groups(self) -> Floats:
        shape = len(self.starts), len(self.down.order), SAMPLE
        size, whole_grid = math.prod(shape), 2 * len(self.down.order) * len(self.along.order)
        return spare_memory(max(size, whole_grid))[:size].reshape(shape)  # that size takes turns with the fields


@kernel
def _starts(first: int, count: int, step: int) -> Places:
    """Of LANES rows. Past the last of `count`, lanes repeat it, and so write the same again."""
    starts = np.empty(LANES, np.int64)
    for lane in range(LANES):
        starts[lane] = min(first + lane, count - 1) * step
    return starts


@kernel
def _from_rows(first: int, last: int, field: Floats, parts: int, columns: Columns, groups: Floats) -> None:
    """A pixel of `field` has one part, or Re and Im."""
    width, starts, step = field.shape[1], columns.starts, SAMPLE // parts
    in_line, line = _starts(0, LANES, step), scratch(len(columns.along.order) * SAMPLE)
    for top in range(first, last, LANES):
        in_field, in_group = _starts(top, len(field), width), _starts(top, len(field), SAMPLE)
        line[width * step if parts == 2 else 0 :] = 0
        for x in range(0, width - LANES + 1, LANES):
            transpose(past(memory_of(field), x), in_field, past(memory_of(line), x * step), in_line)
        for x in range(width // LANES * LANES, width):
            for lane in range(LANES):
                line[x * step + lane] = memory_of(field)[in_field[lane] + x]
        transform_(line, columns.along, False)
        for group in range(len(groups)):
            for part in range(0, SAMPLE, LANES):
                transpose(past(memory_of(line), part), starts[group], past(memory_of(groups[group]), part), in_group)


@kernel
def _to_rows(first: int, last: int, groups: Floats, columns: Columns, out: Floats) -> None:
    width, starts, in_line = out.shape[1], columns.starts, _starts(0, LANES, LANES)
    line = scratch(len(columns.along.order) * SAMPLE)
    for top in range(first, last, LANES):
        in_out, in_group = _starts(top, len(out), width), _starts(top, len(out), SAMPLE)
        line[:] = 0
        for group in range(len(groups)):
            for part in range(0, SAMPLE, LANES):
                transpose(past(memory_of(groups[group]), part), in_group, past(memory_of(line), part), starts[group])
        transform_(line, columns.along, True)
        for x in range(0, width - LANES + 1, LANES):
            transpose(past(memory_of(line), x * LANES), in_line, past(memory_of(out), x), in_out)
        for x in range(width // LANES * LANES, width):
            for lane in range(LANES):
                memory_of(out)[in_out[lane] + x] = line[x * LANES + lane]


@inlined
def _nearly_paraxial(wave: Pair, paraxial: Pair, sine_squared: f32, waves: f32) -> Pair:
    """As `pixels.travelled`, at a third of the cost, where the paraxial factor is within an eighth of a radian."""
    angle = -math.pi / 4 * waves * (sine_squared * sine_squared) * (1 + 0.5 * sine_squared)
    square = angle * angle
    rest = 1 - square * (0.5 - square * (1 / 24)), angle - angle * square * (1 / 6)
    return pixels.product(pixels.product(wave, paraxial), rest)


@kernel
def _filter_columns(first: int, last: int, groups: Floats, lit_rows: int, down: Transform, transfer: Transfer) -> None:
    """`transfer` is in the order of the groups."""
    for group in range(first // LANES, last // LANES):
        line, at = memory_of(groups[group]), group * LANES
        groups[group, lit_rows:] = 0
        transform_(groups[group], down, False)
        across, sines = load_complex(memory_of(transfer.across), at), load(memory_of(transfer.across_sines), at)
        limits = load(memory_of(transfer.limits), at)
        widest = -least_of(-limits)
        steepest = widest - least_of(-sines)
        gentle = steepest < 0.02 and abs(transfer.waves[0]) * steepest**2 < 0.16
        for y in range(len(down.order)):
            value = spread(0), spread(0)
            if transfer.down_sines[y] <= widest:
                value = load(line, y * SAMPLE), load(line, y * SAMPLE + LANES)
                factor = pixels.times(across, transfer.down[y])
                wave = value, factor, sines + transfer.down_sines[y], transfer.waves[0]
                value = _nearly_paraxial(*wave) if gentle else pixels.travelled(*wave)
                value = pixels.scaled(value, where_at_least(limits, transfer.down_sines[y], 1, 0))
            store(line, y * SAMPLE, value[0])
            store(line, y * SAMPLE + LANES, value[1])
        transform_(groups[group], down, True)


@lru_cache(maxsize=64)
def _in_groups(plan: PropagationPlan) -> tuple[Columns, Transfer]:
    down, down_sines, across, across_sines, limits, waves = plan.transfer()
    order = transform_of(plan.grid[1]).order
    columns = Columns.of(plan.grid, order[limits[order] >= 0])
    y, x = columns.down.order, columns.frequencies.ravel()
    return columns, Transfer(down[y], down_sines[y], across[x], across_sines[x], limits[x], waves)


def back_to_rows(groups: Floats, columns: Columns, out: Field) -> None:
    """Finish an inverse transform, and fill `out` from its corner."""
    over_lines(_to_rows, len(out), len(columns.along.order), groups, columns, out.view(np.float32))


def propagate_into(field: NDArray[Any], plan: PropagationPlan, out: Field) -> None:
    """Filter a real or complex field that lies in the corner of the plan's grid. `out` may be `field`."""
    (columns, transfer), (rows, length) = _in_groups(plan), plan.grid
    groups = columns.new_groups()
    over_lines(_from_rows, len(field), length, field.view(np.float32), field.itemsize // 4, columns, groups)
    over_lines(_filter_columns, columns.starts.size, rows, groups, len(field), columns.down, transfer)
    back_to_rows(groups, columns, out)

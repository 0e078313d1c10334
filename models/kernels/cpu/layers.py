"""Light through a stack of layers on the CPU.

Rows flow through many layers at once, a few at a time, and nothing is worked out where a layer will cover it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.filtering import (
    IMAGINARY,
    ROW,
    WIDTH,
    Tile,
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
    least_of,
    load,
    memory_of,
    past,
    spread,
    where_at_least,
)
from holoserve.models.kernels.cpu.rows import Field, copy, dense, new_field
from holoserve.models.kernels.pixels import Pair, Values, f32
from holoserve.optics.beam import Shape
from holoserve.optics.layers import MOST_REACH, Taps
from holoserve.optics.levels import Floats

Block = tuple[Pair, Pair, Pair, Pair]

MOST_ROWS = 208  # in the rings of all the gaps of one pass
BATCH = 8  # rows, whose filters down the columns share what they fetch
BLOCK = 4 * LANES  # columns that are worked out or passed over together
BLOCKS = WIDTH // BLOCK  # few enough to be the bits of one number


@inlined
def _block_at(row: Memory) -> Block:
    return value_at(row, 0), value_at(row, LANES), value_at(row, 2 * LANES), value_at(row, 3 * LANES)


@inlined
def _put_block(row: Memory, block: Block) -> None:
    put_value(row, 0, block[0])
    put_value(row, LANES, block[1])
    put_value(row, 2 * LANES, block[2])
    put_value(row, 3 * LANES, block[3])


@inlined
def _filter_block(ring: Memory, size: int, at: int, step: int, taps: Memory, reach: int) -> Block:
    """Around `at`, between values that are `step` apart in a ring of `size` singles, or in a line if that is 0."""
    before, after, (a, b, c, d), tap = at, at, _block_at(past(ring, at)), (taps[0], taps[1])
    a, b, c, d = pixels.product(a, tap), pixels.product(b, tap), pixels.product(c, tap), pixels.product(d, tap)
    for away in range(1, reach + 1):
        before += (size if before < step else 0) - step
        after += step - (0 if after + step < size else size)
        one, other, tap = past(ring, before), past(ring, after), (taps[2 * away], taps[2 * away + 1])
        a = pixels.plus_both(a, value_at(one, 0), value_at(other, 0), tap)
        b = pixels.plus_both(b, value_at(one, LANES), value_at(other, LANES), tap)
        c = pixels.plus_both(c, value_at(one, 2 * LANES), value_at(other, 2 * LANES), tap)
        d = pixels.plus_both(d, value_at(one, 3 * LANES), value_at(other, 3 * LANES), tap)
    return a, b, c, d


@inlined
def _occluded(behind: Pair, scene: Memory, x: int, layer: f32) -> Pair:
    amplitude, index = value_at(scene, x)
    return where_at_least(index, layer, amplitude, behind[0]), where_at_least(index, layer, 0, behind[1])


@inlined
def _cross_gap(
    ring: Floats, top: int, span: Values, taps: Field, layer: f32, scene: Values, work: Floats, out: Floats
) -> None:
    """For the batch of rows from `top`, and the blocks in `span`. A row of the scene holds amplitude and index."""
    (picture, farthest), lines, reach, seen = scene, past(memory_of(work), ROW), len(taps) - 1, 0
    for row in range(BATCH):
        own = past(memory_of(farthest), (top + row) % len(picture) * BLOCKS)
        for block in range(BLOCKS):
            seen |= int(own[block] < layer) << block
    seen &= (1 << span[1]) - (1 << span[0])
    needed = seen | seen << 1 | seen >> 1  # no filter reaches past the next block
    start, size = top % len(ring) * ROW, ring.size
    for block in range(BLOCKS):
        at = start + block * BLOCK
        for row in range(BATCH * (needed >> block & 1)):
            sums = _filter_block(memory_of(ring), size, at, ROW, memory_of(taps), reach)
            _put_block(past(lines, row * ROW + block * BLOCK), sums)
            at += ROW - (0 if at + ROW < size else size)
    for row in range(BATCH):
        own, results = row_of(picture, top + row), row_of(out, top + row)
        for block in range(span[0], span[1]):
            x = block * BLOCK
            if seen >> block & 1:
                a, b, c, d = _filter_block(lines, 0, row * ROW + x, 1, memory_of(taps), reach)
                a, b = _occluded(a, own, x, layer), _occluded(b, own, x + LANES, layer)
                c, d = _occluded(c, own, x + 2 * LANES, layer), _occluded(d, own, x + 3 * LANES, layer)
                _put_block(past(results, x), (a, b, c, d))
            else:
                for at in range(x, x + BLOCK, LANES):
                    put_value(results, at, (load(own, at), spread(0)))


@kernel
def _load_row(given: Values, grid: Shape, y: int, tile: Tile, light: Floats, picture: Floats, farthest: Floats) -> None:
    """The tile's halo wraps round the grid. Beyond the picture, no layer covers anything."""
    (behind, amplitude, index, layer), x = given, 0
    while x < tile.size[1]:
        start = (tile.left + x) % grid[1]
        count = min(tile.size[1] - x, grid[1] - start)
        inside = min(count, max(0, amplitude.shape[1] - start)) if y < len(amplitude) else 0
        amplitudes, indices = picture[x : x + count], picture[IMAGINARY + x : IMAGINARY + x + count]
        indices[inside:] = -1
        if inside:
            own, numbers = amplitude[y, start:], index[y, start:]
            copy(own[:inside], amplitudes)
            copy(numbers[:inside], indices)
        real, imaginary = light[x : x + count], light[IMAGINARY + x : IMAGINARY + x + count]
        if behind.size:
            values = behind[y, start:].view(np.float32)
            for at in range(count):
                real[at], imaginary[at] = values[2 * at], values[2 * at + 1]
        else:
            real[:], imaginary[:] = 0, 0
        x += count
    for x in range(0, tile.size[1], LANES):
        put_value(memory_of(light), x, _occluded(value_at(memory_of(light), x), memory_of(picture), x, layer))
    numbers = past(memory_of(picture), IMAGINARY)
    for block in range(BLOCKS):
        x = block * BLOCK
        least = min(load(numbers, x), load(numbers, x + LANES))
        farthest[block] = least_of(min(least, min(load(numbers, x + 2 * LANES), load(numbers, x + 3 * LANES))))


@kernel
def _pass_tile(tile: Tile, given: Values, taps: Field, rings_of: Values, out: Field) -> None:
    """`rings_of` are each gap's reach, their sum, and the row at which each ring ends. The last holds the result."""
    reaches, halo, ends = rings_of
    rings = new_rows(ends[-1])
    picture, farthest = new_rows(halo + BATCH), np.zeros((halo + BATCH, BLOCKS), np.float32)
    work = new_rows(BATCH + 2)
    for loading in range(0, tile.size[0], BATCH):
        for y in range(loading, loading + BATCH):
            own = y % len(picture)
            _load_row(
                given, out.shape, (tile.top + y) % len(out), tile, rings[y % ends[0]], picture[own], farthest[own]
            )
        reached = 0
        for gap, reach in enumerate(reaches):
            reached += reach
            if loading - reached + BATCH > reached:
                span = reached // BLOCK, -(-(tile.size[1] - reached) // BLOCK)
                ring, following = rings[ends[gap] - 2 * reach - BATCH : ends[gap]], rings[ends[gap] : ends[gap + 1]]
                layer, scene = f32(given[3] + gap + 1), (picture, farthest)
                _cross_gap(ring, loading - reached, span, taps[gap, : reach + 1], layer, scene, work, following)
        for y in range(max(loading - halo, tile.rows[0]), min(loading - halo + BATCH, tile.rows[1])):
            done = rings[ends[-1] - BATCH + y % BATCH, tile.columns[0] :]
            row = out[tile.top + y, tile.left + tile.columns[0] : tile.left + tile.columns[1]].view(np.float32)
            imaginary = done[IMAGINARY:]
            for x in range(len(row) // 2):
                row[2 * x], row[2 * x + 1] = done[x], imaginary[x]


def through_layers(
    behind: Tensor | Shape, amplitude: Tensor, index: Tensor, layer: int, gaps: Sequence[Taps]
) -> Tensor:
    reaches, taps = (
        np.array([len(one) - 1 for one in gaps], np.int64),
        np.zeros((len(gaps), MOST_REACH + 1), np.complex64),
    )
    for row, own in zip(taps, gaps, strict=True):
        row[: len(own)] = own
    field, grid = (dense(behind), behind.shape) if isinstance(behind, Tensor) else (taps[:0], behind)
    while True:
        count, out = int(np.count_nonzero((2 * reaches + BATCH).cumsum() <= MOST_ROWS)), new_field(grid).numpy()
        rings_of = reaches[:count], int(reaches[:count].sum()), np.cumsum(2 * np.append(reaches[:count], 0) + BATCH)
        given = field, dense(amplitude), dense(index), f32(layer)
        over_tiles(_pass_tile, grid, rings_of[1], given, taps, rings_of, out, periodic=True)
        if count == len(reaches):
            return torch.from_numpy(out)
        field, taps, reaches, layer = out, taps[count:], reaches[count:], layer + count
        del given  # so that the next pass can have the memory that this one read

"""Light through a stack of layers on the CPU.

Rows flow through many layers at once, a few at a time, and nothing is worked out where a layer will cover it.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.filtering import (
    IMAGINARY,
    ROW,
    WIDTH,
    Tile,
    copy,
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
    shifted,
    spread,
    where_at_least,
)
from holoserve.models.kernels.cpu.rows import Field, dense, new_field
from holoserve.models.kernels.pixels import Pair, Values, f32
from holoserve.optics.beam import Shape
from holoserve.optics.layers import MOST_REACH, Taps
from holoserve.optics.levels import Floats

Block = tuple[Pair, Pair, Pair, Pair]

MOST_HALO = 72  # pixels that the gaps of one pass reach together
BATCH = 4  # rows, whose filters down the columns share what they fetch
BLOCK = 4 * LANES  # columns that are worked out or passed over together
BLOCKS = WIDTH // BLOCK  # few enough to be the bits of one number


@inlined
def _centre_tap(block: Block, taps: Memory) -> Block:
    (a, b, c, d), tap = block, (taps[0], taps[1])
    return pixels.product(a, tap), pixels.product(b, tap), pixels.product(c, tap), pixels.product(d, tap)


@inlined
def _next_tap(sums: Block, before: Block, after: Block, taps: Memory, away: int) -> Block:
    tap = taps[2 * away], taps[2 * away + 1]
    a, b = pixels.plus_both(sums[0], before[0], after[0], tap), pixels.plus_both(sums[1], before[1], after[1], tap)
    return (
        a,
        b,
        pixels.plus_both(sums[2], before[2], after[2], tap),
        pixels.plus_both(sums[3], before[3], after[3], tap),
    )


@inlined
def _down(ring: Memory, size: int, rows: Values, taps: Memory, reach: int) -> Block:
    """Filter down the columns, for a batch of rows that start at these places in a ring of `size` singles."""
    above = below = value_at(ring, rows[0]), value_at(ring, rows[1]), value_at(ring, rows[2]), value_at(ring, rows[3])
    sums, first, last = _centre_tap(above, taps), rows[0], rows[3]
    for away in range(1, reach + 1):
        first += (size if first < ROW else 0) - ROW
        last += ROW - (0 if last + ROW < size else size)
        above = value_at(ring, first), above[0], above[1], above[2]
        below = below[1], below[2], below[3], value_at(ring, last)
        sums = _next_tap(sums, above, below, taps, away)
    return sums


@inlined
def _one_left(value: Pair, before: Pair) -> Pair:
    return shifted(before[0], value[0], -1), shifted(before[1], value[1], -1)


@inlined
def _one_right(value: Pair, after: Pair) -> Pair:
    return shifted(value[0], after[0], 1), shifted(value[1], after[1], 1)


@inlined
def _along(row: Memory, taps: Memory, reach: int) -> Block:
    """Filter the block at the start of a row."""
    left = right = value_at(row, 0), value_at(row, LANES), value_at(row, 2 * LANES), value_at(row, 3 * LANES)
    sums = _centre_tap(left, taps)
    for away in range(1, reach + 1):
        a, b, c, d = left
        left = value_at(row, -away), _one_left(b, a), _one_left(c, b), _one_left(d, c)
        a, b, c, d = right
        right = _one_right(a, b), _one_right(b, c), _one_right(c, d), value_at(row, 3 * LANES + away)
        sums = _next_tap(sums, left, right, taps, away)
    return sums


@inlined
def _put_block(row: Memory, step: int, block: Block) -> None:
    put_value(row, 0, block[0])
    put_value(row, step, block[1])
    put_value(row, 2 * step, block[2])
    put_value(row, 3 * step, block[3])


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
            seen |= np.int64(own[block] < layer) << block
    seen &= (1 << span[1]) - (1 << span[0])
    needed = seen | seen << 1 | seen >> 1  # no filter reaches past the next block
    count = len(ring)
    rows = top % count * ROW, (top + 1) % count * ROW, (top + 2) % count * ROW, (top + 3) % count * ROW
    for block in range(BLOCKS):
        for x in range(block * BLOCK, (block + (needed >> block & 1)) * BLOCK, LANES):
            _put_block(past(lines, x), ROW, _down(past(memory_of(ring), x), ring.size, rows, memory_of(taps), reach))
    for row in range(BATCH):
        own, results = row_of(picture, top + row), row_of(out, top + row)
        for block in range(span[0], span[1]):
            x = block * BLOCK
            if seen >> block & 1:
                a, b, c, d = _along(past(lines, row * ROW + x), memory_of(taps), reach)
                a, b = _occluded(a, own, x, layer), _occluded(b, own, x + LANES, layer)
                c, d = _occluded(c, own, x + 2 * LANES, layer), _occluded(d, own, x + 3 * LANES, layer)
                _put_block(past(results, x), LANES, (a, b, c, d))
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
def _pass_tile(tile: Tile, given: Values, taps: Field, reaches: Values, out: Field) -> None:
    halo, sizes = reaches.sum(), 2 * np.append(reaches, 0) + BATCH
    rings, ends = new_rows(sizes.sum()), np.cumsum(sizes)
    picture, farthest = new_rows(halo + BATCH), np.zeros((halo + BATCH, BLOCKS), np.float32)
    work = new_rows(BATCH + 2)
    for loading in range(0, tile.size[0], BATCH):
        for y in range(loading, loading + BATCH):
            own = y % len(picture)
            _load_row(
                given, out.shape, (tile.top + y) % len(out), tile, rings[y % sizes[0]], picture[own], farthest[own]
            )
        reached = 0
        for gap, reach in enumerate(reaches):
            reached += reach
            if loading - reached + BATCH > reached:
                span = reached // BLOCK, -(-(tile.size[1] - reached) // BLOCK)
                ring, following = rings[ends[gap] - sizes[gap] : ends[gap]], rings[ends[gap] : ends[gap + 1]]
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
    count = int(np.count_nonzero(reaches.cumsum() <= MOST_HALO))
    given, out = (field, dense(amplitude), dense(index), f32(layer)), new_field(grid)
    over_tiles(_pass_tile, grid, int(reaches[:count].sum()), given, taps, reaches[:count], out.numpy(), periodic=True)
    return through_layers(out, amplitude, index, layer + count, gaps[count:]) if count < len(gaps) else out

"""Symmetric 9 x 9 filters of complex rows, which both networks use.

A row holds Re and then Im, each followed by zeros. A ring is the last few rows of a tile, by their number.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.lanes import (
    LANES,
    Lanes,
    Memory,
    inlined,
    load,
    load_like,
    memory_of,
    past,
    scratch,
    shifted,
    store,
)
from holoserve.models.kernels.cpu.parallel import WORKERS, run_jobs
from holoserve.models.kernels.pixels import Pair, Values
from holoserve.models.networks.network import RADIUS
from holoserve.optics.beam import Shape
from holoserve.optics.levels import Floats

WIDTH = 1152  # of a tile with its halo, at most. Wider ones would leave the cache, and narrower ones be more halo
IMAGINARY = WIDTH + 16
ROW = 2 * IMAGINARY
WINDOW = 2 * RADIUS + 1


class Tile(NamedTuple):
    """Part of the panel with a halo round it, to be worked on as if it were a panel."""

    top: int
    left: int
    size: Shape
    rows: tuple[int, int]  # within it, the range that is clear of the halo
    columns: tuple[int, int]


def _cuts(length: int, count: int, halo: int, periodic: bool) -> Iterator[tuple[int, int, tuple[int, int]]]:
    for first, last in itertools.pairwise(length * index // count for index in range(count + 1)):
        start, end = (first - halo, last + halo) if periodic else (max(0, first - halo), min(length, last + halo))
        yield start, end - start, (first - start, last - start)


def over_tiles(
    tile_kernel: Callable[..., None], shape: tuple[int, ...], halo: int, *arguments: object, periodic: bool = False
) -> None:
    """Call tile_kernel(tile, *arguments) on tiles that cover an (H, W) shape, in equal shares for the cores.

    If it is `periodic`, halos reach past its edges.
    """
    across = math.ceil(shape[1] / (WIDTH - 2 * halo))
    down = max(1, min(WORKERS // math.gcd(across, WORKERS), shape[0] // (4 * halo + 32)))
    tiles = [
        Tile(top, left, (height, width), rows, columns)
        for top, height, rows in _cuts(shape[0], down, halo, periodic)
        for left, width, columns in _cuts(shape[1], across, halo, periodic)
    ]
    run_jobs(lambda index: tile_kernel(tiles[index], *arguments), len(tiles))


@kernel
def new_rows(count: int) -> Floats:
    return scratch(count * ROW).reshape(count, ROW)


@inlined
def row_of(ring: Floats, y: int) -> Memory:
    return past(memory_of(ring), y % len(ring) * ring.shape[1])


@inlined
def value_at(row: Memory, x: int) -> Pair:
    return load(row, x), load(row, IMAGINARY + x)


@inlined
def put_value(row: Memory, x: int, value: Pair) -> None:
    store(row, x, value[0])
    store(row, IMAGINARY + x, value[1])


@inlined
def darken(row: Memory, first: int, last: int) -> None:
    for x in range(first, last):
        row[x] = row[IMAGINARY + x] = 0


@inlined
def filter_row(ring: Floats, y: int, span: tuple[int, int], taps: Values, zero: Lanes, sums: Memory) -> None:
    """Filter around row `y` of a ring: down the columns, and then along the row, all in registers.

    `span` is of places in the row, after which there are zeros. They hold lanes or pairs, as `zero` does.
    """
    up4, up3, up2, up1 = row_of(ring, y - 4), row_of(ring, y - 3), row_of(ring, y - 2), row_of(ring, y - 1)
    down1, down2, down3, down4 = row_of(ring, y + 1), row_of(ring, y + 2), row_of(ring, y + 3), row_of(ring, y + 4)
    here, total, one, two, three, four = row_of(ring, y), zero, zero, zero, zero, zero
    for x in range(span[0], span[1] + LANES, LANES):
        above = load_like(zero, up4, x), load_like(zero, up3, x), load_like(zero, up2, x), load_like(zero, up1, x)
        level = load_like(zero, here, x), load_like(zero, down1, x)
        below = load_like(zero, down2, x), load_like(zero, down3, x), load_like(zero, down4, x)
        own = pixels.line_sums(above + level + below, taps)
        right = (shifted(one, own[1], 1) + shifted(two, own[2], 2)) + shifted(three, own[3], 3)
        if x > span[0]:
            store(sums, x - LANES, right + (total + shifted(four, own[4], 4)))
        left = (shifted(one, own[1], -1) + shifted(two, own[2], -2)) + shifted(three, own[3], -3)
        total = left + (own[0] + shifted(four, own[4], -4))
        one, two, three, four = own[1:]

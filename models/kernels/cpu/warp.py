"""Bicubic resampling of a field on the CPU."""

import numpy as np

from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.lanes import LANES, inlined, load, memory_of, past, scratch, store
from holoserve.models.kernels.cpu.rows import Field
from holoserve.models.kernels.pixels import f32
from holoserve.optics.levels import Floats

SHARPNESS = f32(-0.75)  # of the cubic, as torch has it


@inlined
def _weights(part: f32) -> tuple[f32, f32, f32, f32]:
    """Of the four samples around a place that is this far from the second to the third."""
    rest = f32(1) - part
    first, last = SHARPNESS * part * rest * rest, SHARPNESS * rest * part * part
    third = part * part * (f32(3) - f32(2) * part) - first
    return first, f32(1) - first - third - last, third, last


@kernel
def warp_rows(first: int, last: int, field: Field, slopes: Floats, px_a_radian: f32, out: Field) -> None:
    rows, columns = field.shape
    corners, weights = np.empty((2, columns), np.int32), np.empty((2, 4, columns), np.float32)
    sums, edge = scratch(columns * LANES), scratch(4 * LANES)
    for y in range(first, last):
        for axis in range(2):
            row, own, (a, b, c, d) = slopes[y].ravel(), corners[axis], weights[axis]
            for x in range(columns):
                shift = min(max(row[2 * x + axis] * px_a_radian, f32(-1e6)), f32(1e6))
                whole = np.floor(shift)
                own[x] = np.int32(whole) + (y if axis else x) - 1
                a[x], b[x], c[x], d[x] = _weights(shift - whole)
        (lefts, tops), (a, b, c, d) = corners, weights[1]
        for x in range(columns):
            left, top = lefts[x], tops[x]
            square, step = past(memory_of(field), 2 * (top * columns + left)), 2 * columns
            if not (0 <= left <= columns - LANES // 2 and 0 <= top <= rows - 4):
                square, step = memory_of(edge), LANES  # the edge stands in for what is beyond
                for at in range(16):
                    value = field[min(max(top + at // 4, 0), rows - 1), min(max(left + at % 4, 0), columns - 1)]
                    place = at // 4 * step + at % 4 * 2
                    square[place], square[place + 1] = value.real, value.imag
            upper = a[x] * load(square, 0) + b[x] * load(square, step)
            store(memory_of(sums), x * LANES, upper + c[x] * load(square, 2 * step) + d[x] * load(square, 3 * step))
        parts, (a, b, c, d) = out[y].view(np.float32), weights[0]
        for x in range(columns):
            for part in range(2):
                line = past(memory_of(sums), x * LANES + part)
                parts[2 * x + part] = a[x] * line[0] + b[x] * line[2] + c[x] * line[4] + d[x] * line[6]

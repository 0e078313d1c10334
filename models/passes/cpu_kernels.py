"""The simple passes as numba kernels. Each works on a band of rows, a row at a time, in loops that vectorise."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.models.passes import pixels
from holoserve.models.passes.cpu_rows import Calibration, Field, pair_at, store_row
from holoserve.models.passes.parallel import kernel
from holoserve.models.passes.pixels import f32
from holoserve.optics.levels import Floats, Levels
from holoserve.optics.pictures import LUMINANCE

STRIP = 640  # pixels of a row, whose steps stay in the nearest cache. It must be even


@kernel
def peak_rows(first: int, last: int, field: Field, peaks: NDArray[np.uint32]) -> None:
    for channel in range(len(field)):
        for y in range(first, last):
            row, peak = field[channel, y].view(np.float32), np.uint32(0)
            for x in range(field.shape[2]):
                # As unsigned integers, floats keep their order, NaN is the largest, and the maximum vectorises.
                peak = max(peak, np.float32(pixels.power(pair_at(row, x))).view(np.uint32))
            peaks[channel, y] = peak


@kernel
def magnitude_rows(first: int, last: int, bits: NDArray[Any], largest: NDArray[Any]) -> None:
    """The same for the bits of real values, less their sign."""
    unsigned = bits.dtype.type
    magnitude = unsigned(np.iinfo(bits.dtype).max >> 1)
    for y in range(first, last):
        row, peak = bits[y], unsigned(0)
        for x in range(len(row)):
            peak = max(peak, unsigned(row[x] & magnitude))
        largest[y] = peak


@kernel
def radian_rows(first: int, last: int, radians: NDArray[Any], calibration: Calibration, levels: Levels) -> None:
    steps = np.empty(levels.shape[1], np.int32)
    for y in range(first, last):
        row = radians[y]
        for x in range(len(steps)):
            steps[x] = pixels.radian_steps(row[x])
        store_row(steps, calibration, y, 0, levels)


@kernel
def light_rows(first: int, last: int, light: Field, carrier: Field, calibration: Calibration, levels: Levels) -> None:
    steps = np.empty(levels.shape[1], np.int32)
    for y in range(first, last):
        row, extra = np.ascontiguousarray(light[y]).view(np.float32), carrier[y % 2].view(np.float32)
        for x in range(len(steps)):
            steps[x] = pixels.phase_steps((row[2 * x] + extra[2 * x], row[2 * x + 1] + extra[2 * x + 1]))
        store_row(steps, calibration, y, 0, levels)


@kernel
def double_phase_rows(
    first: int, last: int, field: Field, gain: np.complex64, calibration: Calibration, levels: Levels
) -> None:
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
            store_row(steps[:count], calibration, y, left, levels)


@kernel
def emphasised_rows(
    first: int, last: int, slices: NDArray[np.int16], emphasis: pixels.Values, table: Levels, levels: Levels
) -> None:
    (down, across, margin), (rows, columns) = emphasis, slices.shape
    line, places, end = np.empty(columns + 4, np.float32), np.empty(columns, np.uint32), np.float32(len(table) - 1)
    for y in range(first, last):
        far_above, above, row = slices[max(y - 2, 0)], slices[max(y - 1, 0)], slices[y]
        below, far_below, out = slices[min(y + 1, rows - 1)], slices[min(y + 2, rows - 1)], levels[y]
        for x in range(columns):
            line[x + 2] = pixels.five_taps((far_above[x], above[x], row[x], below[x], far_below[x]), down)
        line[:2], line[-2:] = line[2], line[-3]
        for x in range(columns):
            emphasised = pixels.five_taps((line[x], line[x + 1], line[x + 2], line[x + 3], line[x + 4]), across)
            places[x] = pixels.stroke_slice(emphasised, margin, end)
        for x in range(columns):
            out[x] = table[places[x]]


@kernel
def linear_rows(first: int, last: int, codes: NDArray[Any], table: Floats, light: Floats) -> None:
    channels = codes.shape[2]
    for y in range(first, last):
        row = codes[y]
        if channels >= 3 > len(light):
            red, green, blue = LUMINANCE
            for x in range(len(row)):
                light[0, y, x] = (
                    f32(red) * table[row[x, 0]] + f32(green) * table[row[x, 1]] + f32(blue) * table[row[x, 2]]
                )
        else:
            for colour in range(len(light)):
                for x in range(len(row)):
                    light[colour, y, x] = table[row[x, colour]]
        for colour in range(len(light) if channels == 4 else 0):
            for x in range(len(row)):
                light[colour, y, x] *= f32(row[x, 3]) / f32(len(table) - 1)


@kernel
def covered_rows(first: int, last: int, field: Field, amplitude: Floats, index: Floats, layer: f32) -> None:
    for y in range(first, last):
        row, own, layers = field[y].view(np.float32), amplitude[y], index[y]
        for x in range(len(own)):
            covered = layers[x] >= layer
            row[2 * x], row[2 * x + 1] = own[x] if covered else row[2 * x], f32(0) if covered else row[2 * x + 1]

"""ORAP's holograms and clients' phases on the CPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.fft import SAMPLE, Transform, radices_of, transform_
from holoserve.models.kernels.cpu.fourier import Columns, back_to_rows
from holoserve.models.kernels.cpu.lanes import LANES, load, load_complex, memory_of, spread, store
from holoserve.models.kernels.cpu.parallel import over_lines, over_rows
from holoserve.models.kernels.cpu.rows import (
    Destination,
    Field,
    as_destination,
    copy,
    dense,
    new_field,
    pair_at,
    store_row,
)
from holoserve.models.kernels.definitions import FarField, Masker
from holoserve.models.kernels.pixels import Values
from holoserve.models.spare_light import SpareCarrier
from holoserve.optics.far_field import Support
from holoserve.optics.levels import Floats, Levels, Output


@kernel
def _radian_rows(first: int, last: int, radians: NDArray[Any], out: Destination) -> None:
    steps = np.empty(out[0].shape[1], np.int32)
    for y in range(first, last):
        row = radians[y]
        for x in range(len(steps)):
            steps[x] = pixels.radian_steps(row[x])
        store_row(steps, y, 0, out)


@kernel
def _copy_row(source: Levels, backwards: bool, target: Levels) -> None:
    if backwards:
        for x in range(len(source)):
            target[x] = source[np.uint64(len(source) - 1 - x)]
    else:
        copy(source, target)


@kernel
def _flip_rows(first: int, last: int, levels: Levels, down: bool, across: bool) -> None:
    """Each of these rows trades places with its mirror image, if `down`."""
    spare = np.empty(levels.shape[2], levels.dtype)
    for plane in levels:
        for y in range(first, last):
            mirror = plane[len(plane) - 1 - y if down else y]
            copy(plane[y], spare)
            if down:
                _copy_row(mirror, across, plane[y])
            _copy_row(spare, across, mirror)


@kernel
def _light_rows(first: int, last: int, light: Field, down: Field, across: Field, out: Destination) -> None:
    steps, real, imaginary = np.empty(len(across), np.int32), across.real.copy(), across.imag.copy()
    for y in range(first, last):
        row, factor = np.ascontiguousarray(light[y]).view(np.float32), down[y]
        if factor == 0:  # the brightest colour has no light to spare
            for x in range(len(steps)):
                steps[x] = pixels.phase_steps(pair_at(row, x))
        else:
            for x in range(len(steps)):
                carrier = pixels.times((real[x], imaginary[x]), factor)
                steps[x] = pixels.phase_steps(pixels.plus(pair_at(row, x), carrier, np.float32(1)))
        store_row(steps, y, 0, out)


@kernel
def _masked_columns(first: int, last: int, inputs: Values, places: Values, down: Transform, groups: Floats) -> None:
    """`places` are where each of the support's rows goes in a group, and the column that each group starts from."""
    (far, parts, mask, gain), (to_rows, from_columns) = inputs, places
    values, turns = memory_of(far), memory_of(mask)
    for group in range(first // LANES, last // LANES):
        lines = memory_of(groups[group])
        groups[group] = 0
        for y in range(len(mask)):
            at = y * mask.shape[1] + from_columns[group]
            value = load_complex(values, at) if parts == 2 else (load(values, at), spread(0))
            value = pixels.product(pixels.scaled(value, gain), load_complex(turns, at))
            store(lines, to_rows[y] * SAMPLE, value[0])
            store(lines, to_rows[y] * SAMPLE + LANES, value[1])
        transform_(groups[group], down, True)


class CpuFarField(FarField):
    def masker(self, support: Support) -> Masker:
        (rows, length), (height, width) = support.panel, support.shape
        if width < LANES or not all(map(radices_of, support.panel)):
            return super().masker(support)
        starts = np.arange(0, width, LANES).clip(max=width - LANES)  # the last group may overlap the one before
        columns = Columns.of(support.panel, (support.left + starts[:, None] + np.arange(LANES)).ravel() % length)
        places = np.argsort(columns.down.order)[(support.top + np.arange(height)) % rows], starts

        def masked_field(far: Tensor, mask: Tensor, gain: Tensor) -> Tensor:
            groups, field = columns.new_groups(), new_field(support.panel)
            scale = np.float32(gain.item() / math.sqrt(height * width))
            inputs = dense(far).view(np.float32), 1 + far.is_complex(), dense(mask), scale
            over_lines(_masked_columns, columns.starts.size, rows, inputs, places, columns.down, groups)
            back_to_rows(groups, columns, field.numpy())
            return field

        return masked_field

    def store_light(self, light: Tensor, carrier: SpareCarrier, out: Output) -> None:
        arguments = light.numpy(), carrier.down.numpy(), carrier.across.numpy(), as_destination(out)
        over_rows(_light_rows, out.levels.shape, *arguments)

    def store_radians(self, radians: Tensor, out: Output) -> None:
        arguments = radians.numpy(), as_destination(out)
        over_rows(_radian_rows, out.levels.shape, *arguments, cheap=True)

    def flip_(self, levels: Tensor, axes: tuple[int, ...]) -> None:
        planes, down = levels.view(-1, *levels.shape[-2:]).numpy(), -2 in axes
        _flip_rows(0, (planes.shape[1] + down) // (1 + down), planes, down, -1 in axes)

"""ORAP's holograms and clients' phases on the CPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.fft import Transform, radices_of, transform_
from holoserve.models.kernels.cpu.fourier import Columns, back_to_rows
from holoserve.models.kernels.cpu.lanes import LANES
from holoserve.models.kernels.cpu.parallel import over_lines, over_rows
from holoserve.models.kernels.cpu.rows import Destination, Field, as_destination, dense, new_field, pair_at, store_row
from holoserve.models.kernels.definitions import FarField, Masker
from holoserve.models.kernels.pixels import Values
from holoserve.models.spare_light import Carrier
from holoserve.optics.far_field import Support
from holoserve.optics.levels import Floats, Output


@kernel
def _radian_rows(first: int, last: int, radians: NDArray[Any], out: Destination) -> None:
    steps = np.empty(out[0].shape[1], np.int32)
    for y in range(first, last):
        row = radians[y]
        for x in range(len(steps)):
            steps[x] = pixels.radian_steps(row[x])
        store_row(steps, y, 0, out)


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
    """`places` are where each of the support's rows goes in a group, and which of its columns each lane takes."""
    (far, mask, gain), (to_rows, from_columns) = inputs, places
    for group in range(first // LANES, last // LANES):
        lines, own = groups[group], from_columns[group]
        lines[:] = 0
        for y in range(len(far)):
            values, turns, line = far[y], mask[y], lines[to_rows[y]]
            for lane in range(LANES):
                value = turns[own[lane]] * (values[own[lane]] * gain)
                line[lane], line[LANES + lane] = value.real, value.imag
        transform_(lines, down, True)


class CpuFarField(FarField):
    def masker(self, support: Support) -> Masker:
        if not all(map(radices_of, support.panel)):
            return super().masker(support)
        (rows, length), (height, width) = support.panel, support.shape
        columns = Columns.of(support.panel, (np.arange(length) - support.left) % length < width)
        to_rows = np.argsort(columns.down.order)[(support.top + np.arange(height)) % rows]
        places = to_rows.astype(np.uint32), ((columns.frequencies - support.left) % length).astype(np.uint32)

        def masked_field(far: Tensor, mask: Tensor, gain: Tensor) -> Tensor:
            groups, field = columns.new_groups(), new_field(support.panel)
            inputs = dense(far), dense(mask), np.float32(gain.item() / math.sqrt(height * width))
            over_lines(lambda *band: _masked_columns(*band, inputs, places, columns.down, groups), places[1].size, rows)
            back_to_rows(groups, columns, field.numpy())
            return field

        return masked_field

    def store_light(self, light: Tensor, carrier: Carrier, out: Output) -> None:
        arguments = light.numpy(), carrier.down.numpy(), carrier.across.numpy(), as_destination(out)
        over_rows(_light_rows, out.levels.shape, *arguments)

    def store_radians(self, radians: Tensor, out: Output) -> None:
        arguments = radians.numpy(), as_destination(out)
        over_rows(_radian_rows, out.levels.shape, *arguments, cheap=True)

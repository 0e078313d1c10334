"""The passes as numba kernels on all cores. Each works a row at a time, in loops that vectorise."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.networks.onnx_model import OnnxModel
from holoserve.models.passes import pixels
from holoserve.models.passes.cpu_network import encode_with_filters
from holoserve.models.passes.cpu_onnx import encode_with_onnx
from holoserve.models.passes.cpu_rows import Calibration, Field, as_calibration, store_row
from holoserve.models.passes.definitions import ChannelEncoder, Passes
from holoserve.models.passes.parallel import kernel, over_rows
from holoserve.optics.beam import Shape
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.fourier import fresh_field
from holoserve.optics.levels import Floats, Levels, Quantiser


@kernel
def _row_peaks(first: int, last: int, field: Field, peaks: NDArray[np.uint32]) -> None:
    for channel in range(len(field)):
        for y in range(first, last):
            row, peak = field[channel, y].view(np.float32), np.uint32(0)
            for x in range(field.shape[2]):
                # As unsigned integers, floats keep their order, NaN is the largest, and the maximum vectorises.
                peak = max(peak, np.float32(pixels.power((row[2 * x], row[2 * x + 1]))).view(np.uint32))
            peaks[channel, y] = peak


@kernel
def _radian_rows(first: int, last: int, radians: NDArray[Any], calibration: Calibration, levels: Levels) -> None:
    steps = np.empty(levels.shape[1], np.int32)
    for y in range(first, last):
        row = radians[y]
        for x in range(len(steps)):
            steps[x] = pixels.radian_steps(row[x])
        store_row(steps, calibration, y, 0, levels)


@kernel
def _light_rows(first: int, last: int, light: Field, carrier: Field, calibration: Calibration, levels: Levels) -> None:
    steps = np.empty(levels.shape[1], np.int32)
    for y in range(first, last):
        row, extra = np.ascontiguousarray(light[y]).view(np.float32), carrier[y % 2].view(np.float32)
        for x in range(len(steps)):
            steps[x] = pixels.phase_steps((row[2 * x] + extra[2 * x], row[2 * x + 1] + extra[2 * x + 1]))
        store_row(steps, calibration, y, 0, levels)


@kernel
def _double_phase_rows(
    first: int, last: int, field: Field, gain: np.complex64, calibration: Calibration, levels: Levels
) -> None:
    steps = np.empty(field.shape[1], np.int32)
    real, imaginary = np.empty(len(steps), np.float32), np.empty(len(steps), np.float32)
    signs = np.ones(len(steps) + 1, np.float32)
    signs[1::2] = -1
    for y in range(first, last):
        row, sign = field[y].view(np.float32), signs[y % 2 :]
        # As one loop, its chain of roots and divisions is too long for the CPU to overlap with the next pixels'.
        for x in range(len(steps)):
            real[x], imaginary[x] = pixels.times((row[2 * x], row[2 * x + 1]), gain)
        for x in range(len(steps)):
            real[x], imaginary[x] = pixels.double_phase((real[x], imaginary[x]), sign[x])
        for x in range(len(steps)):
            steps[x] = pixels.phase_steps((real[x], imaginary[x]))
        store_row(steps, calibration, y, 0, levels)


@kernel
def _emphasised_rows(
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
def _advanced_rows(
    first: int, last: int, spectrum: Field, turns: NDArray[np.float64], reach_px: Floats, distance_px: float
) -> None:
    (rows, columns), own_columns, way_px = spectrum.shape, turns.shape[1], np.float32(abs(distance_px))
    transfer = np.empty(columns, np.complex64)
    parts = transfer.view(np.float32)
    for y in range(first, last):
        row_turns, row_reach = turns[y], reach_px[y]
        for x in range(own_columns):
            passes = np.float32(row_reach[x] >= way_px)
            parts[2 * x], parts[2 * x + 1] = pixels.scaled(pixels.phasor(row_turns[x] * distance_px), passes)
        for x in range(own_columns, columns):
            transfer[x] = transfer[columns - x]
        for mirrored in range(2 if 0 < y < rows - y else 1):
            row = spectrum[rows - y if mirrored else y].view(np.float32)
            for x in range(columns):
                row[2 * x], row[2 * x + 1] = pixels.times((row[2 * x], row[2 * x + 1]), transfer[x])


class CpuPasses(Passes):
    runtime = "numba"

    def workspace(self, shape: tuple[int, ...]) -> Tensor:
        return fresh_field(shape, self.device)

    def advance_(self, spectrum: Tensor, turns: Tensor, reach_px: Tensor, distance_px: float) -> None:
        over_rows(_advanced_rows, turns.shape, spectrum.numpy(), turns.numpy(), reach_px.numpy(), distance_px)

    def row_peaks(self, field: Tensor) -> Tensor:
        peaks = np.empty(field.shape[:2], np.uint32)
        over_rows(_row_peaks, field.shape, field.numpy(), peaks)
        return torch.from_numpy(peaks.view(np.float32)).sqrt_()

    def store_radians(self, radians: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        over_rows(_radian_rows, levels.shape, radians.numpy(), as_calibration(quantiser), levels.numpy())

    def store_light(self, light: Tensor, carrier: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        over_rows(_light_rows, levels.shape, light.numpy(), carrier.numpy(), as_calibration(quantiser), levels.numpy())

    def store_emphasised(self, slices: Tensor, crosstalk: Crosstalk, table: Tensor, levels: Tensor) -> None:
        arguments = slices.numpy(), pixels.emphasis_arguments(crosstalk), table.numpy(), levels.numpy()
        over_rows(_emphasised_rows, levels.shape, *arguments)

    def double_phase(self, field: Tensor, gain: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        arguments = field.numpy(), np.complex64(gain.item()), as_calibration(quantiser), levels.numpy()
        over_rows(_double_phase_rows, levels.shape, *arguments)

    def network(self, model: OnnxModel, panel: Shape) -> tuple[ChannelEncoder, str]:
        if model.facts.filters:
            return partial(encode_with_filters, model.facts.filters), self.runtime
        return partial(encode_with_onnx, model), f"onnxruntime {model.provider}"

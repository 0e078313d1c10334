"""The last pass over each pixel: phase to a grey level, with the calibration fused in.

Phase is in steps of 1 / 65536 turn here, so that wrapping is a bit mask.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from holoserve.optics.parallel import kernel, over_rows

TURN = 65536
MID_STROKE = TURN // 2  # where encoders put a field's mean phase
TABLE_SIZE = 4096
IDEAL_RESPONSE = np.linspace(0, math.tau, 256, endpoint=False, dtype=np.float64)

Levels = NDArray[np.uint8]
Field = NDArray[np.complex64]
Floats = NDArray[np.float32]
Steps = NDArray[np.int32]
f32 = np.float32


class Quantiser(NamedTuple):
    """One laser's calibration. Either part may be empty, for a panel that is ideal in that way."""

    table: Levels = np.empty(0, np.uint8)  # (TABLE_SIZE,): the level for each slice of a turn
    wavefront: NDArray[np.uint16] = np.empty((0, 0), np.uint16)  # (H, W): steps to add


@kernel
def phase_steps(real: np.float32, imaginary: np.float32) -> np.float32:
    """atan2 within 1e-4 rad, as a polynomial that vectorises; 0 at the origin."""
    across, up = abs(real), abs(imaginary)
    ratio = min(across, up) / max(across, up, f32(1e-30))
    square = ratio * ratio
    radians = ratio * (f32(0.999214) + square * (f32(-0.321174) + square * (f32(0.146263) - square * f32(0.038985))))
    steps = radians * f32(TURN / math.tau)
    steps = f32(TURN / 4) - steps if up > across else steps
    steps = f32(TURN / 2) - steps if real < 0 else steps
    return -steps if imaginary < 0 else steps


@kernel
def store_row(steps: Steps, quantiser: Quantiser, row: int, column: int, levels: Levels) -> None:
    """Calibrate and round `steps` into levels[row, column:]."""
    out = levels[row, column : column + len(steps)]
    if quantiser.wavefront.size:
        correction = quantiser.wavefront[row, column : column + len(steps)]
        for x in range(len(steps)):
            steps[x] += correction[x]
    if quantiser.table.size:
        table = quantiser.table
        for x in range(len(steps)):
            out[x] = table[np.uint16(steps[x]) // (TURN // TABLE_SIZE)]
    else:
        for x in range(len(steps)):
            out[x] = np.uint8((steps[x] + 128) >> 8)


@kernel
def store_planes(real: Floats, imaginary: Floats, quantiser: Quantiser, top: int, left: int, levels: Levels) -> None:
    """Store the phase of a tile of light, given as planes of Re and Im, mid-stroke."""
    steps = np.empty(real.shape[1], np.int32)
    for y in range(len(real)):
        across, up = np.ascontiguousarray(real[y]), np.ascontiguousarray(imaginary[y])
        for x in range(len(steps)):
            steps[x] = np.int32(phase_steps(across[x], up[x]) + f32(MID_STROKE))
        store_row(steps, quantiser, top + y, left, levels)


@kernel
def _light_rows(first: int, last: int, light: Field, added: Field, quantiser: Quantiser, levels: Levels) -> None:
    steps = np.empty(levels.shape[1], np.int32)
    for y in range(first, last):
        row, extra = np.ascontiguousarray(light[y]).view(np.float32), added[y % len(added)].view(np.float32)
        for x in range(len(steps)):
            phase = phase_steps(row[2 * x] + extra[2 * x], row[2 * x + 1] + extra[2 * x + 1])
            steps[x] = np.int32(phase + f32(MID_STROKE))
        store_row(steps, quantiser, y, 0, levels)


def store_light(light: Field, quantiser: Quantiser, levels: Levels, added: Field | None = None) -> None:
    """Store the phase of (H, W) `light`, mid-stroke, after adding the rows of `added`, which repeat downwards."""
    added = np.zeros((1, light.shape[1]), np.complex64) if added is None else added
    over_rows(_light_rows, levels.shape, light, added, quantiser, levels)


@kernel
def _radian_rows(first: int, last: int, radians: NDArray[Any], quantiser: Quantiser, levels: Levels) -> None:
    steps = np.empty(levels.shape[1], np.int32)
    for y in range(first, last):
        row = radians[y]
        for x in range(len(steps)):
            turns = row[x] * (1 / math.tau)
            steps[x] = np.int32((turns - np.floor(turns)) * TURN)
        store_row(steps, quantiser, y, 0, levels)


def store_radians(radians: NDArray[Any], quantiser: Quantiser, levels: Levels) -> None:
    over_rows(_radian_rows, levels.shape, radians, quantiser, levels)


def levels_to_light(levels: Levels, response: NDArray[np.float64] = IDEAL_RESPONSE) -> torch.Tensor:
    """The unit phasors of levels, on a panel with this phase in radians for each level."""
    return torch.from_numpy(np.exp(1j * response).astype(np.complex64).take(levels))

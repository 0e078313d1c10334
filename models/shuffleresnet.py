"""Running a network over a panel, tile by tile."""

import itertools
import math

import numpy as np

from holoserve.models.exposure import BRIGHTEST
from holoserve.models.onnx_model import OnnxModel
from holoserve.optics.levels import Field, Floats, Levels, Quantiser, f32, store_planes
from holoserve.optics.parallel import kernel, run_jobs

TILE = (280, 500)  # at most; the network's working set then stays in the CPU's cache


@kernel
def _load_tile(field: Field, gain: np.complex64, top: int, left: int, planes: Floats) -> None:
    """Fill (2, h, w) planes with Re and Im of field times gain, from (top, left) as far as the field goes."""
    columns = min(planes.shape[2], field.shape[1] - left)
    for y in range(min(planes.shape[1], len(field) - top)):
        row, across, up = field[top + y, left : left + columns].view(np.float32), planes[0, y], planes[1, y]
        for x in range(columns):
            real = row[2 * x] * gain.real - row[2 * x + 1] * gain.imag
            imaginary = row[2 * x] * gain.imag + row[2 * x + 1] * gain.real
            limit = min(f32(1), f32(BRIGHTEST) / np.sqrt(real * real + imaginary * imaginary))
            across[x], up[x] = real * limit, imaginary * limit


def _spans(length: int, longest: int, model: OnnxModel) -> list[tuple[int, int, int, int]]:
    """Along one axis, for each tile: where its input starts and ends, and where the part that is kept does."""
    multiple, reach = model.facts.multiple, model.facts.reach_px
    step = math.lcm(multiple, 2)  # tiles must agree on the checkerboard
    count = 1 if reach is None else math.ceil(length / longest)
    kept, halo = step * math.ceil(length / count / step), step * math.ceil((reach or 0) / step)
    end = multiple * math.ceil(length / multiple)
    return [
        (max(0, at - halo), min(end, at + kept + halo), at, min(length, at + kept)) for at in range(0, length, kept)
    ]


def encode_with_network(model: OnnxModel, field: Field, gain: complex, quantiser: Quantiser, levels: Levels) -> None:
    """Encode (H, W) `field` times `gain`."""
    tiles = list(itertools.product(_spans(field.shape[0], TILE[0], model), _spans(field.shape[1], TILE[1], model)))

    def encode_tile(index: int) -> None:
        (top, bottom, first_row, last_row), (left, right, first_column, last_column) = tiles[index]
        planes = np.zeros((1, 2, bottom - top, right - left), np.float32)
        _load_tile(field, np.complex64(gain / model.facts.gain), top, left, planes[0])
        kept = model.run(planes)[0, :, first_row - top : last_row - top, first_column - left : last_column - left]
        store_planes(kept[0], kept[1], quantiser, first_row, first_column, levels)

    run_jobs(encode_tile, len(tiles))

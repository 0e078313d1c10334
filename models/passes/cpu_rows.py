"""The first and the last loop over a row, which the CPU's kernels share."""

import numpy as np
from numpy.typing import NDArray

from holoserve.models.passes import pixels
from holoserve.models.passes.parallel import kernel
from holoserve.optics.levels import Floats, Levels, Quantiser

Field = NDArray[np.complex64]
Calibration = tuple[Levels, NDArray[np.int16]]


def as_calibration(quantiser: Quantiser) -> Calibration:
    return quantiser.table.numpy(), quantiser.wavefront.numpy()


@kernel
def pair_at(row: Floats, x: int) -> pixels.Pair:
    """Of complex values that are viewed as floats, which lets their loops vectorise."""
    return row[2 * x], row[2 * x + 1]


@kernel
def load_row(values: Field, gain: np.complex64, real: Floats, imaginary: Floats) -> None:
    """Re and Im of `values` times `gain`, as a network takes them."""
    row = values.view(np.float32)
    for x in range(len(values)):
        real[x], imaginary[x] = pixels.saturated(pixels.times(pair_at(row, x), gain))


@kernel
def store_row(steps: NDArray[np.int32], calibration: Calibration, row: int, column: int, levels: Levels) -> None:
    """Calibrate and round `steps` into levels[row, column:]."""
    table, wavefront = calibration
    out = levels[row, column : column + len(steps)]
    if wavefront.size:
        correction = wavefront[row, column : column + len(steps)]
        for x in range(len(steps)):
            steps[x] += correction[x]
    if table.size:
        for x in range(len(steps)):
            out[x] = table[pixels.table_slice(steps[x])]
    else:
        for x in range(len(steps)):
            out[x] = pixels.ideal_level(steps[x])

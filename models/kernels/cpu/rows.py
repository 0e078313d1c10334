"""What the CPU's kernels share: their memory, and the first and the last loop over a row."""

import math
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.lanes import scratch
from holoserve.optics.levels import Floats, Levels, Output

Field = NDArray[np.complex64]
Destination = tuple[Levels, Levels, NDArray[np.int16]]  # the levels, and the quantiser's table and wavefront

_spare: deque[Floats] = deque(maxlen=12)
_taking = threading.Lock()


def spare_memory(size: int) -> Floats:
    """Fresh pages cost more than the arithmetic on them, so memory comes back here once nothing refers to it."""
    with _taking:
        for _ in range(len(_spare)):
            if size <= len(memory := _spare.popleft()) < 1.5 * size:
                break
            _spare.append(memory)
        else:
            memory = scratch(size)
    # Through a memoryview, or NumPy would let views of the loan refer to `memory` alone.
    loan = np.frombuffer(memory.data, np.float32, size)
    weakref.finalize(loan, _spare.append, memory).atexit = False
    return loan


def new_plane(shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(spare_memory(math.prod(shape))).view(shape)


def new_field(shape: tuple[int, ...]) -> Tensor:
    return torch.view_as_complex(new_plane((*shape, 2)))


def dense(tensor: Tensor) -> NDArray[Any]:
    """Any other layout would be compiled for in the middle of a stream."""
    return tensor.contiguous().numpy()


def as_destination(out: Output) -> Destination:
    return out.levels.numpy(), out.quantiser.table.numpy(), out.quantiser.wavefront.numpy()


@kernel
def copy(source: NDArray[Any], target: NDArray[Any]) -> None:
    """numba's own assignment of slices doesn't vectorise."""
    for x in range(len(source)):
        target[x] = source[x]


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
def store_row(steps: NDArray[np.int32], row: int, column: int, destination: Destination) -> None:
    """Calibrate and round `steps` into levels[row, column:]."""
    levels, table, wavefront = destination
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

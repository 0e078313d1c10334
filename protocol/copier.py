"""Copying a frame on several threads, since one core can't fill the memory bus."""

import math
import os
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.protocol.helpers import Helpers

WORKERS = max(2, min(8, (os.cpu_count() or 1) // 2))
BLOCK_BYTES = 2**20  # small enough for a transposed source to stay in the cache
LEAST_SHARED_OUT_BYTES = 4 * 2**20


class Copier:
    def __init__(self) -> None:
        self._helpers = Helpers(WORKERS)

    def copy(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        axis = 0 if len(target) > 3 else 1
        rows = max(1, BLOCK_BYTES * target.shape[axis] // target.nbytes)

        def copy_block(index: int) -> None:
            block = (slice(None),) * axis + (slice(index * rows, (index + 1) * rows),)
            with np.errstate(over="ignore"):  # too large for single precision is infinite, which the server refuses
                target[block] = source[block]

        self._run(copy_block, math.ceil(target.shape[axis] / rows), target.nbytes)

    def join(self, target: NDArray[np.uint8], parts: Sequence[memoryview]) -> None:
        """Lay a message's parts end to end."""
        blocks = [part[start : start + BLOCK_BYTES] for part in parts for start in range(0, len(part), BLOCK_BYTES)]
        edges = [0, *accumulate(map(len, blocks))]

        def copy_block(index: int) -> None:
            target[edges[index] : edges[index + 1]] = np.frombuffer(blocks[index], np.uint8)

        self._run(copy_block, len(blocks), target.nbytes)

    def _run(self, copy_block: Callable[[int], None], count: int, nbytes: int) -> None:
        if nbytes >= LEAST_SHARED_OUT_BYTES:
            self._helpers.run(copy_block, count)
        else:
            for index in range(count):
                copy_block(index)

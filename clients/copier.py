"""Copying a frame on several threads, since one core can't fill the memory bus."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

HELPERS = max(1, min(7, (os.cpu_count() or 1) // 2 - 1))
BLOCK_BYTES = 2**20  # small enough for a transposed source to stay in the cache
LEAST_SHARED_OUT_BYTES = 4 * 2**20


class Copier:
    def __init__(self) -> None:
        self._helpers = ThreadPoolExecutor(HELPERS, "holoserve-copy")

    def copy(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        axis = 0 if len(target) > 3 else 1
        rows = max(1, BLOCK_BYTES * target.shape[axis] // target.nbytes)
        starts = iter(range(0, target.shape[axis], rows))

        def copy_blocks() -> None:
            with np.errstate(over="ignore"):  # too large for single precision is infinite, which the server refuses
                for start in starts:
                    block = (slice(None),) * axis + (slice(start, start + rows),)
                    target[block] = source[block]

        helping = [
            self._helpers.submit(copy_blocks) for _ in range(HELPERS * (target.nbytes >= LEAST_SHARED_OUT_BYTES))
        ]
        copy_blocks()
        for helper in helping:
            helper.result()

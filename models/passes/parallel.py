"""Sharing per-pixel work between the cores."""

import contextlib
import ctypes
import math
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar, cast

import numba
import psutil

from holoserve.models.passes.kernel_cache import keep_between_runs

WORKERS = min(8, psutil.cpu_count(logical=False) or 1, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
PIXELS_A_JOB, CHEAP_PIXELS_A_JOB = 100_000, 1_000_000  # less isn't worth waking a thread for
PIXELS_A_BLOCK = 1_000_000  # narrower blocks of columns would have the cores fight over their edges

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Each calling thread has its own helpers, so that the socket never queues behind the encoder.
# numba's own thread pool may abort when two threads use it.
_local = threading.local()


def kernel(function: _Function) -> _Function:
    """Compile for the CPU, free of the GIL. NaN and infinity keep their meaning."""
    flags = {"contract", "arcp", "afn", "nsz"}
    compiled = numba.njit(nogil=True, fastmath=flags, error_model="numpy")(function)
    keep_between_runs(compiled)
    return cast(_Function, compiled)


class _Helpers:
    def __init__(self) -> None:
        self._thread_ids = ids = list[int]()  # the threads must not refer to the pool, or it would never end
        self.pool = ThreadPoolExecutor(WORKERS, "holoserve-pixels", lambda: ids.append(threading.get_native_id()))

    def keep_off_this_core(self) -> None:
        """After a rest, Linux often wakes a thread on its waker's core, and leaves the other cores idle."""
        if sys.platform == "linux" and (others := os.sched_getaffinity(0) - {_libc().sched_getcpu()}):
            with contextlib.suppress(OSError):  # some sandboxes refuse
                for thread_id in self._thread_ids:
                    os.sched_setaffinity(thread_id, others)


@cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


def run_jobs(job: Callable[[int], object], count: int) -> None:
    """Call job(0) to job(count - 1). Threads take the next one as they come free, so a busy core holds up little."""
    if count == 1:
        job(0)
        return
    indices = iter(range(count))

    def work() -> None:
        for index in indices:
            job(index)

    if not hasattr(_local, "helpers"):
        _local.helpers = _Helpers()
    _local.helpers.keep_off_this_core()
    helping = [_local.helpers.pool.submit(work) for _ in range(min(WORKERS, count) - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helping if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def over_rows(
    row_kernel: Callable[..., object], shape: tuple[int, ...], *arguments: object, cheap: bool = False
) -> None:
    """Call row_kernel(first, last, *arguments) on bands of the rows of a (..., H, W) array.

    A `cheap` kernel does little more than read or write, so it takes more pixels to be worth sharing.
    """
    rows = shape[-2]
    count = max(1, min(math.prod(shape) // (CHEAP_PIXELS_A_JOB if cheap else PIXELS_A_JOB), 4 * WORKERS))
    run_jobs(lambda band: row_kernel(rows * band // count, rows * (band + 1) // count, *arguments), count)


def over_blocks(job: Callable[[int, int], None], lines: int, line_pixels: int) -> None:
    """Call job(first, last) on blocks of lines that are small enough to stay in the cache from one step to the next."""
    pixels = lines * line_pixels
    count = WORKERS * math.ceil(pixels / PIXELS_A_BLOCK / WORKERS) if pixels > PIXELS_A_JOB else 1
    size = 8 * math.ceil(lines / count / 8)  # whole vectors of lines, which the FFT takes together
    run_jobs(lambda block: job(block * size, min(lines, (block + 1) * size)), math.ceil(lines / size))

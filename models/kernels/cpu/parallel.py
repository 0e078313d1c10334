"""Sharing per-pixel work between the cores."""

import math
import threading
from collections.abc import Callable

import numba
import psutil

from holoserve.models.kernels.cpu.lanes import LANES
from holoserve.protocol.helpers import Helpers

WORKERS = min(8, psutil.cpu_count(logical=False) or 1, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
PIXELS_A_JOB, CHEAP_PIXELS_A_JOB = 100_000, 1_000_000  # less isn't worth waking a thread for

# Each calling thread has its own helpers, so that the socket never queues behind the encoder.
# numba's own thread pool may abort when two threads use it.
_local = threading.local()


def run_jobs(job: Callable[[int], object], count: int) -> None:
    """Call job(0) to job(count - 1), on all cores."""
    if count == 1:
        job(0)
        return
    if not hasattr(_local, "helpers"):
        _local.helpers = Helpers(WORKERS)
    _local.helpers.run(job, count)


def over_rows(
    row_kernel: Callable[..., object], shape: tuple[int, ...], *arguments: object, cheap: bool = False
) -> None:
    """Call row_kernel(first, last, *arguments) on bands of the rows of a (..., H, W) array.

    A `cheap` kernel does little more than read or write, so it takes more pixels to be worth sharing.
    """
    rows = shape[-2]
    count = max(1, min(math.prod(shape) // (CHEAP_PIXELS_A_JOB if cheap else PIXELS_A_JOB), 4 * WORKERS))
    run_jobs(lambda band: row_kernel(rows * band // count, rows * (band + 1) // count, *arguments), count)


def over_lines(line_kernel: Callable[..., object], lines: int, line_pixels: int, *arguments: object) -> None:
    """The same on bands that are whole multiples of LANES, even past the last line."""
    shape = -(-lines // LANES), LANES * line_pixels
    over_rows(lambda first, last: line_kernel(first * LANES, last * LANES, *arguments), shape)

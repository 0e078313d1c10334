"""Threads that help their caller through a frame, at either end."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache


@cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


class Helpers:
    """For one caller at a time. With it, they make `workers` threads."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._thread_ids = ids = list[int]()  # the threads must not refer to the pool, or it would never end
        self._pool = ThreadPoolExecutor(workers, "holoserve-helper", lambda: ids.append(threading.get_native_id()))

    def run(self, job: Callable[[int], object], count: int) -> None:
        """Call job(0) to job(count - 1). Threads take the next as they come free, so a busy core holds up little."""
        indices = iter(range(count))

        def work() -> None:
            for index in indices:
                job(index)

        self._keep_off_this_core()
        helping = [self._pool.submit(work) for _ in range(min(self._workers, count) - 1)]
        try:
            work()
        finally:
            started = [helper for helper in helping if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()

    def _keep_off_this_core(self) -> None:
        """After a rest, Linux often wakes a thread on its waker's core, and leaves the other cores idle."""
        if sys.platform == "linux" and (others := os.sched_getaffinity(0) - {_libc().sched_getcpu()}):
            with contextlib.suppress(OSError):  # some sandboxes refuse
                for thread_id in self._thread_ids:
                    os.sched_setaffinity(thread_id, others)

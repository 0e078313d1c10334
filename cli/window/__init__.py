"""The window of the mock and of `holoserve watch`. To its server, it is a client like any other."""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from holoserve.cli.window.window import Window


M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def _reuse_memory() -> None:
    """glibc would hand back each picture's arrays, and fresh pages cost as much as the simulation."""
    if sys.platform == "linux":
        for option, value in ((M_ARENA_MAX, 1), (M_MMAP_THRESHOLD, 2**25), (M_TRIM_THRESHOLD, 2**28)):
            ctypes.CDLL(None).mallopt(option, value)


def open_window(title: str, before_opening: Callable[[], object] = lambda: None) -> Window:
    """`before_opening` is called once the slow imports are done."""
    os.environ["NUMBA_NUM_THREADS"] = "1"  # which leaves the other cores to the encoder
    _reuse_memory()
    import holoserve.cli.window.feed  # noqa: F401
    from holoserve.server.displays.screens import list_screens

    before_opening()
    screen = next(screen for screen in list_screens() if screen.primary)
    from holoserve.cli.window.window import Window  # loading OpenGL needs a screen

    return Window(screen, title)

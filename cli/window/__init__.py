"""The window of the mock and of `holoserve watch`. To its server, it is a client like any other."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from holoserve.cli.window.window import Window


def open_window(title: str, before_opening: Callable[[], object] = lambda: None) -> "Window":
    """`before_opening` is called once the slow imports are done."""
    os.environ["NUMBA_NUM_THREADS"] = "1"  # which leaves the other cores to the encoder
    import holoserve.cli.window.feed  # noqa: F401
    from holoserve.server.displays.screens import list_screens

    before_opening()
    screen = next(screen for screen in list_screens() if screen.primary)
    from holoserve.cli.window.window import Window  # loading OpenGL needs a screen

    return Window(screen, title)

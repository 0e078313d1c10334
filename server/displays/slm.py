"""A real panel: a full-screen window on its video output."""

import sys
from typing import Any

from pyglet.event import EVENT_HANDLED
from torch import Tensor

from holoserve.pipeline.simulation import Simulator
from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.display import Display, Statistics
from holoserve.server.displays.screens import find_screen


def _bypass_window_manager(window: Any) -> None:
    """X window managers move a new full-screen window to the monitor with the pointer, and let others cover it."""
    from pyglet.libs.x11 import xlib

    attributes = xlib.XSetWindowAttributes(override_redirect=True)
    xlib.XChangeWindowAttributes(window._x_display, window._window, xlib.CWOverrideRedirect, attributes)


class SlmDisplay(Display):
    pause_s = 0.001  # vsync sets the pace

    def __init__(self, screen: str | None, idle: Tensor, simulator: Simulator) -> None:
        self._screen = find_screen(screen)
        self._size = width, height = idle.shape[2], idle.shape[1]
        if (self._screen.handle.width, self._screen.handle.height) != self._size:
            raise HoloserveError(
                "bad_screen",
                f"The rig's panel is {width} x {height}, but the screen is: {self._screen}. "
                "Set the screen to the panel's own mode at 100% scaling, or correct the rig.",
            )
        # Loading OpenGL needs the screen found above.
        from holoserve.server.displays.canvas import Canvas
        from holoserve.server.displays.texture_routes import best_route

        self._canvas = Canvas(self._screen, fullscreen=True, vsync=True, visible=False, caption="holoserve SLM")
        self._window, self._exposed = self._canvas.window, False
        # A stray Esc or Alt-F4 would bare the desktop, which is a mirror.
        self._window.push_handlers(
            on_key_press=lambda *_: EVENT_HANDLED, on_close=lambda: EVENT_HANDLED, on_expose=self._on_expose
        )
        self._window.set_mouse_visible(False)
        if sys.platform == "linux":
            _bypass_window_manager(self._window)
        self._route = best_route(self._canvas, idle)
        self.route = self._route.name
        self._route.upload(idle)
        self._canvas.draw()  # the driver compiles now, not while an empty window is up
        self._window.set_visible(True)
        self._canvas.draw()
        self._window.dispatch_events()
        self._check_place()

    def advance(self, levels: Tensor) -> None:
        self._route.upload(levels)
        self._canvas.draw()

    def keep_alive(self, statistics: Statistics) -> bool:
        self._window.dispatch_events()
        self._check_place()
        if self._exposed:
            self._exposed = False
            self._canvas.draw()
        return True

    def close(self) -> None:
        self._route.close()
        self._window.close()

    def _on_expose(self) -> None:
        self._exposed = True

    def _check_place(self) -> None:
        """The desktop may put a full-screen window elsewhere, or move it when a cable is pulled."""
        place, size = tuple(self._window.get_location()), tuple(self._window.get_framebuffer_size())
        if (place, size) != ((self._screen.handle.x, self._screen.handle.y), self._size):
            raise HoloserveError(
                "bad_screen",
                f"The window is {size[0]} x {size[1]} at {place}, not on the screen: {self._screen}. "
                "Shutter the laser, check the cable and the desktop's layout, and start again.",
            )

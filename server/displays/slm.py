"""A real panel: a full-screen window on its video output."""

import logging
import time

from pyglet.event import EVENT_HANDLED
from torch import Tensor

from holoserve.pipeline import Rig
from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.desktops import desktop_of
from holoserve.server.displays.display import Display, Statistics
from holoserve.server.displays.refresh import measure_refresh
from holoserve.server.displays.screens import Screen, find_screen

KEEP_SHOWING_EVERY_S = 0.5

log = logging.getLogger(__name__)


def check_mode(screen: Screen, rig: Rig) -> None:
    height, width = rig.signal.shape
    if (screen.handle.width, screen.handle.height) != (width, height):
        raise HoloserveError(
            "bad_screen",
            f"The rig's panel takes {width} x {height}, but the screen is: {screen}. "
            "Set the screen to the panel's own mode at 100% scaling, or correct the rig.",
        )


class SlmWindow(Display):
    def __init__(self, screen: str | None, rig: Rig, black: Tensor) -> None:
        self._screen, self._signal = find_screen(screen), rig.signal
        check_mode(self._screen, rig)
        self._desktop, self._kept_at = desktop_of(self._screen), 0.0
        # Loading OpenGL needs the screen found above.
        from holoserve.server.displays.canvas import Canvas
        from holoserve.server.displays.texture_routes import best_route

        self.canvas = Canvas(self._screen, fullscreen=True, vsync=True, visible=False, caption="holoserve SLM")
        self._window, self._exposed = self.canvas.window, False
        # A stray Esc or Alt-F4 would bare the desktop, which is a mirror.
        self._window.push_handlers(
            on_key_press=lambda *_: EVENT_HANDLED, on_close=lambda: EVENT_HANDLED, on_expose=self._on_expose
        )
        self._window.set_mouse_visible(False)
        self._desktop.prepare(self._window)
        self._route = best_route(self.canvas, self._signal.planes(black))
        self.route = self._route.name
        self.swap(black)  # the driver compiles now, not while an empty window is up
        self._window.set_visible(True)
        self.canvas.draw()
        self._window.dispatch_events()
        self._check_place()
        self.refresh = measure_refresh(self.canvas.draw, self._screen.rate_hz, rig.slm.refresh_hz)

    def swap(self, levels: Tensor) -> None:
        self._route.upload(self._signal.planes(levels))
        self.canvas.draw()
        self._check_connection()

    def keep_alive(self, statistics: Statistics) -> bool:
        if time.monotonic() > self._kept_at + KEEP_SHOWING_EVERY_S:
            self._kept_at = time.monotonic()
            self._desktop.keep_showing(self._window)
        self._window.dispatch_events()
        self._check_place()
        if self._exposed:
            self._exposed = False
            self.canvas.draw()
        return True

    def close(self) -> None:
        if not self._desktop.lost:
            self._route.close()
            self._window.close()

    def _on_expose(self) -> None:
        self._exposed = True

    def _check_connection(self) -> None:
        if self._desktop.lost:
            raise HoloserveError(
                "no_screen", "The connection to the desktop was lost. Shutter the laser, and start again."
            )

    def _check_place(self) -> None:
        """The desktop may put a full-screen window elsewhere, or move it when a cable is pulled."""
        place, size = tuple(self._window.get_location()), tuple(self._window.get_framebuffer_size())
        self._check_connection()
        if (place, size) != ((self._screen.handle.x, self._screen.handle.y), self._signal.shape[::-1]):
            raise HoloserveError(
                "bad_screen",
                f"The window is {size[0]} x {size[1]} at {place}, not on the screen: {self._screen}. "
                "Shutter the laser, check the cable and the desktop's layout, and start again.",
            )


class SlmDisplay(SlmWindow):
    """It opens only on a screen that is not known to change the levels."""

    def __init__(self, screen: str | None, rig: Rig, black: Tensor) -> None:
        for finding in desktop_of(find_screen(screen)).findings():
            if finding.verdict == "fault":
                raise HoloserveError(
                    "bad_screen", f"The screen would make wrong light. {finding.check}: {finding.detail}"
                )
            if finding.verdict == "doubt":
                log.warning("The screen may change the levels. %s: %s", finding.check, finding.detail)
        super().__init__(screen, rig, black)

"""A real panel: a full-screen window on its video output."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray
from pyglet.event import EVENT_HANDLED
from torch import Tensor

from holoserve.pipeline import Rig
from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.backdrop import Backdrop
from holoserve.server.displays.desktop import Finding, desktop_of
from holoserve.server.displays.display import Display
from holoserve.server.displays.refresh import Refresh, measure_refresh
from holoserve.server.displays.screens import Screen, find_screen

SHOW_EVERY_S, SURVEY_EVERY_S = 0.5, 1.0
LOOK_EVERY_S, LOOK_AT_LEAST_EVERY_S = 0.04, 0.25
LOOKING_SHARE = 0.02  # of the display's time, which spaces the looks out on a slow desktop
RECOVERY_S = 0.5  # a screen locker that fights for the top must not let frames through in between


def check_mode(screen: Screen, rig: Rig) -> None:
    height, width = rig.signal.shape
    if (screen.handle.width, screen.handle.height) != (width, height):
        raise HoloserveError(
            "bad_screen",
            f"The rig's panel takes {width} x {height}, but the screen is: {screen}. "
            "Set the screen to the panel's own mode at 100% scaling, or correct the rig.",
        )


def _first_fault(findings: Iterable[Finding]) -> str | None:
    return next((f"The screen would make wrong light. {one.check}: {one.detail}" for one in findings if one.bad), None)


class SlmWindow:
    """The one window that has a screen. It is hidden until `appear`."""

    def __init__(self, screen: Screen, rig: Rig, levels: Tensor) -> None:
        check_mode(screen, rig)
        self.desktop, self._rig = desktop_of(screen), rig
        self.mode = self.desktop.mode()
        from holoserve.server.displays.canvas import Canvas, best_route  # loading OpenGL needs a screen

        self.canvas = Canvas(screen, fullscreen=True, vsync=True, visible=False, caption="holoserve SLM")
        with ExitStack() as stack:
            stack.callback(self.desktop.close)
            stack.callback(self.canvas.window.close)
            self.handle, self._exposed = self.desktop.adopt(self.canvas.window), False
            if not self.desktop.claim(self.handle):
                cause = f"Another holoserve is using the screen {screen.name}."
                raise HoloserveError("bad_screen", f"{cause} Stop it first, or connect to it.")
            # A stray Esc or Alt-F4 would close it.
            self.canvas.window.push_handlers(
                on_key_press=lambda *_: EVENT_HANDLED, on_close=lambda: EVENT_HANDLED, on_expose=self._on_expose
            )
            self.route = best_route(self.canvas, rig.signal.planes(levels))
            stack.callback(self.route.close)
            self.swap(levels)  # the driver compiles now, not while an empty window is up
            self._resources = stack.pop_all()

    def appear(self) -> Refresh:
        self.desktop.show(self.handle, self.mode)
        self.canvas.draw()
        self.handle_events()
        return measure_refresh(self.canvas.draw, self.desktop.screen.rate_hz, self._rig.slm.refresh_hz)

    def swap(self, levels: Tensor) -> None:
        self.route.upload(self._rig.signal.planes(levels))
        self.canvas.draw()
        self.check_connection()

    def handle_events(self) -> None:
        self.canvas.window.dispatch_events()
        self.check_connection()
        if self._exposed:
            self._exposed = False
            self.canvas.draw()

    def check_connection(self) -> None:
        if self.desktop.lost:
            raise HoloserveError(
                "no_screen", "The connection to the desktop was lost. Shutter the laser, and start again."
            )

    def close(self) -> None:
        if not self.desktop.lost:
            self._resources.close()

    def _on_expose(self) -> None:
        self._exposed = True


class SlmDisplay(Display):
    """It opens only on a screen that is not known to change the levels, and keeps checking that."""

    def __init__(self, screen: str | None, rig: Rig, black: Tensor) -> None:
        self._signal, self._window = rig.signal, SlmWindow(find_screen(screen), rig, black)
        self._desktop, self.route = self._window.desktop, self._window.route.name
        with ExitStack() as stack:
            stack.callback(self._window.close)
            if fault := _first_fault([self._desktop.gamma_finding(), *self._desktop.output_findings()]):
                raise HoloserveError("bad_screen", fault)
            self._backdrop = Backdrop(self._desktop.screen, self._planes(black))
            stack.callback(self._backdrop.leave)
            self.refresh = self._window.appear()
            stack.pop_all()
        self._surveyor = ThreadPoolExecutor(1, "holoserve-screen")
        self._survey, self._output_findings = self._surveyor.submit(list[Finding]), list[Finding]()
        self._place = self._window.mode
        self._fault: str | None = None
        self._look_at = self._show_at = self._survey_at = self._recover_at = 0.0

    def swap(self, levels: Tensor) -> None:
        self._window.swap(levels)

    def set_black(self, black: Tensor) -> None:
        self._backdrop.show(self._planes(black))

    def keep_alive(self) -> None:
        if time.perf_counter() > self._show_at:
            self._show_at = time.perf_counter() + SHOW_EVERY_S
            self._desktop.show(self._window.handle, self._place)
        self._window.handle_events()

    def fault(self) -> str | None:
        if (began := time.perf_counter()) > self._look_at:
            fault = self._look()
            self._window.check_connection()
            if fault:
                self._fault, self._show_at, self._recover_at = fault, 0, began + RECOVERY_S
            elif began > self._recover_at:
                self._fault = None
            rest_s = (time.perf_counter() - began) / LOOKING_SHARE
            self._look_at = began + min(max(rest_s, LOOK_EVERY_S), LOOK_AT_LEAST_EVERY_S)
        return self._fault

    def close(self) -> None:
        self._backdrop.leave()
        try:
            self._desktop.dismiss_backdrops()
        finally:
            self._end()

    def abandon(self) -> None:
        self._backdrop.leave()
        self._end()

    def _end(self) -> None:
        self._window.close()
        self._surveyor.shutdown(wait=False)

    def _planes(self, levels: Tensor) -> NDArray[np.uint8]:
        return self._signal.planes(levels).to("cpu", copy=True).numpy()

    def _look(self) -> str | None:
        """The quick checks, and the latest results of the slow ones."""
        if self._survey.done():
            self._output_findings = self._survey.result()
            if time.perf_counter() > self._survey_at:
                self._survey_at = time.perf_counter() + SURVEY_EVERY_S
                self._survey = self._surveyor.submit(self._desktop.output_findings)
        mode, wanted = self._desktop.mode(), self._window.mode
        self._place = mode if mode == wanted else None  # hidden, it leaves the screen to the backdrop
        if mode is None:
            return "The panel's screen is off or unplugged. Check the cable and the display settings."
        if mode != wanted:
            return f"The screen's mode has changed from {wanted} to {mode}. Set it back."
        obstruction = self._desktop.obstruction(self._window.handle, mode)
        return obstruction or _first_fault([self._desktop.gamma_finding(), *self._output_findings])

"""X11, through Xlib and RandR."""

import contextlib
import ctypes
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyglet.libs.x11 import xlib, xrandr

from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.desktop import COVERED, LOCKED, MOVED, SCREEN_SAVER, Desktop, Finding, Mode, overlap
from holoserve.server.displays.screens import Screen, list_screens

WANTED_PROPERTIES = (
    ("HDMI range", "Broadcast RGB", "Full"),
    ("Dithering", "dither", "off"),
    ("Dithering", "dithering mode", "off"),
    ("Underscan", "underscan", "off"),
)
DISCONNECTED, UPRIGHT, SAVER_ON = 1, 1, 1
WAKE_EVERY_S = 20

_handlers: list[object] = []  # Xlib may call one until the process ends


class _CrtcGamma(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int), ("colours", ctypes.POINTER(ctypes.c_ushort) * 3))


class _SaverInfo(ctypes.Structure):
    _fields_ = (("window", xlib.Window), ("state", ctypes.c_int), ("kind", ctypes.c_int), ("rest", ctypes.c_ulong * 3))


def _ask(*command: str) -> str:
    """What a program prints, or nothing if it is missing or stuck."""
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5).stdout
    except OSError, subprocess.TimeoutExpired:
        return ""


def _seat_is_locked() -> bool:
    """GNOME draws its lock screen with no window."""
    session = _ask("loginctl", "show-seat", "seat0", "-p", "ActiveSession", "--value").strip()
    return bool(session) and _ask("loginctl", "show-session", session, "-p", "LockedHint", "--value").strip() == "yes"


class X11(Desktop):
    range_remedy = "Set the output to full range (0 to 255): with NVIDIA's driver, Color Range in nvidia-settings."

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        try:
            core, self._randr, self._saver, self._power = map(
                ctypes.CDLL, ("libX11.so.6", "libXrandr.so.2", "libXss.so.1", "libXext.so.6")
            )
        except OSError as error:
            raise HoloserveError("no_screen", f"{error}. Install libxrandr2 and libxss1.") from None
        self._randr.XRRGetCrtcGamma.restype = ctypes.POINTER(_CrtcGamma)
        self._x, self._number = screen.handle.display._display, screen.handle.display.x_screen
        self._root = xlib.XRootWindow(self._x, self._number)
        # Xlib would end the process on the spot, with no word to clients or laser switches.
        _handlers.append(handler := ctypes.CFUNCTYPE(None)(lambda: setattr(self, "lost", True)))
        core.XSetIOErrorHandler(handler)
        core.XSetIOErrorExitHandler(self._x, handler, None)
        self._claim = self._claim_on(screen)
        self._crtc, self._was_plugged_in, self._wake_at = 0, False, 0.0
        self._has_saver, self._has_dpms = self._has(b"MIT-SCREEN-SAVER"), self._has(b"DPMS")
        self._wayland = self._has(b"XWAYLAND") or screen.name.startswith("XWAYLAND")
        self._console = xlib.XInternAtom(self._x, b"XFree86_has_VT", True)  # a virtual server has none
        self.mode()

    def adopt(self, window: Any) -> int:
        self._make_bare(window._window)
        for part in (window._window, window._view):  # or X would fill it with one level before each drawing
            xlib.XSetWindowBackgroundPixmap(self._x, part, 0)
        return int(window._window)

    def claim(self, window: int) -> bool:
        """A selection lives in the X server, so it holds for every user, and every spelling of DISPLAY."""
        sharing = [one for one in list_screens() if overlap(one.rectangle, self.screen.rectangle)]  # mirrored outputs
        selections = {self._claim, *map(self._claim_on, sharing)}
        with self._alone():
            if any(xlib.XGetSelectionOwner(self._x, selection) for selection in selections):
                return False
            for selection in selections:
                xlib.XSetSelectionOwner(self._x, selection, window, xlib.CurrentTime)
        return True

    def claimant(self) -> int | None:
        return xlib.XGetSelectionOwner(self._x, self._claim) or None

    def show(self, window: int, mode: Mode | None, beneath: int | None = None) -> None:
        if mode is None:
            xlib.XUnmapWindow(self._x, window)
        else:
            xlib.XMoveResizeWindow(self._x, window, mode.x, mode.y, mode.width, mode.height)
            if beneath:
                order = xlib.XWindowChanges(sibling=beneath, stack_mode=xlib.Below)
                xlib.XConfigureWindow(self._x, window, xlib.CWSibling | xlib.CWStackMode, order)
            else:
                xlib.XRaiseWindow(self._x, window)
            if not beneath or time.monotonic() > self._wake_at:  # the window above may be a suspended server's
                self._wake_at = time.monotonic() + WAKE_EVERY_S
                xlib.XResetScreenSaver(self._x)
            xlib.XMapWindow(self._x, window)
        xlib.XSync(self._x, False)

    def obstruction(self, window: int, mode: Mode) -> str | None:
        """Under a compositor every window counts as visible, so this looks through those above ours."""
        saver, level, enabled = _SaverInfo(), ctypes.c_ushort(), ctypes.c_bool()
        if self._has_saver:
            self._saver.XScreenSaverQueryInfo(self._x, xlib.Window(self._root), ctypes.byref(saver))
        if self._has_dpms:
            self._power.DPMSInfo(self._x, ctypes.byref(level), ctypes.byref(enabled))
        if saver.state == SAVER_ON or (enabled and level):
            return SCREEN_SAVER
        if self._console and self._left_the_console():
            return LOCKED
        windows = self._windows()
        if window not in windows or self._shown_at(window) != mode.rectangle:
            return MOVED
        above = map(self._shown_at, windows[windows.index(window) + 1 :])
        return COVERED if any(place and overlap(place, mode.rectangle) for place in above) else None

    def open_backdrop(self) -> int:
        if xlib.XDefaultDepth(self._x, self._number) != 24:
            raise HoloserveError("bad_screen", "The desktop doesn't have 8 bits a colour. Set its depth to 24.")
        window: int = xlib.XCreateSimpleWindow(self._x, self._root, 0, 0, 1, 1, 0, 0, 0)
        self._make_bare(window)
        xlib.XStoreName(self._x, window, self._backdrop_title.encode())
        # It stays even if this process is killed with the server, as in a container.
        xlib.XSetCloseDownMode(self._x, xlib.RetainPermanent)
        return window

    def paint_backdrop(self, window: int, pixels: NDArray[np.uint8]) -> None:
        (height, width, _), data = pixels.shape, pixels.tobytes()
        visual, context = xlib.XDefaultVisual(self._x, self._number), xlib.XDefaultGC(self._x, self._number)
        image = xlib.XCreateImage(self._x, visual, 24, xlib.ZPixmap, 0, data, width, height, 32, 0)
        pixmap = xlib.XCreatePixmap(self._x, window, width, height, 24)
        xlib.XPutImage(self._x, pixmap, context, image, 0, 0, 0, 0, width, height)
        xlib.XFree(image)
        xlib.XSetWindowBackgroundPixmap(self._x, window, pixmap)
        xlib.XFreePixmap(self._x, pixmap)
        xlib.XClearWindow(self._x, window)

    def tend_backdrop(self, window: int) -> bool:
        xlib.XSync(self._x, True)
        return not self.lost and bool(xlib.XGetWindowAttributes(self._x, window, xlib.XWindowAttributes()))

    def dismiss_backdrops(self, keep: int | None = None) -> int:
        with self._alone():
            backdrops = [one for one in self._windows() if one != keep and self._title(one) == self._backdrop_title]
            for window in backdrops * 2:  # once for its process's connection, and once for what X retains
                xlib.XKillClient(self._x, window)
        return len(backdrops)

    def mode(self) -> Mode | None:
        handle = self.screen.handle
        if not hasattr(handle, "output_id"):  # without RandR, a screen can't change
            return Mode(handle.x, handle.y, handle.width, handle.height)
        with contextlib.ExitStack() as stack:
            if not (resources := xrandr.XRRGetScreenResourcesCurrent(self._x, self._root)):
                return None
            stack.callback(xrandr.XRRFreeScreenResources, resources)
            if not (output := xrandr.XRRGetOutputInfo(self._x, resources, handle.output_id)):
                return None
            stack.callback(xrandr.XRRFreeOutputInfo, output)
            self._crtc, plugged_in = output.contents.crtc, output.contents.connection != DISCONNECTED
            self._was_plugged_in |= plugged_in  # an output that was forced on never says that it is
            if self._was_plugged_in != plugged_in or not self._crtc:
                return None
            if not (pointer := xrandr.XRRGetCrtcInfo(self._x, resources, self._crtc)):
                return None
            stack.callback(xrandr.XRRFreeCrtcInfo, pointer)
            crtc, timings = pointer.contents, resources.contents.modes[: resources.contents.nmode]
            timing = next((one for one in timings if one.id == crtc.mode), None)
            rate_hz = timing.dotClock / (timing.hTotal * timing.vTotal) if timing and timing.hTotal else 0
            return Mode(crtc.x, crtc.y, crtc.width, crtc.height, rate_hz, (crtc.rotation & 0xFF) - UPRIGHT)

    def gamma_ramp(self) -> NDArray[np.uint16] | None:
        if not (gamma := self._crtc and self._randr.XRRGetCrtcGamma(self._x, ctypes.c_ulong(self._crtc))):
            return None
        size = gamma.contents.size
        ramp = np.array([np.frombuffer(ctypes.string_at(one, 2 * size), np.uint16) for one in gamma.contents.colours])
        self._randr.XRRFreeGamma(gamma)
        return ramp if ramp.any() else None  # virtual screens have none, or an empty one

    def output_findings(self) -> list[Finding]:
        findings = super().output_findings()
        findings += inspect_output(_ask("xrandr", "--current", "--verbose"), self.screen.name)
        if self._wayland:
            findings.append(Finding("Session", "fault", "Wayland hides what it does to the levels. Log in with X11."))
        if self._console and _seat_is_locked():
            findings.append(Finding("Session", "fault", LOCKED))
        return list({one.check: one for one in findings}.values())

    def _has(self, extension: bytes) -> bool:
        return bool(xlib.XQueryExtension(self._x, extension, ctypes.c_int(), ctypes.c_int(), ctypes.c_int()))

    def _left_the_console(self) -> bool:
        """For a text terminal, or another user's login."""
        value = ctypes.POINTER(ctypes.c_ubyte)()
        unused = xlib.Atom(), ctypes.c_int(), ctypes.c_ulong(), ctypes.c_ulong()
        xlib.XGetWindowProperty(self._x, self._root, self._console, 0, 1, False, xlib.AnyPropertyType, *unused, value)
        left = bool(value) and not value[0]
        xlib.XFree(value)
        return left

    def _claim_on(self, screen: Screen) -> int:
        return int(xlib.XInternAtom(self._x, f"HOLOSERVE_PANEL_{screen.identity}".encode(), False))

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        xlib.XGrabServer(self._x)
        try:
            yield
        finally:
            xlib.XUngrabServer(self._x)
            xlib.XSync(self._x, False)

    def _make_bare(self, window: int) -> None:
        """Window managers move a new full-screen window to the monitor with the pointer, and let others cover it."""
        empty, colour = xlib.XCreateBitmapFromData(self._x, window, bytes(1), 1, 1), xlib.XColor()
        cursor = xlib.XCreatePixmapCursor(self._x, empty, empty, colour, colour, 0, 0)
        attributes = xlib.XSetWindowAttributes(override_redirect=True, cursor=cursor)
        xlib.XChangeWindowAttributes(self._x, window, xlib.CWOverrideRedirect | xlib.CWCursor, attributes)

    def _windows(self) -> list[int]:
        """From the bottom up."""
        children, count = ctypes.POINTER(xlib.Window)(), ctypes.c_uint()
        xlib.XQueryTree(self._x, self._root, xlib.Window(), xlib.Window(), children, count)
        windows = list(children[: count.value])
        xlib.XFree(children)
        return windows

    def _shown_at(self, window: int) -> tuple[int, int, int, int] | None:
        xlib.XGetWindowAttributes(self._x, window, seen := xlib.XWindowAttributes())
        if seen.map_state != xlib.IsViewable or not seen.depth:  # a window that only takes input has no depth
            return None
        edges = 2 * seen.border_width
        return seen.x, seen.y, seen.x + seen.width + edges, seen.y + seen.height + edges

    def _title(self, window: int) -> str:
        xlib.XFetchName(self._x, window, name := ctypes.c_char_p())
        title = (name.value or b"").decode("latin-1")
        xlib.XFree(name)
        return title


def inspect_output(report: str, output: str) -> list[Finding]:
    """From what `xrandr --verbose` prints."""
    block = re.search(rf"^{re.escape(output)} connected(.*)\n((?:\s.*\n)*)", report, re.MULTILINE)
    if block is None:
        return []
    properties = dict(re.findall(r"^\t([^\t:]+):(.*(?:\n\t +[-\d].*)*)", block[2], re.MULTILINE))
    values = {name: " ".join(value.split()) for name, value in properties.items()}
    command, findings = f"xrandr --output {shlex.quote(output)}", []

    def judge(check: str, name: str, right: str, options: str = "") -> None:
        detail = f"{name} is {values[name]}."
        if values[name] == right:
            findings.append(Finding(check, "ok", detail))
        else:  # what a driver's "auto" has chosen can't be read. For range it is often 16 to 235, at 1080p
            remedy = f"Run: {command} {options or shlex.join(['--set', name, right])}"
            findings.append(
                Finding(check, "doubt" if values[name].lower().startswith("auto") else "fault", f"{detail} {remedy}")
            )

    if "Transform" in values:
        unscaled = list(map(float, values["Transform"].split())) == np.eye(3).ravel().tolist()
        values["Transform"] = "none" if unscaled else "set"
        judge("Scaling", "Transform", "none", "--transform none")
    for check, name, right in WANTED_PROPERTIES:
        if name in values:
            judge(check, name, right)
    return findings

"""X11, through RandR."""

import ctypes
import os
import re
import shlex
import subprocess
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyglet.libs.x11 import xlib

from holoserve.server.displays.desktops.desktop import Desktop, Finding

WANTED_PROPERTIES = (
    ("HDMI range", "Broadcast RGB", "Full"),
    ("Dithering", "dither", "off"),
    ("Dithering", "dithering mode", "off"),
    ("Underscan", "underscan", "off"),
)

_handlers: list[object] = []  # Xlib may call one until the process ends


class _CrtcGamma(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int), ("colours", ctypes.POINTER(ctypes.c_ushort) * 3))


class X11(Desktop):
    range_remedy = "Set the output to full range (0 to 255): with NVIDIA's driver, Color Range in nvidia-settings."

    def prepare(self, window: Any) -> None:
        """Window managers move a new full-screen window to the monitor with the pointer, and let others cover it."""
        attributes = xlib.XSetWindowAttributes(override_redirect=True)
        xlib.XChangeWindowAttributes(window._x_display, window._window, xlib.CWOverrideRedirect, attributes)
        self._outlive_server(window._x_display)

    def _outlive_server(self, display: Any) -> None:
        """Xlib would end the process on the spot, with no word to clients or laser switches."""
        library = ctypes.CDLL("libX11.so.6")
        _handlers.append(handler := ctypes.CFUNCTYPE(None)(lambda: setattr(self, "lost", True)))
        library.XSetIOErrorHandler(handler)
        library.XSetIOErrorExitHandler(display, handler, None)

    def keep_showing(self, window: Any) -> None:
        xlib.XResetScreenSaver(window._x_display)
        xlib.XRaiseWindow(window._x_display, window._window)

    def gamma_ramp(self) -> NDArray[np.uint16] | None:
        if not hasattr(self.screen.handle, "crtc_id"):
            return None
        randr = ctypes.CDLL("libXrandr.so.2")
        randr.XRRGetCrtcGamma.restype = ctypes.POINTER(_CrtcGamma)
        gamma = randr.XRRGetCrtcGamma(self.screen.handle.display._display, ctypes.c_ulong(self.screen.handle.crtc_id))
        if not gamma:
            return None
        ramp = np.array([colour[: gamma.contents.size] for colour in gamma.contents.colours], np.uint16)
        randr.XRRFreeGamma(gamma)
        return ramp if ramp.any() else None  # virtual screens have none, or an empty one

    def output_findings(self) -> list[Finding]:
        try:
            report = subprocess.run(["xrandr", "--current", "--verbose"], capture_output=True, text=True).stdout
        except OSError:
            report = ""
        findings = {one.check: one for one in super().output_findings() + inspect_output(report, self.screen.name)}
        wayland = os.environ.get("XDG_SESSION_TYPE") == "wayland"
        session = [Finding("Session", "unseen", "Wayland hides all this from X clients. Log in with X11.")] * wayland
        return [*findings.values(), *session]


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

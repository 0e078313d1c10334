"""Windows, through GDI."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.server.displays.desktops.desktop import Desktop, Finding

ES_SYSTEM_REQUIRED, ES_DISPLAY_REQUIRED = 1, 2
HWND_TOPMOST, SWP_NOSIZE, SWP_NOMOVE, SWP_NOACTIVATE = -1, 0x1, 0x2, 0x10

_system: Any = vars(ctypes)["windll"]


class Windows(Desktop):
    range_remedy = "Set the output's dynamic range to Full, and its format to RGB, in the graphics control panel."

    def keep_showing(self, window: Any) -> None:
        _system.kernel32.SetThreadExecutionState(ES_SYSTEM_REQUIRED | ES_DISPLAY_REQUIRED)
        handles = ctypes.c_void_p(window._hwnd), ctypes.c_void_p(HWND_TOPMOST)
        _system.user32.SetWindowPos(*handles, 0, 0, 0, 0, SWP_NOSIZE | SWP_NOMOVE | SWP_NOACTIVATE)

    def gamma_ramp(self) -> NDArray[np.uint16] | None:
        gdi = type(_system.gdi32)("gdi32")  # pyglet sets its own argument types on the shared one
        gdi.CreateDCW.restype = ctypes.c_void_p
        context = ctypes.c_void_p(gdi.CreateDCW(None, self.screen.handle.get_device_name(), None, None))
        ramp = np.zeros((3, 256), np.uint16)
        read = gdi.GetDeviceGammaRamp(context, ctypes.c_void_p(ramp.ctypes.data))
        gdi.DeleteDC(context)
        return ramp if read else None

    def output_findings(self) -> list[Finding]:
        remedy = "Windows applies Night light and HDR apart from the gamma ramp. Turn both off."
        return [*super().output_findings(), Finding("Night light", "unseen", remedy)]

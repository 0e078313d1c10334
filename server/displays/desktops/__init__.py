"""What each desktop can tell about a screen, and do for the panel's window."""

import sys
from pkgutil import resolve_name

from holoserve.server.displays.desktops.desktop import Desktop
from holoserve.server.displays.screens import Screen

DESKTOPS = {"linux": "x11:X11", "win32": "windows:Windows"}


def desktop_of(screen: Screen) -> Desktop:
    desktop: Desktop = resolve_name(f"{__name__}.{DESKTOPS.get(sys.platform, 'desktop:Desktop')}")(screen)
    return desktop

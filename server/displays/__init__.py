"""The table of displays. Each is imported on use, since pyglet needs a screen."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from holoserve.protocol.errors import HoloserveError

if TYPE_CHECKING:
    from torch import Tensor

    from holoserve.pipeline import Rig
    from holoserve.server.displays.display import Display

# The mock's panel needs no screen: its window is a client, which the command starts.
DISPLAYS = {"mock": "display:Display", "slm": "slm:SlmDisplay", "none": "display:Display"}


def open_display(name: str, screen: str | None, rig: Rig, black: Tensor) -> Display:
    if screen is not None and name != "slm":
        raise HoloserveError("bad_screen", f"The {name!r} display sends nothing to a screen. Add --display slm.")
    display: Display = resolve_name(f"{__name__}.{DISPLAYS[name]}")(screen, rig, black)
    return display

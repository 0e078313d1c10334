"""holoserve presets, screens and release."""

from argparse import Namespace

from holoserve.calibration.presets import PRESETS
from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.desktop import desktop_of
from holoserve.server.displays.screens import find_screen, list_screens


def presets(options: Namespace) -> None:
    for name, preset in PRESETS.items():
        keys = ", ".join(f"{key} {value}" for key, value in preset["slm"].items())
        print(f"{name}\n  {keys}\n  {preset['source']}")


def screens(options: Namespace) -> None:
    print(*list_screens(), sep="\n")


def release(options: Namespace) -> None:
    screen = find_screen(options.screen)
    desktop = desktop_of(screen)
    if desktop.claimant():
        raise HoloserveError("bad_screen", f"A holoserve is using the screen {screen.name}. Stop it to release that.")
    print(f"{screen.name} now shows the desktop." if desktop.dismiss_backdrops() else f"Nothing held {screen.name}.")

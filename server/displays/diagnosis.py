"""Checking the way from levels to the video cable."""

from collections.abc import Iterator
from contextlib import closing

import torch

from holoserve.pipeline import Rig
from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.desktops import desktop_of
from holoserve.server.displays.desktops.desktop import Finding
from holoserve.server.displays.refresh import RATE_TOLERANCE
from holoserve.server.displays.screens import Screen
from holoserve.server.displays.slm import SlmWindow, check_mode


def _mode(screen: Screen, rig: Rig) -> Finding:
    try:
        check_mode(screen, rig)
    except HoloserveError as error:
        return Finding("Mode", "fault", error.message)
    size, rate_hz = f"{screen.handle.width} x {screen.handle.height}", screen.rate_hz
    if rate_hz and abs(rate_hz / rig.slm.refresh_hz - 1) > RATE_TOLERANCE:
        remedy = "Choose the panel's own mode, or correct refresh_hz in the rig."
        return Finding(
            "Mode", "fault", f"It runs at {rate_hz:.1f} Hz, and the rig says {rig.slm.refresh_hz:g}. {remedy}"
        )
    return Finding(
        "Mode", "ok", f"{size} at {rate_hz:.2f} Hz." if rate_hz else f"{size}, at a rate that it doesn't tell."
    )


def _in_a_window(screen: Screen, rig: Rig) -> Iterator[Finding]:
    """It shows random levels, which scatter the laser."""
    levels = torch.randint(rig.level_count, (1 if rig.sequential else rig.shape[0], *rig.panel), dtype=rig.level_dtype)
    with closing(SlmWindow(str(screen.index), rig, levels)) as window:
        yield Finding("Window", "ok", "It fills the screen, one pixel to one pixel.")
        wrong = int((torch.from_numpy(window.canvas.read_back().copy()) != rig.signal.planes(levels)).sum())
        remedy = "Turn off antialiasing and image enhancement in the graphics driver."
        detail = f"{wrong} bytes came back changed. {remedy}" if wrong else "Random levels came back bit for bit."
        yield Finding("Read-back", "fault" if wrong else "ok", detail)
        rate = f"Swaps came {window.refresh.measured_hz:.1f} times a second"
        if window.refresh.vsync:
            yield Finding("Vsync", "ok", f"{rate}, in step with the screen.")
        else:
            remedy = (
                "Turn vsync on in the graphics driver, for this screen, and make sure that it isn't software OpenGL."
            )
            yield Finding("Vsync", "fault", f"{rate}, not in step with the screen, so frames may tear. {remedy}")


def diagnose(screen: Screen, rig: Rig) -> Iterator[Finding]:
    yield _mode(screen, rig)
    yield from desktop_of(screen).findings()
    if (screen.handle.height, screen.handle.width) != rig.signal.shape:
        yield Finding("Window, read-back and vsync", "unseen", "They need the right mode first.")
        return
    try:
        yield from _in_a_window(screen, rig)
    except HoloserveError as error:
        yield Finding("Window", "fault", error.message)

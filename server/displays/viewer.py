"""The window of the mock and of `holoserve watch`, in a process apart from the server."""

import contextlib
import math
import os
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import psutil
import torch

from holoserve.optics.levels import Levels
from holoserve.pipeline.simulation import Light, Simulator
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import DEFAULT_DISTANCE_MM
from holoserve.server.displays.preview import compose
from holoserve.server.displays.screens import list_screens

SIZE = (1200, 440)
REDRAW_S = 1 / 30
BUSY_SHARE = 0.9
REST = 4  # times the work of a picture: priority doesn't stop it crowding the cache and the memory bus


@dataclass(frozen=True)
class Update:
    cycle: Levels | None  # only when there is a new frame
    simulator: Simulator | None  # only when the rig has changed
    caption: str
    server_busy: bool  # frames come back to back, or faster than they can be drawn


def describe_stream(figures: dict[str, Any]) -> tuple[str, bool]:
    """A caption, and whether the server is busy."""
    latency_ms = figures["timing_ms"].get("total", {}).get("p50", 0)
    caption = f"{figures['fps']:.1f} frames/s    latency {latency_ms:.1f} ms"
    return caption, figures["fps"] * max(latency_ms / 1e3, REDRAW_S) > BUSY_SHARE


class Viewer:
    def __init__(self, title: str) -> None:
        screen = next(screen for screen in list_screens() if screen.primary)
        from holoserve.server.displays.canvas import Canvas  # loading OpenGL needs a screen

        options = {"resizable": True, "vsync": False, "caption": title}
        self._canvas = Canvas(screen, width=SIZE[0], height=SIZE[1], **options)
        self._window = self._canvas.window
        self._window.set_minimum_size(320, 160)
        self._window.push_handlers(on_text_motion=self._on_motion, on_expose=self._touch, on_resize=self._touch)
        self._cycle: Levels = np.empty(0, np.uint8)
        self._simulator: Simulator | None = None
        self._light: Light | None = None
        self._focus_mm, self._caption, self._stale = DEFAULT_DISTANCE_MM, "", False

    def run(self, pipe: Connection) -> None:
        ask_at = 0.0
        while not self._window.has_exit:
            if time.monotonic() >= ask_at:
                pipe.send("next")
                ask_at = math.inf
            updated = pipe.poll(min(REDRAW_S, max(0, ask_at - time.monotonic())))
            started, work_s = time.monotonic(), time.process_time()
            if update := pipe.recv() if updated else None:
                self._take(update)
            self._window.dispatch_events()
            if self._stale and self._simulator:
                self._draw(self._simulator)
            if update:
                rest_s = REST * max(0, time.process_time() - work_s - (0 if update.server_busy else REDRAW_S))
                ask_at = max(started + REDRAW_S, time.monotonic() + rest_s)

    def _take(self, update: Update) -> None:
        if update.cycle is not None:
            self._cycle, self._light, self._stale = update.cycle, None, True
        self._simulator = update.simulator or self._simulator
        self._stale |= update.caption != self._caption
        self._caption = update.caption

    def _draw(self, simulator: Simulator) -> None:
        self._stale = False
        self._light = self._light or simulator(self._cycle, self._focus_mm)
        if simulator.supports:
            title = "Simulated far field, in angle"
        else:
            title = f"Simulated light at {self._focus_mm:g} mm    (Up, Down, Page Up, Page Down)"
        caption = f"{self._caption}    efficiency {self._light.efficiency:.1%}"
        shown = simulator.eight_bits(self._cycle[0])
        picture = compose(self._window.get_framebuffer_size(), shown, self._light, title, caption)
        self._canvas.upload(np.ascontiguousarray(np.asarray(picture).transpose(2, 0, 1)))
        self._canvas.draw()

    def _touch(self, *size: int) -> None:
        self._stale = True

    def _on_motion(self, motion: int) -> None:
        from pyglet.window import key

        steps_mm = {key.MOTION_UP: 1, key.MOTION_DOWN: -1, key.MOTION_PREVIOUS_PAGE: 10, key.MOTION_NEXT_PAGE: -10}
        if motion in steps_mm:
            self._focus_mm += steps_mm[motion]
            self._light, self._stale = None, True


def yield_to_the_server() -> None:
    # Before OpenGL starts its threads: on Linux each thread has its own priority, which new ones inherit.
    psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
    if sys.platform == "linux":  # merely nice, it would still hold a core when the encoder wakes
        with contextlib.suppress(OSError):  # some sandboxes refuse
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    torch.set_num_threads(1)


def run_viewer(pipe: Connection) -> None:
    """When asked, open the window and send None, or the error; then ask for each update."""
    yield_to_the_server()
    with contextlib.suppress(EOFError, OSError):  # the server is gone
        pipe.recv()
        try:
            viewer = Viewer("holoserve mock")
        except HoloserveError as error:
            pipe.send(error)
            return
        pipe.send(None)
        viewer.run(pipe)

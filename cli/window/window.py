"""The window itself: its keys, and the words beneath its pictures."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from pyglet.app import platform_event_loop
from pyglet.window import key

from holoserve.calibration.video import CHANNELS
from holoserve.cli import health
from holoserve.cli.window import layout, nudges
from holoserve.cli.window.controls import Controls
from holoserve.cli.window.feed import PictureFeed, Sight
from holoserve.cli.window.layout import ALARM, INK, WARNING, Line
from holoserve.cli.window.nudges import Nudge
from holoserve.cli.window.remote import Remote
from holoserve.cli.window.view import LightKind, View
from holoserve.server.displays.canvas import Canvas
from holoserve.server.displays.screens import Screen

PANE = 372, 582
POLL_S = 0.2
NOTICE_S, SILENT_S = 8, 2
FRESH_ERROR_S = 60
PAN_PX = 60
LIGHTS: dict[str, LightKind | None] = {"1": "near", "2": "far", "3": "spectrum", "0": None}
LASERS = {"r": 0, "g": 1, "b": 2, "c": None}
NUDGES = {
    **{
        "w": Nudge("steering", y=-1),
        "a": Nudge("steering", -1),
        "s": Nudge("steering", y=1),
        "d": Nudge("steering", 1),
    },
    **{"i": Nudge("offset", y=-1), "j": Nudge("offset", -1), "k": Nudge("offset", y=1), "l": Nudge("offset", 1)},
    **{"q": Nudge("focus", -1), "e": Nudge("focus", 1), "z": Nudge("iris", -1), "x": Nudge("iris", 1)},
}
KEYS = {
    "These change the panel": (
        ("Space", "Stop: black, and all frames are refused"),
        ("F5", "Resume"),
        ("W  A  S  D", "Steer up, left, down, right"),
        ("Z  X", "A smaller or a larger iris"),
        ("R  G  B  C", "Choose the laser to trim, or C for all colours"),
        ("Q  E", "Its focus, back or forward"),
        ("I  J  K  L", "Its offset up, left, down, right"),
        ("Shift", "Ten steps at once"),
        ("F2, Ctrl-S", "Save the rig"),
        ("Drop a file", "Send it"),
    ),
    "These change only the view": (
        ("1  2  3", "Near field, far field, spectrum"),
        ("0", "Whichever suits the frame"),
        ("Up, Down", "The near field's distance, by 1 mm"),
        ("Page Up, Down", "The same, by 10 mm"),
        ("+  -, the wheel", "Zoom"),
        ("Drag", "Pan, as Shift and the arrows do"),
        ("Comma, full stop", "Darker or brighter, by a stop"),
        ("Home", "The whole picture, at its own exposure"),
        ("P", "Save the light as a picture"),
        ("H, F1", "This list"),
        ("Esc", "Close this list, or else the window"),
    ),
}


class Window:
    """The methods named on_* are pyglet's events."""

    def __init__(self, screen: Screen, title: str) -> None:
        torch.set_num_threads(1)
        width, height = layout.size_for(PANE)
        options = {"resizable": True, "vsync": False, "caption": title, "file_drops": True}
        self._canvas = Canvas(screen, width=width, height=height, **options)
        self._window = self._canvas.window
        self._window.set_minimum_size(320, 240)
        self._view = View(PANE)
        self._laser: int | None = None
        self._listing_keys, self._notice = False, (0.0, "", False)
        self._drawn: object = None

    def run(self, remote: Remote, ended: Callable[[], bool] = lambda: False) -> None:
        """Until the user closes it, or until `ended`."""
        self._feed = PictureFeed(remote, self._view, platform_event_loop.notify, self._say)
        self._controls = Controls(remote, self._say)
        self._window.push_handlers(self)
        self._feed.start()
        try:
            while not (self._window.has_exit or ended()):
                if not self._feed.is_alive():
                    raise RuntimeError("The window can't follow the server.")
                platform_event_loop.step(POLL_S)  # on X11, a dropped file comes only by this
                self._window.dispatch_events()
                self._draw()
        finally:
            self._window.close()
            self._controls.close()
            self._feed.close()

    def on_key_press(self, symbol: int, modifiers: int) -> bool:
        """For what must not repeat while its key is down."""
        sight = self._sight()
        if symbol == key.SPACE:
            self._controls.stop()
        elif symbol == key.F5:
            self._controls.resume()
        elif symbol in (key.H, key.F1) or (symbol == key.ESCAPE and self._listing_keys):
            self._listing_keys = not self._listing_keys
        elif symbol == key.HOME:
            self._look_at(replace(self._view, zoom=1, centre=(0.5, 0.5), stops=0))
        elif symbol == key.P and sight:
            self._controls.save_picture(sight.lit, self._view)
        elif (symbol == key.F2 or (symbol == key.S and modifiers & key.MOD_CTRL)) and sight:
            self._controls.save_rig(sight.status["start_id"])
        else:
            return False
        return True

    def on_text(self, text: str) -> None:
        if (sight := self._sight()) is None:
            return
        letter, view = text.lower(), self._view
        if letter in NUDGES:
            nudge, times = NUDGES[letter], 10 if text.isupper() else 1
            nudge = replace(nudge, x=nudge.x * times, y=nudge.y * times, laser=self._chosen_laser(sight))
            self._controls.nudge(nudge, sight.status["start_id"])
        elif letter in LASERS:
            self._laser = LASERS[letter]
        elif text in LIGHTS:
            self._look_at(replace(view, light=LIGHTS[text]))
        elif text in ("+", "=", "-"):
            self._look_at(view.zoomed(sight.lit.picture, inwards=text != "-"))
        elif text in (",", "."):
            self._look_at(view.exposed(1 if text == "." else -1))

    def on_text_motion(self, motion: int) -> None:
        steps_mm = {key.MOTION_UP: 1, key.MOTION_DOWN: -1, key.MOTION_PREVIOUS_PAGE: 10, key.MOTION_NEXT_PAGE: -10}
        if motion in steps_mm:
            self._look_at(self._view.refocused(steps_mm[motion]))

    def on_text_motion_select(self, motion: int) -> None:
        ways = {key.MOTION_UP: (-1, 0), key.MOTION_DOWN: (1, 0), key.MOTION_LEFT: (0, -1), key.MOTION_RIGHT: (0, 1)}
        if motion in ways and (sight := self._sight()):
            self._look_at(self._view.panned(sight.lit.picture, (PAN_PX * ways[motion][0], PAN_PX * ways[motion][1])))

    def on_mouse_scroll(self, x: int, y: int, across: float, up: float) -> None:
        if up and (sight := self._sight()):
            place, about_px = self._pane_at(x, y)
            self._look_at(self._view.zoomed(sight.panes[place].picture, up > 0, about_px))

    def on_mouse_drag(self, x: int, y: int, right: int, up: int, *buttons: int) -> None:
        if sight := self._sight():
            self._look_at(self._view.panned(sight.panes[self._pane_at(x, y)[0]].picture, (up, -right)))

    def on_file_drop(self, x: int, y: int, paths: list[str]) -> None:
        self._controls.send(paths)

    def on_expose(self) -> None:
        self._drawn = None

    def _pane_at(self, x: int, y: int) -> tuple[int, tuple[float, float]]:
        size = self._window.get_framebuffer_size()
        return layout.pane_at(size, x, size[1] - 1 - y)

    def _look_at(self, view: View) -> None:
        self._view = view
        self._feed.look_at(view)

    def _say(self, words: str, failure: bool = False) -> None:
        """From any thread."""
        self._notice = time.monotonic(), words, failure
        platform_event_loop.notify()

    def _silent_s(self) -> float:
        asked_at = self._feed.asked_at
        return time.monotonic() - asked_at if asked_at else 0

    def _sight(self) -> Sight | None:
        """None while what the panel shows is unknown."""
        return self._feed.sight if self._silent_s() < SILENT_S else None

    def _chosen_laser(self, sight: Sight) -> int | None:
        return self._laser if sight.status["shape"][0] > 1 else None

    def _draw(self) -> None:
        size, sight = self._window.get_framebuffer_size(), self._sight()
        if layout.pane_in(size) != self._view.pane:
            self._look_at(replace(self._view, pane=layout.pane_in(size)))
        panes, foot = sight.panes if sight else (), self._foot(sight)
        if (drawn := (size, self._listing_keys, foot, *map(id, panes))) == self._drawn:
            return
        self._drawn, self._panes = drawn, panes  # kept, so that their ids are not used again
        picture = layout.compose(size, [(pane.title, pane.image) for pane in panes], foot)
        if self._listing_keys:
            layout.list_keys(picture, KEYS)
        self._canvas.draw_picture(picture.tobytes("raw", "BGRA"), size)

    def _foot(self, sight: Sight | None) -> list[Line]:
        said_at, words, failure = self._notice
        notice = [(words, ALARM if failure else INK)] if words and time.monotonic() < said_at + NOTICE_S else []
        if sight is None:
            if self._feed.trouble or self._silent_s() >= SILENT_S:
                cause = self._feed.trouble or "Waiting for the server."
                return [[("NO ANSWER", ALARM), (f"{cause} What the panel shows is unknown.", INK)], [], [], notice]
            return [[("Starting.", INK)], [], [], notice]
        status, laser = sight.status, self._chosen_laser(sight)
        alerts = [(one, WARNING if one in ("UNSAVED", "HELD") else ALARM) for one in health.alerts(status)]
        clients = [one for one in status["clients"] if one != self._feed.client_name]
        chosen = ["All colours" if laser is None else CHANNELS[laser].title()] * (status["shape"][0] > 1)
        steering, iris, *trims = nudges.describe(status, laser)
        return [
            [*alerts, (health.last_frame(status), INK)],
            [(health.counts(status), INK), (f"Other clients: {len(clients)}", INK), ("H lists the keys", INK)],
            [(steering, INK), (iris, INK), *((one, WARNING) for one in chosen), *((one, INK) for one in trims)],
            notice or _last_error(status),
        ]


def _last_error(status: dict[str, Any]) -> Line:
    if status["screen_fault"]:
        return [(status["screen_fault"], ALARM)]
    fresh = status["last_error"] and status["last_error"]["age_s"] < FRESH_ERROR_S
    return [(f"Last error: {health.last_error(status)}", ALARM if fresh else INK)]

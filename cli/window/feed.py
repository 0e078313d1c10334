"""The thread that follows a server and simulates its light, so that the keys never wait for either."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from holoserve.calibration.bench import Bench
from holoserve.cli.health import Status
from holoserve.cli.window.nudges import is_far_field
from holoserve.cli.window.panes import Lit, Pane, phase_pane
from holoserve.cli.window.remote import Remote
from holoserve.cli.window.view import View
from holoserve.clients import HoloserveError
from holoserve.optics.levels import Levels
from holoserve.pipeline.preview import Preview
from holoserve.pipeline.remote_rig import RemoteRig

FASTEST_S, WANTED_S, IDLE_S, RETRY_S = 1 / 30, 0.18, 0.1, 1.0  # between looks at the server
# Of all the cores: what the window takes under a stream, and what it may take to keep up the wanted rate.
USUAL_SHARE, MOST_SHARE = 0.12, 0.17
STATES = {"stopped": "The panel is stopped.", "held": "A client holds the panel."}


log = logging.getLogger(__name__)
_bench = cache(Bench)


@dataclass(frozen=True)
class Sight:
    status: Status
    lit: Lit
    panes: tuple[Pane, Pane]


def period_s(work_s: float, cores: int) -> float:
    """From one picture to the next, if each takes this much of one core."""
    return max(FASTEST_S, min(WANTED_S, work_s / (USUAL_SHARE * cores)), work_s / (MOST_SHARE * cores))


class PictureFeed(threading.Thread):
    """Other threads read `sight`, `trouble` and `asked_at`. `changed` is called whenever there is more to draw."""

    def __init__(self, remote: Remote, view: View, changed: Callable[[], None], say: Callable[[str], None]) -> None:
        super().__init__(name="holoserve-feed", daemon=True)
        self._remote, self._client, self._view, self._changed, self._say = remote, remote.client(), view, changed, say
        self._woken, self._closing = threading.Event(), False
        self._status: Status = {}
        self._rig: tuple[object, Preview] | None = None  # each of these with what it was made for
        self._cycle: tuple[object, Levels] | None = None
        self._lit: tuple[object, Lit] | None = None
        self._drawn: object = None
        self.client_name = self._client.name
        self.sight: Sight | None = None
        self.trouble: str | None = None
        self.asked_at: float | None = None  # while an answer is awaited

    def look_at(self, view: View) -> None:
        self._view = view
        self._woken.set()

    def close(self) -> None:
        self._closing = True
        self._woken.set()
        while self.is_alive() and self.asked_at is None:  # a server that has gone isn't waited for
            self.join(FASTEST_S)

    def run(self) -> None:
        worked_s, works_s = time.process_time(), deque([0.0], maxlen=2)
        while not self._closing:
            self._woken.clear()
            began = time.monotonic()
            try:
                drew = self._look(self._view)
            except HoloserveError as error:
                self._lose(error)
                rest_s = RETRY_S
            else:
                # The less of two, since a new rig or a kernel to compile is no reason to rest.
                works_s.append(time.process_time() - worked_s)
                rest_s = period_s(min(works_s), os.cpu_count() or 1) if drew else IDLE_S
            worked_s = time.process_time()
            self._changed()
            self._woken.wait(began + rest_s - time.monotonic())
        self._client.close()

    def _ask[Answer](self, request: Callable[[], Answer]) -> Answer:
        self.asked_at = time.monotonic()
        try:
            return request()
        finally:
            self.asked_at = None
            if self._closing:
                raise SystemExit  # which ends this thread alone

    def _look(self, view: View) -> bool:
        """Whether there are new pictures."""
        self._notice(status := self._ask(self._client.status))
        rig, frames = (status["start_id"], status["revision"]), status["frames"]
        if self._rig is None or self._rig[0] != rig:
            self._rig = rig, self._preview(RemoteRig.of(self._ask(self._client.calibration)))
        frame = status["start_id"], frames["presented"], frames["failed"]  # black goes up even if it fails
        if self._cycle is None or self._cycle[0] != frame:
            self._cycle = frame, self._ask(lambda: self._client.snapshot("cycle"))
        preview, cycle = self._rig[1], self._cycle[1]
        kind = view.light or ("far" if is_far_field(status) else "near")
        light = rig, frame, kind, view.focus_mm
        if self._lit is None or self._lit[0] != light:
            self._lit = light, Lit.of(cycle, preview, kind, view.focus_mm)
        if self.sight and self._drawn == (light, view):
            self.sight = replace(self.sight, status=status)
            return False
        self.sight = Sight(status, lit := self._lit[1], (phase_pane(cycle[0], preview, view), lit.pane(view)))
        self._drawn = light, view
        return True

    def _preview(self, remote: RemoteRig) -> Preview:
        rig, simulator = remote.rig, remote.simulator()
        if self._remote.bench_seed is not None:
            bench = _bench(rig.panel, rig.slm.wavelengths_nm, rig.level_count, self._remote.bench_seed)
            panels = bench.seen_along([beam.flipped(rig.flipped_axes) for beam in rig.beams])
            simulator = replace(simulator, panels=panels, flipped_axes=())
        return Preview(simulator, rig.panel)

    def _notice(self, status: Status) -> None:
        """Say each change once."""
        before, self._status = self._status, status
        news = [words for state, words in STATES.items() if status[state] and not before.get(state)]
        if before and before["start_id"] != status["start_id"]:
            news.insert(0, "The server has restarted.")
        elif self.trouble:
            news.insert(0, "The server answers again.")
        self.trouble = None
        for words in news:
            log.info("%s", words)
            self._say(words)

    def _lose(self, error: HoloserveError) -> None:
        """What the panel shows is no longer known, so the old pictures go."""
        cause = f"No answer from {self._remote.address}." if error.code == "timeout" else error.message
        if not self.trouble:
            log.info("%s Trying again until it answers.", cause)
        self.sight, self.trouble = None, cause

"""The display's loop: it swaps what the schedule says, and reports what was really swapped."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from holoserve.optics.levels import Levels, as_levels
from holoserve.pipeline import Pipeline
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Event, SnapshotForm
from holoserve.server.displays.display import Display
from holoserve.server.displays.refresh import RefreshClock
from holoserve.server.displays.schedule import Player, Turns
from holoserve.server.frame_log import Entry, FrameLog
from holoserve.server.queues import POLL_S, NewestSlot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Encoded:
    entry: Entry | None  # None for the pattern at start-up
    cycle: Tensor  # (N, C, H, W), on the backend's device
    pipeline: Pipeline
    release: Callable[[], None] = lambda: None  # gives the memory back
    index: int | None = None  # in a sequence
    black: bool = False
    encoded_at: float = field(default_factory=time.perf_counter)

    @property
    def frame(self) -> int:
        return self.entry.frame if self.entry else 0

    @property
    def keeps_changing(self) -> bool:
        return len(self.cycle) > 1 or self.pipeline.rig.sequential


def resting_black(pipeline: Pipeline) -> Tensor:
    """What a display shows while no colours take turns."""
    return pipeline.black.array[:1] if pipeline.rig.sequential else pipeline.black.array


class Presenter:
    def __init__(self, display: Display, idle: Encoded, frames: FrameLog, publish: Callable[[Event], None]) -> None:
        self._display, self._frames, self._publish = display, frames, publish
        self._clock, self._turns = RefreshClock(display.refresh), Turns()
        self._ready, self._new_black = NewestSlot[Encoded | Player](), NewestSlot[Tensor]()
        self._panel_lock, self._offering = threading.Lock(), threading.Lock()
        self._newest = 0  # of the frames offered
        self._shown, self._hologram, self._lasers = idle, 0, slice(None)  # and the part of it that is on the panel
        self.screen_fault: str | None = None
        self._swap(idle)

    def offer(self, item: Encoded | Player) -> None:
        """From any thread. The newest wins, even if an older one is finished later."""
        with self._offering:
            frame = item.frame if isinstance(item, Encoded) else self._newest
            displaced = item if frame < self._newest else self._ready.put(item)
            self._newest = max(self._newest, frame)
        if isinstance(displaced, Player):
            displaced.end()
        elif displaced and displaced.entry:
            displaced.release()
            self._frames.supersede(displaced.entry)

    def set_black(self, pipeline: Pipeline) -> None:
        """From any thread: what the display should leave on the panel if the server dies."""
        self._new_black.put(resting_black(pipeline))

    def snapshot(self, form: SnapshotForm) -> tuple[int, Levels]:
        """The number of the frame on the panel (0 before the first), and a copy of it."""
        with self._panel_lock:
            shown = self._shown
            levels = shown.cycle if form == "cycle" else shown.cycle[self._hologram]
            if form == "signal":
                levels = shown.pipeline.rig.signal.planes(levels[self._lasers]).expand(3, -1, -1).contiguous()
            return shown.frame, as_levels(levels.to("cpu", copy=True))

    def run(self, stop: threading.Event) -> None:
        while self._alive(stop):
            changing, sequential = self._shown.keeps_changing, self._shown.pipeline.rig.sequential
            if sequential:  # a new frame must not cut a colour short
                time.sleep(self._clock.time_to_next_s())
            item = self._ready.take(self._clock.time_to_next_s() if changing else POLL_S)
            if item and not sequential:
                self._clock.restart()
            if isinstance(item, Player):
                self._play(item, stop)
            elif item and item.entry and self._check_screen():
                self._refuse(item, item.entry)
            elif item or changing:
                self._swap(item)

    def _alive(self, stop: threading.Event) -> bool:
        if (black := self._new_black.take(0)) is not None:
            self._display.set_black(black)
        if not stop.is_set():
            self._display.keep_alive()
        self._check_screen()
        return not stop.is_set()

    def _check_screen(self) -> str | None:
        former, self.screen_fault = self.screen_fault, self._display.fault()
        if bool(former) != bool(self.screen_fault):
            log.warning("%s", self.screen_fault or "The screen is right again.")
            self._frames.vacate(self._screen_error())
            self._announce(None, missed=0)
        return self.screen_fault

    def _screen_error(self) -> HoloserveError | None:
        return HoloserveError("bad_screen", self.screen_fault) if self.screen_fault else None

    def _refuse(self, item: Encoded, entry: Entry) -> None:
        """Black goes up all the same, so that it is there when the screen recovers."""
        if item.black:
            self._swap(item)
        else:
            item.release()
            self._frames.fail(entry, HoloserveError("bad_screen", str(self.screen_fault)))

    def _swap(self, new: Encoded | None) -> int:
        """Show a new frame, or the present one's next turn. Return how many refreshes the last swap stayed for."""
        shown = new or self._shown
        if new:
            self._turns.begin_frame()
            self._frames.vacate()
        hologram, laser = self._turns.take(shown.pipeline.rig, len(shown.cycle))
        lasers = slice(None) if laser is None else slice(laser, laser + 1)
        self._display.swap(shown.cycle[hologram, lasers])
        passed = self._clock.tick()
        with self._panel_lock:
            if new:
                self._shown.release()
            self._shown, self._hologram, self._lasers = shown, hologram, lasers
        self._announce(laser, missed=passed - 1)
        if new and new.entry:
            if new.index is None:
                self._frames.supersede_before(new.entry)
            if error := self._screen_error():
                self._frames.fail(new.entry, error)
            else:
                self._frames.present(new.entry, new.encoded_at)
        return passed

    def _announce(self, laser: int | None, missed: int) -> None:
        shown, fault = self._shown, bool(self.screen_fault)
        facts = {"frame": shown.frame, "refresh": self._clock.count, "missed": missed}
        lit = None if fault else laser
        self._publish(Event(laser=lit, index=shown.index, time_s=time.time(), stopped=False, fault=fault, **facts))

    def _play(self, player: Player, stop: threading.Event) -> None:
        player.report.vsync, pipeline = self._display.refresh.vsync, player.pipeline
        self._turns.begin_colour(pipeline.rig)
        while self._alive(stop):
            time.sleep(self._clock.time_to_next_s())
            if player.stopping or self.screen_fault:
                break
            new = None
            if player.due:
                if (index := player.upcoming) is None:
                    player.report.finished = True
                    break
                now = time.perf_counter()
                entry = self._frames.accept(pipeline, now, self._frames.arrival(player.sender, "sequence", now))
                new = Encoded(entry, player.cycles[index], pipeline, index=index)
            player.swapped(self._swap(new))
        player.end(self._screen_error())

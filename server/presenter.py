"""The display's loop: what is on the panel, and what takes its turn at each refresh."""

import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from holoserve.optics.levels import Levels, as_levels
from holoserve.pipeline import Pipeline
from holoserve.protocol.messages import Event, SnapshotForm
from holoserve.server.displays.display import Display
from holoserve.server.displays.refresh import RefreshClock
from holoserve.server.events import Events
from holoserve.server.handover import POLL_S, NewestSlot
from holoserve.server.ledger import Entry, Ledger
from holoserve.server.sequences import Run


@dataclass(frozen=True)
class Encoded:
    entry: Entry | None  # None for the pattern at start-up
    cycle: Tensor  # (N, C, H, W), on the backend's device
    pipeline: Pipeline
    release: Callable[[], None] = lambda: None  # gives the memory back
    index: int | None = None  # in a sequence
    encoded_at: float = field(default_factory=time.perf_counter)

    @property
    def keeps_changing(self) -> bool:
        return len(self.cycle) > 1 or self.pipeline.rig.sequential


class Presenter:
    def __init__(
        self, display: Display, idle: Encoded, ledger: Ledger, events: Events, wake: Callable[[], None]
    ) -> None:
        self._display, self._ledger, self._events, self._wake = display, ledger, events, wake
        self._clock = RefreshClock(display.refresh)
        self._ready: NewestSlot[Encoded | Run] = NewestSlot()
        self._panel_lock, self._offering = threading.Lock(), threading.Lock()
        self._newest = 0  # of the frames offered
        self._shown = idle
        self._hologram, self._laser = 0, slice(None)  # the part of it that is on the panel
        self._swaps, self._first_swap = 0, 0  # in all, and before this frame
        self._swap(idle)

    def offer(self, item: Encoded | Run) -> None:
        """From any thread. The newest wins, even if an older one is finished later."""
        with self._offering:
            frame = item.entry.frame if isinstance(item, Encoded) and item.entry else self._newest
            displaced = item if frame < self._newest else self._ready.put(item)
            self._newest = max(self._newest, frame)
        if isinstance(displaced, Run):
            self._end(displaced)
        elif displaced and displaced.entry:
            displaced.release()
            self._ledger.supersede(displaced.entry)

    def snapshot(self, form: SnapshotForm) -> tuple[int, Levels]:
        """The number of the frame on the panel (0 before the first), and a copy of it."""
        with self._panel_lock:
            shown = self._shown
            levels = shown.cycle if form == "cycle" else shown.cycle[self._hologram]
            if form == "signal":
                levels = shown.pipeline.rig.signal.planes(levels[self._laser]).expand(3, -1, -1).contiguous()
            return shown.entry.frame if shown.entry else 0, as_levels(levels.to("cpu", copy=True))

    def run(self, stop: threading.Event) -> None:
        while self._alive(stop):
            changing = self._shown.keeps_changing
            if self._shown.pipeline.rig.sequential:  # a new frame must not cut a colour short
                time.sleep(self._clock.time_to_next_s())
            item = self._ready.take(self._clock.time_to_next_s() if changing else POLL_S)
            if item and not self._shown.pipeline.rig.sequential:
                self._clock.restart()
            if isinstance(item, Run):
                self._play(item, stop)
            elif item or changing:
                self._swap(item)

    def _swap(self, new: Encoded | None) -> int:
        """Show a new frame, or the present one's next turn. Return how many refreshes the last swap stayed for."""
        shown = new or self._shown
        rig = shown.pipeline.rig
        if new:
            self._first_swap = self._swaps
            self._ledger.vacate()
            self._display.begin_frame(new.cycle, new.pipeline.simulator)
        laser, turn = None, self._swaps - self._first_swap
        if rig.sequential:  # the colours go round whatever frames come, or a fast stream would be all red
            laser = rig.lit_lasers[self._swaps // rig.slm.colour_refreshes % len(rig.lit_lasers)]
            turn //= rig.slm.colour_refreshes * len(rig.lit_lasers)
        hologram, lasers = turn % len(shown.cycle), slice(None) if laser is None else slice(laser, laser + 1)
        self._display.swap(shown.cycle[hologram, lasers])
        passed = self._clock.tick()
        self._swaps += 1
        facts = {"frame": shown.entry.frame if shown.entry else 0, "refresh": self._clock.count, "missed": passed - 1}
        self._events.publish(Event(laser=laser, index=shown.index, time_s=time.time(), stopped=False, **facts))
        with self._panel_lock:
            if new:
                self._shown.release()
            self._shown, self._hologram, self._laser = shown, hologram, lasers
        if new and new.entry:
            self._ledger.present(new.entry, new.encoded_at)
        return passed

    def _alive(self, stop: threading.Event) -> bool:
        if not stop.is_set() and not self._display.keep_alive(self._ledger.statistics):
            stop.set()
        return not stop.is_set()

    def _play(self, run: Run, stop: threading.Event) -> None:
        run.report.vsync, pipeline = self._display.refresh.vsync, run.pipeline
        frames = itertools.chain.from_iterable(itertools.repeat(tuple(enumerate(run.cycles)), run.repeats))
        upcoming, stayed = next(frames, None), 0  # refreshes that the frame on the panel has had, or is sure of
        while self._alive(stop):
            time.sleep(self._clock.time_to_next_s())
            if run.stop.is_set():
                break
            if 0 < stayed < run.refreshes:
                stayed += self._swap(None)
                continue
            if upcoming is None:
                run.report.finished = True
                break
            entry = self._ledger.accept(pipeline.revision, time.perf_counter(), pipeline.rig.slm.settle_ms)
            extra = stayed + self._swap(Encoded(entry, upcoming[1], pipeline, index=upcoming[0])) - 1 - run.refreshes
            if run.report.shown and extra:
                run.overstayed(run.report.shown - 1, extra)
            run.report.shown += 1
            upcoming, stayed = next(frames, None), 1
        self._end(run)

    def _end(self, run: Run) -> None:
        run.over, run.cycles = True, ()
        self._wake()

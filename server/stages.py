"""The encoder's loop and the display's loop: a frame's path after the socket."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from holoserve.models.exposure import SmoothExposure
from holoserve.optics.levels import Levels
from holoserve.pipeline import Pipeline
from holoserve.pipeline.frame import Frame
from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.display import Display
from holoserve.server.handover import Buffers, NewestSlot
from holoserve.server.ledger import Entry, Ledger

POLL_S = 0.05  # how often an idle loop looks for events and for the order to stop

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    entry: Entry
    frame: Frame
    pipeline: Pipeline  # the one that it was checked against
    stream: SmoothExposure
    release: Callable[[], None]  # frees the memory that the frame lies in
    queued_at: float = field(default_factory=time.perf_counter)


@dataclass(frozen=True)
class Encoded:
    entry: Entry
    cycle: Tensor  # (N, C, H, W), on the backend's device
    pipeline: Pipeline
    encoded_at: float = field(default_factory=time.perf_counter)


class Stages:
    def __init__(self, ledger: Ledger, idle_levels: Tensor, stop: threading.Event) -> None:
        self._ledger, self._stop = ledger, stop
        self._waiting: NewestSlot[Job] = NewestSlot()
        self._ready: NewestSlot[Encoded] = NewestSlot()
        self._buffers = Buffers(idle_levels.new_empty)
        self._panel_lock = threading.Lock()
        self._frame, self._cycle, self._refresh = 0, idle_levels[None].clone(), 0  # what is on the panel

    def submit(self, job: Job) -> None:
        if displaced := self._waiting.put(job):
            displaced.release()
            self._ledger.supersede(displaced.entry)

    def snapshot(self) -> tuple[int, Levels]:
        """The number of the frame on the panel (0 before the first), and a copy of its levels."""
        with self._panel_lock:
            return self._frame, self._cycle[self._refresh].to("cpu", copy=True).numpy()

    def run_encoder(self) -> None:
        while not self._stop.is_set():
            if job := self._waiting.take(POLL_S):
                self._encode(job)

    def _encode(self, job: Job) -> None:
        queue_ms, shape = 1e3 * (time.perf_counter() - job.queued_at), job.pipeline.cycle_shape(job.frame)
        try:
            try:
                cycle = self._buffers.take(math.prod(shape)).reshape(shape)
                rendered = job.pipeline.render(job.frame, cycle, job.stream)
            finally:
                job.release()
        except Exception as error:  # whatever it is, the panel keeps its last good frame
            log.exception("Frame %d failed", job.entry.frame)
            cause = error if isinstance(error, HoloserveError) else f"{type(error).__name__}. See the server's log"
            self._ledger.fail(job.entry, HoloserveError("failed", f"Frame {job.entry.frame} failed: {cause}."))
            return
        self._ledger.note(job.entry, {"queue": queue_ms, **rendered.timing_ms}, rendered.full_scale)
        if displaced := self._ready.put(Encoded(job.entry, cycle, job.pipeline)):
            self._buffers.give_back(displaced.cycle.flatten())
            self._ledger.supersede(displaced.entry)

    def run_display(self, display: Display) -> None:
        while not self._stop.is_set() and display.keep_alive(self._ledger.statistics):
            cycling = len(self._cycle) > 1
            if encoded := self._ready.take(display.pause_s if cycling else POLL_S):
                self._ledger.vacate()
                display.present(encoded.cycle, encoded.pipeline.simulator)
                with self._panel_lock:
                    self._buffers.give_back(self._cycle.flatten())
                    self._frame, self._cycle, self._refresh = encoded.entry.frame, encoded.cycle, 0
                self._ledger.present(encoded.entry, encoded.encoded_at)
            elif cycling:
                refresh = (self._refresh + 1) % len(self._cycle)
                display.advance(self._cycle[refresh])
                with self._panel_lock:
                    self._refresh = refresh

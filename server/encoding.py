"""The encoder's loop."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from holoserve.pipeline import Pipeline
from holoserve.pipeline.frames import Frame, Stream
from holoserve.pipeline.pipeline import Rendered
from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.presenter import Encoded, Presenter
from holoserve.server.frame_log import Entry, FrameLog
from holoserve.server.queues import POLL_S, Buffers, NewestSlot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    frame: Frame
    pipeline: Pipeline  # the one that it was checked against
    stream: Stream | None = None
    release: Callable[[], None] = lambda: None  # frees the memory that the frame lies in
    intact: Callable[[], bool] = lambda: True  # whether that memory has surely been left alone
    queued_at: float = field(default_factory=time.perf_counter)


class Encoding:
    def __init__(self, frames: FrameLog, presenter: Presenter, allocate: Callable[[int], Tensor]) -> None:
        self._frames, self._presenter, self._allocate = frames, presenter, allocate
        self._waiting: NewestSlot[tuple[Entry, Job]] = NewestSlot()
        self._buffers = Buffers(allocate)
        self._rendering = threading.Lock()

    def submit(self, entry: Entry, job: Job) -> None:
        if displaced := self._waiting.put((entry, job)):
            self.drop(*displaced)

    def drop(self, entry: Entry, job: Job) -> None:
        job.release()
        self._frames.supersede(entry)

    def blank(self, entry: Entry, pipeline: Pipeline) -> None:
        """Black doesn't wait for an encoder that may be slow or stuck."""
        if displaced := self._waiting.take(0):
            self.drop(*displaced)
        self._presenter.offer(Encoded(entry, pipeline.black.array[None], pipeline, black=True))

    def encode_ahead(self, job: Job) -> Tensor:
        """From any thread: levels to keep."""
        return self._render(job, self._allocate)[0]

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if waiting := self._waiting.take(POLL_S):
                self._encode(*waiting)

    def _render(self, job: Job, allocate: Callable[[int], Tensor]) -> tuple[Tensor, Rendered]:
        shape = job.pipeline.cycle_shape(job.frame)
        try:
            cycle = allocate(math.prod(shape)).view(shape)
            with self._rendering:
                rendered = job.pipeline.render(job.frame, cycle, job.stream)
            if not job.intact():
                raise HoloserveError("failed", "its client left before the shared array had been read")
            return cycle, rendered
        finally:
            job.release()

    def _encode(self, entry: Entry, job: Job) -> None:
        queue_ms = 1e3 * (time.perf_counter() - job.queued_at)
        try:
            cycle, rendered = self._render(job, self._buffers.take)
        except Exception as error:  # whatever it is, the panel keeps its last good frame
            log.exception("Frame %d failed", entry.frame)
            cause = error if isinstance(error, HoloserveError) else f"{type(error).__name__}. See the server's log"
            self._frames.fail(entry, HoloserveError("failed", f"Frame {entry.frame} failed: {cause}."))
            return
        self._frames.note(entry, {"queue": queue_ms, **rendered.timing_ms}, rendered.full_scale, rendered.prediction)
        self._presenter.offer(Encoded(entry, cycle, job.pipeline, lambda: self._buffers.give_back(cycle.flatten())))

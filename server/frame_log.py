"""What became of every frame, and how long it took."""

import threading
import time
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from holoserve.pipeline import Pipeline
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Receipt, State
from holoserve.server.error_log import ErrorLog
from holoserve.server.queues import Signal

REMEMBERED_FRAMES = 4096
TIMED_FRAMES = 256
RATE_WINDOW_S = 2.0
LEAST_STREAM = 5  # frames from one sender, each within that window of the last


@dataclass(frozen=True)
class Arrival:
    """How a frame's input came. A redraw has the same."""

    sender: str
    kind: str
    at: float
    run: int  # how many frames its sender has sent without a pause


@dataclass
class Entry:
    frame: int
    revision: int
    received_at: float
    settle_s: float
    arrival: Arrival
    state: State = "accepted"
    full_scale: float | None = None
    prediction: dict[str, float] = field(default_factory=dict)
    timing_ms: dict[str, float] = field(default_factory=dict)
    error: HoloserveError | None = None
    settles_at: float | None = None
    replaced_at: float | None = None
    landed: Signal = field(default_factory=Signal)  # presented, superseded or failed
    replaced: Signal = field(default_factory=Signal)

    def time_to_settle_s(self) -> float:
        """0 or less once it has settled, or never will."""
        return 0 if self.settles_at is None or self.replaced_at else self.settles_at - time.perf_counter()


def _rank(ranked: list[float], share: float) -> float:
    return round(ranked[round(share * (len(ranked) - 1))], 3)


def _described(entry: Entry, now: float) -> dict[str, Any]:
    arrival = entry.arrival
    facts = {"frame": entry.frame, "kind": arrival.kind, "sender": arrival.sender}
    return facts | {"age_s": round(now - arrival.at, 3), "streamed": arrival.run >= LEAST_STREAM}


class FrameLog:
    """Safe to call from all three loops."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[int, Entry] = OrderedDict()
        self._in_flight: dict[int, Entry] = {}
        self._counts: Counter[str] = Counter()
        self._timings: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=TIMED_FRAMES))
        self._presented_at: deque[float] = deque(maxlen=TIMED_FRAMES)
        self._on_panel: Entry | None = None
        self._last_presented: Entry | None = None
        self._last_arrival = Arrival("", "", 0, 0)
        self.errors = ErrorLog()

    def arrival(self, sender: str, kind: str, at: float) -> Arrival:
        with self._lock:
            last = self._last_arrival
            going_on = (last.sender, last.kind) == (sender, kind) and at < last.at + RATE_WINDOW_S and kind != "black"
            self._last_arrival = Arrival(sender, kind, at, 1 + last.run * going_on)
            return self._last_arrival

    def accept(self, pipeline: Pipeline, received_at: float, arrival: Arrival) -> Entry:
        with self._lock:
            self._counts["accepted"] += 1
            settle_s = pipeline.rig.slm.settle_ms / 1e3
            entry = Entry(self._counts["accepted"], pipeline.revision, received_at, settle_s, arrival)
            entry.timing_ms["check"] = 1e3 * (time.perf_counter() - received_at)
            self._entries[entry.frame] = self._in_flight[entry.frame] = entry
            if len(self._entries) > REMEMBERED_FRAMES:
                self._entries.popitem(last=False)
            return entry

    def note(
        self, entry: Entry, timing_ms: dict[str, float], full_scale: float | None, prediction: dict[str, float]
    ) -> None:
        with self._lock:
            entry.timing_ms |= timing_ms
            entry.full_scale, entry.prediction = full_scale, prediction

    def supersede(self, entry: Entry) -> None:
        self._finish(entry, "superseded")

    def supersede_before(self, entry: Entry) -> None:
        """Even a frame that is stuck in the encoder, since it can no longer be shown."""
        with self._lock:
            older = [one for frame, one in self._in_flight.items() if frame < entry.frame]
        for one in older:
            self.supersede(one)

    def fail(self, entry: Entry, error: HoloserveError) -> None:
        self.errors.note(error, entry.arrival.sender)
        self._finish(entry, "failed", error)

    def vacate(self, error: HoloserveError | None = None) -> None:
        """The panel is about to change, or has a fault, so the frame on it can no longer settle."""
        with self._lock:
            entry, self._on_panel = self._on_panel, None
            if entry:
                entry.replaced_at, entry.error = time.perf_counter(), error
        if entry:
            entry.replaced.set()

    def present(self, entry: Entry, encoded_at: float) -> None:
        now = time.perf_counter()
        with self._lock:
            entry.timing_ms |= {"display": 1e3 * (now - encoded_at), "total": 1e3 * (now - entry.received_at)}
            entry.settles_at, self._on_panel, self._last_presented = now + entry.settle_s, entry, entry
            self._presented_at.append(now)
            for stage, elapsed_ms in entry.timing_ms.items():
                self._timings[stage].append(elapsed_ms)
        self._finish(entry, "presented")

    def _finish(self, entry: Entry, state: State, error: HoloserveError | None = None) -> None:
        with self._lock:
            if self._in_flight.pop(entry.frame, None) is None:
                return
            entry.state, entry.error = state, error
            self._counts[state] += 1
        entry.landed.set()

    def find(self, frame: int) -> Entry:
        with self._lock:
            if frame not in self._entries:
                message = f"There is no record of frame {frame}. Ask about one of the last {REMEMBERED_FRAMES}."
                raise HoloserveError("unknown_frame", message)
            return self._entries[frame]

    def receipt(self, entry: Entry, *, settling: bool = False) -> Receipt:
        """With `settling`, a frame that has stayed on the panel for its settling time is "settled"."""
        with self._lock:
            state, shown_until = entry.state, entry.replaced_at or time.perf_counter()
            if settling and state == "presented" and entry.settles_at and entry.settles_at <= shown_until:
                state = "settled"
            timing_ms = {stage: round(elapsed_ms, 3) for stage, elapsed_ms in entry.timing_ms.items()}
        return Receipt(
            frame=entry.frame,
            state=state,
            revision=entry.revision,
            full_scale=entry.full_scale,
            timing_ms=timing_ms,
            **entry.prediction,
        )

    def in_flight(self) -> list[Signal]:
        """The landing of each frame that is still on its way."""
        with self._lock:
            return [entry.landed for entry in self._in_flight.values()]

    def statistics(self) -> dict[str, Any]:
        with self._lock:
            frames = {state: self._counts[state] for state in ("accepted", "presented", "superseded", "failed")}
            frames["in_flight"] = len(self._in_flight)
            timings = {stage: sorted(recent) for stage, recent in self._timings.items()}
            presented_at, last = list(self._presented_at), self._last_presented
        now = time.perf_counter()
        recent = [moment for moment in presented_at if now - moment < RATE_WINDOW_S]
        if len(recent) == 1:  # a slow stream still has a rate
            recent = presented_at[-2:]
        return {
            "frames": frames,
            "last_frame": last and _described(last, now),
            "last_error": self.errors.last(),
            "fps": round((len(recent) - 1) / (recent[-1] - recent[0]), 2) if len(recent) > 1 else 0.0,
            "timing_ms": {
                stage: {"p50": _rank(ranked, 0.5), "p99": _rank(ranked, 0.99)} for stage, ranked in timings.items()
            },
        }

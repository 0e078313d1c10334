"""The input of the latest frame, kept so that new settings can encode it again."""

import copy
import time
from dataclasses import dataclass, replace
from typing import Self

import msgspec

from holoserve.pipeline import Pipeline
from holoserve.pipeline.frames import Stream
from holoserve.pipeline.sections import Pattern
from holoserve.protocol.arrays import payload_bytes
from holoserve.protocol.messages import Show
from holoserve.server.encoding import Job
from holoserve.server.frame_log import Entry
from holoserve.server.network.frame_reader import FrameReader
from holoserve.server.network.sessions import Session
from holoserve.server.network.shared_memory import Slot

# An array that its client is about to reuse can be kept only as a copy, which a fast stream of large ones would feel.
ALWAYS_COPIED_BYTES = 2**20
STREAM_GAP_S = 0.25


@dataclass
class Sent:
    """A frame as it arrived. It is checked afresh for each redraw, since the rig decides what it means."""

    show: Show
    parts: list[memoryview]
    slot: Slot | None  # that the bytes lie in. Its client is told that it is busy, for as long as they do
    stream: Stream | None

    def leave_slot(self) -> None:
        if self.slot:
            self.parts, self.slot = [self.slot.payload[: payload_bytes(self.show)].copy().data], None

    def job(self, reader: FrameReader, pipeline: Pipeline) -> Job:
        self.leave_slot()
        show = msgspec.structs.replace(self.show, slot=None, reuse=False)
        job = reader.job(Session(b"", -1), show, list(self.parts), pipeline)
        return replace(job, stream=copy.deepcopy(self.stream))  # or each redraw would move a "smooth" one on


@dataclass(eq=False)
class Latest:
    entry: Entry | None  # None at start-up, and for a sequence
    source: Sent | Pattern | str  # or why it isn't kept

    @classmethod
    def black(cls, entry: Entry) -> Self:
        return cls(entry, Pattern(name="black"))

    @property
    def is_black(self) -> bool:
        return isinstance(self.source, Pattern) and self.source.name == "black"

    @property
    def slot(self) -> Slot | None:
        return self.source.slot if isinstance(self.source, Sent) else None

    def leave_slot_of(self, session: Session) -> None:
        """Before a lease ends, after which its memory is no longer the server's to read."""
        if isinstance(self.source, Sent) and self.slot and self.slot.name in session.slots:
            self.source.leave_slot()

    def notice_reuse(self, session: Session, show: Show) -> None:
        if self.slot and self.slot is session.slots.get(show.slot or ""):
            self.source = "its client has written over it"

    def followed_by(self, entry: Entry, sent: Sent) -> Latest:
        if sent.slot and sent.show.reuse:
            streaming = self.entry and time.perf_counter() < self.entry.received_at + STREAM_GAP_S
            if streaming and isinstance(self.source, Sent | str) and payload_bytes(sent.show) > ALWAYS_COPIED_BYTES:
                return Latest(entry, "it was streamed from a shared array, which its client may since have changed")
            sent.leave_slot()
        return Latest(entry, sent)

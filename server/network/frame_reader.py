"""From a show request's bytes, in its message or in a slot, to a checked frame for the encoder."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from holoserve.pipeline import Pipeline
from holoserve.pipeline.frames import Stream
from holoserve.protocol.arrays import Bytes, payload_bytes, views
from holoserve.protocol.copier import Copier
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Show
from holoserve.server.encoding import Job
from holoserve.server.network.sessions import Session
from holoserve.server.network.shared_memory import Slot
from holoserve.server.queues import Buffers, Signal

STREAM_GAP_S = 30.0  # of silence, after which a "smooth" exposure starts afresh
OPTIONS = "full_scale", "distance_mm", "bottom_up", "steer", "laser", "unit", "pattern"


def _slot_named(session: Session, name: str) -> Slot:
    if (slot := session.slots.get(name)) is None:
        raise HoloserveError("unknown_slot", "This connection holds no such slot. Lease one again.")
    if slot.busy:
        raise HoloserveError("bad_request", "That slot still holds a frame. Use one that isn't in busy_slots.")
    return slot


class FrameReader:
    def __init__(self, pin: Callable[[Bytes], Bytes]) -> None:
        self._buffers = Buffers(lambda nbytes: pin(np.empty(nbytes, np.uint8)))
        self._copier = Copier()

    def job(self, session: Session, show: Show, parts: list[memoryview], pipeline: Pipeline) -> Job:
        """It empties `parts`, so that the message's memory is free while the request waits."""
        slot = None if show.slot is None else _slot_named(session, show.slot)
        payload, release = self._payload(show, slot, parts)
        parts.clear()
        try:
            array, *depth = views(show, payload)
            options = {name: getattr(show, name) for name in OPTIONS}
            frame = pipeline.check(show.kind, array, **options, **{f"depth_{show.depth_unit}": one for one in depth})
        except Exception:
            release()
            raise
        if (now := time.perf_counter()) > session.shown_at + STREAM_GAP_S:
            session.stream = Stream(spots=session.stream.spots)  # traps may be held for any time
        session.shown_at = now
        stream = session.upload.stream if session.upload and show.sequence is not None else session.stream
        if not frame.array.is_cpu:
            release()  # it has been uploaded
            return Job(frame, pipeline, stream)
        # A client that gave up waiting may be writing to its shared array again.
        return Job(frame, pipeline, stream, release, lambda: not (slot and show.reuse and slot.released))

    def _payload(self, show: Show, slot: Slot | None, parts: list[memoryview]) -> tuple[Bytes, Callable[[], None]]:
        """The bytes, and the call that frees them."""
        needed, sent = payload_bytes(show), sum(map(len, parts))
        if slot and sent:
            raise HoloserveError("bad_request", "The request has both a slot and bytes. Send one or the other.")
        if (len(slot.payload) < needed) if slot else (sent != needed):
            raise HoloserveError(
                "wrong_size",
                f"A {show.dtype} array of shape {show.shape}{' with its depth map' * show.depth} is {needed} bytes, "
                f"but {len(slot.payload) if slot else sent} came. Send its raw bytes in the parts after the header.",
            )
        if slot:
            slot.freed = Signal()
            return slot.payload, slot.freed.set
        buffer = self._buffers.take(needed)
        self._copier.join(buffer, parts)
        return buffer, partial(self._buffers.give_back, buffer)

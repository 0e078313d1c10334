"""What each request does. Runs on the socket's thread, so nothing here waits."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import PurePath
from typing import Any, assert_never

import msgspec
import numpy as np

from holoserve.models.exposure import SmoothExposure
from holoserve.pipeline import Pipeline
from holoserve.pipeline.frame import Frame
from holoserve.pipeline.rig import PATH_KEYS
from holoserve.protocol.arrays import Bytes, payload_bytes, views
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Blank, Configure, Fate, Lease, Release, Show, Snapshot, Status, Wait
from holoserve.server.endpoint import Message, Pending, Reply
from holoserve.server.handover import Buffers
from holoserve.server.ledger import Entry, Ledger
from holoserve.server.pool import Pool
from holoserve.server.stages import Job, Stages

LEASE_S = 30.0  # of silence, after which a client's slots and exposure are dropped


@dataclass
class _Session:
    heard_at: float = 0.0
    stream: SmoothExposure = field(default_factory=SmoothExposure)


class Operations:
    def __init__(
        self,
        pipeline: Pipeline,
        stages: Stages,
        ledger: Ledger,
        wake: Callable[[], None],
        black: Frame,
        facts: dict[str, Any],
    ) -> None:
        self._pipeline, self._stages, self._ledger, self._wake = pipeline, stages, ledger, wake
        self._facts = {"version": version("holoserve"), **facts}
        self._black, pin = black, pipeline.backend.pin
        self._pool, self._buffers = Pool(pin), Buffers(lambda nbytes: pin(np.empty(nbytes, np.uint8)))
        self._sessions: dict[bytes, _Session] = {}
        self._builder = ThreadPoolExecutor(1, "holoserve-configure")
        self._last_build: Future[int] | None = None

    def handle(self, message: Message) -> Reply | Pending:
        self._sessions.setdefault(message.client, _Session()).heard_at = time.monotonic()
        match request := message.request:
            case Show():
                return self._show(message, request)
            case Blank():
                return self._submit(message, request.wait, self._pipeline, self._black, lambda: None)
            case Fate():
                return Reply(msgspec.structs.asdict(self._ledger.receipt(self._ledger.find(request.frame))))
            case Configure():
                return self._configure(request.rig)
            case Snapshot():
                frame, levels = self._stages.snapshot()
                return Reply({"frame": frame, "shape": levels.shape, "dtype": "uint8"}, [levels])
            case Status():
                return Reply(self._status())
            case Lease():
                slot = self._pool.lease(message.client, request.nbytes)
                return Reply({"slot": slot.name, "nonce": slot.nonce})
            case Release():
                self._pool.release(message.client, request.slot)
                return Reply({})
            case _:
                assert_never(request)

    def drop_silent_clients(self) -> None:
        deadline = time.monotonic() - LEASE_S
        for client in [client for client, session in self._sessions.items() if session.heard_at < deadline]:
            del self._sessions[client]
            self._pool.release(client)

    def close(self) -> None:
        self._builder.shutdown(wait=False, cancel_futures=True)
        self._pool.release()

    def _show(self, message: Message, show: Show) -> Pending:
        payload, release = self._payload(message, show)
        pipeline = self._pipeline
        try:
            array, *depth = views(show, payload)
            options: dict[str, Any] = {"full_scale": show.full_scale, "distance_mm": show.distance_mm}
            frame = pipeline.check(show.kind, array, depth_mm=depth[0] if depth else None, **options)
        except Exception:
            release()
            raise
        if not frame.array.is_cpu:  # it has been uploaded
            release()
            return self._submit(message, show.wait, pipeline, frame, lambda: None)
        pending = self._submit(message, show.wait, pipeline, frame, release)
        if not show.reuse:
            return pending
        return lambda: math.inf if show.slot in self._pool.busy_slots(message.client) else pending()

    def _payload(self, message: Message, show: Show) -> tuple[Bytes, Callable[[], None]]:
        """The frame's bytes, and the call that frees them."""
        needed, sent = payload_bytes(show), sum(len(part) for part in message.parts)
        slot = None if show.slot is None else self._pool.find(message.client, show.slot)
        if slot and sent:
            raise HoloserveError("bad_request", "The request has both a slot and bytes. Send one or the other.")
        if (len(slot.payload) < needed) if slot else (sent != needed):
            raise HoloserveError(
                "wrong_size",
                f"A {show.dtype} array of shape {show.shape}{' with its depth map' * show.depth} is {needed} bytes, "
                f"but {len(slot.payload) if slot else sent} came. Send its raw bytes in the parts after the header.",
            )
        if slot:
            slot.busy = True
            return slot.payload, slot.free
        buffer = self._buffers.take(needed)
        np.concatenate([np.frombuffer(part, np.uint8) for part in message.parts], out=buffer)
        return buffer, lambda: self._buffers.give_back(buffer)

    def _submit(
        self, message: Message, wait: Wait, pipeline: Pipeline, frame: Frame, release: Callable[[], None]
    ) -> Pending:
        client = message.client
        entry = self._ledger.accept(pipeline.revision, message.received_at, pipeline.rig.slm.settle_ms)
        self._stages.submit(Job(entry, frame, pipeline, self._sessions[client].stream, release))
        return lambda: self._receipt_when_due(entry, wait, client)

    def _receipt_when_due(self, entry: Entry, wait: Wait, client: bytes) -> Reply | float:
        receipt = self._ledger.receipt(entry, settling=wait == "settled")
        if receipt.state == "failed" and entry.error:
            raise entry.error
        if receipt.state == "accepted" and wait != "accepted":
            return math.inf
        if receipt.state == "presented" and wait == "settled" and entry.settles_at and not entry.replaced_at:
            return max(0, entry.settles_at - time.perf_counter())
        return Reply({**msgspec.structs.asdict(receipt), "busy_slots": self._pool.busy_slots(client)})

    def _configure(self, sections: dict[str, Any]) -> Pending:
        def build() -> int:
            successor = self._pipeline.reconfigured(sections)
            successor.warm_up()
            self._pipeline = successor
            return successor.revision

        self._last_build = built = self._builder.submit(build)
        built.add_done_callback(lambda _: self._wake())
        return lambda: Reply({"revision": built.result()}) if built.done() else math.inf

    def _status(self) -> dict[str, Any]:
        pipeline = self._pipeline
        rig = msgspec.to_builtins(pipeline.rig)
        for section, key in PATH_KEYS:  # clients have no need of this machine's folders
            rig[section][key] = [PurePath(name).name for name in rig[section][key]]
        return {
            **self._facts,
            "backend": pipeline.backend.name,
            "backend_reason": pipeline.backend_reason,
            "encoder": pipeline.description,
            "shape": pipeline.rig.shape,
            "rig": rig,
            "revision": pipeline.revision,
            "configuring": self._last_build is not None and not self._last_build.done(),
            **self._ledger.statistics(),
        }

"""The ROUTER socket: messages in, and one reply each out, now or when it is due."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import zmq

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import MAX_ARRAY_BYTES, MAX_HEADER_BYTES, AnyRequest, Blank, decode_request, request_id
from holoserve.server.access import Access
from holoserve.server.connections import Connections
from holoserve.server.inbox import Inbox
from holoserve.server.unread import UnreadArrays

POLL_MS = 200
MAX_WAITING = 256  # requests of one client; and replies that it hasn't read, after which ZeroMQ drops them

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    fields: dict[str, Any]
    parts: Sequence[Any] = ()


# Asked again after every wake-up. It gives the reply, or the most seconds to wait before the next asking.
Pending = Callable[[], Reply | float]


@dataclass(frozen=True)
class Message:
    client: bytes
    request: AnyRequest
    parts: list[memoryview]
    received_at: float


Handler = Callable[[Message], Reply | Pending]


@dataclass
class _Caller:
    envelope: list[bytes]
    echo: dict[str, Any] = field(default_factory=dict)


class Endpoint:
    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], address: str, access: Access) -> None:
        self._socket = context.socket(zmq.ROUTER)
        self._socket.rcvhwm = 4  # frames are large, and only the newest matters
        self._socket.sndhwm = MAX_WAITING
        self._socket.maxmsgsize = MAX_ARRAY_BYTES
        self._connections = Connections(self._socket)
        self.address = access.bind(self._socket, address, "--bind")
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._pending: list[tuple[_Caller, Pending]] = []
        self._inbox, self._unread = Inbox(self._socket), UnreadArrays()

    def wake(self) -> None:
        """From any thread: have the pending replies looked at again."""
        with contextlib.suppress(OSError):  # full means already awake; closed means stopped
            self._bell.send(b"!")

    def run(self, handle: Handler, part: Callable[[bytes], None], stop: threading.Event) -> None:
        poller = zmq.Poller()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._ear.fileno(), zmq.POLLIN)
        poller.register(self._connections.monitor, zmq.POLLIN)
        while not stop.is_set():
            due_ms = self._answer_pending()
            ready = dict(poller.poll(0 if self._inbox.waiting else due_ms))
            if self._ear.fileno() in ready:
                self._ear.recv(4096)
            for message, received_at in self._inbox.due():
                self._receive(message, received_at, handle)
            for client in self._connections.departed():
                part(client)
        self._answer_pending()
        for caller, _ in self._pending:
            self._refuse(caller, HoloserveError("stopping", "The server is stopping. Send this again once it is back."))

    def close(self) -> None:
        self._socket.disable_monitor()
        self._bell.close()
        self._ear.close()

    def _receive(self, message: list[zmq.Frame], received_at: float, handle: Handler) -> None:
        client, *frames = message
        self._connections.heard(client.bytes, frames[-1].get(zmq.SRCFD))
        # REQ puts an empty part before the header, and with ZMQ_REQ_CORRELATE a four-byte number before that.
        lengths = [len(frame) for frame in frames[: min(2, len(frames) - 1)]]
        start = 1 if lengths[:1] == [0] else 2 if lengths == [4, 0] else 0
        caller = _Caller([client.bytes, *(frame.bytes for frame in frames[:start])])
        header, *parts = [frame.buffer for frame in frames[start:]] or [memoryview(b"")]

        def begin() -> Reply | Pending:
            text = bytes(header[: MAX_HEADER_BYTES + 1])
            if (number := request_id(text)) is not None:
                caller.echo["id"] = number
            if not isinstance(request := decode_request(text), Blank):  # the safe state is never refused
                self._admit(client.bytes)
            return handle(Message(client.bytes, request, parts, received_at))

        if pending := self._attempt(caller, begin):
            self._pending.append((caller, pending))

    def _admit(self, client: bytes) -> None:
        self._connections.admit(client)
        if sum(caller.envelope[0] == client for caller, _ in self._pending) >= MAX_WAITING:
            raise HoloserveError("busy", f"This client has {MAX_WAITING} requests waiting. Wait for their replies.")

    def _answer_pending(self) -> int:
        """Send the replies that are due, and return the milliseconds until the next may be."""
        delays = [self._attempt(caller, pending) for caller, pending in self._pending]
        self._pending = [waiter for waiter, delay in zip(self._pending, delays, strict=True) if delay is not None]
        return int(min([POLL_MS, *(1e3 * delay + 1 for delay in delays if delay is not None)]))

    def _attempt(self, caller: _Caller, step: Callable[[], Any]) -> Any:
        """Send what `step` gives or raises. Anything but a reply is returned instead."""
        try:
            outcome = step()
            if not isinstance(outcome, Reply):
                return outcome
            parts = outcome.parts and self._unread.add(caller.envelope[0], outcome.parts)
            self._send(caller, {"ok": True, **outcome.fields}, parts)
        except HoloserveError as error:
            self._refuse(caller, error)
        except Exception as error:  # one request must not take the panel down
            log.exception("A request failed")
            self._refuse(caller, HoloserveError("internal", f"{type(error).__name__} in the server. See its log."))
        return None

    def _refuse(self, caller: _Caller, error: HoloserveError) -> None:
        self._send(caller, {"ok": False, "error": {"code": error.code, "message": error.message}})

    def _send(self, caller: _Caller, fields: dict[str, Any], parts: Sequence[Any] = ()) -> None:
        self._socket.send_multipart([*caller.envelope, msgspec.json.encode(fields | caller.echo), *parts], copy=False)

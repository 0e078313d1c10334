"""Listening to what a server's panel shows, to switch lasers or trigger a camera."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import msgspec
import zmq

from holoserve.clients.sockets import connect, monitoring, new_socket
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.keys import ClientKey
from holoserve.protocol.messages import Event

CONNECT_S = 5
# Heartbeats find a frozen server or a dead host. A socket with a full queue would stop reading them.
SOCKET_OPTIONS = {"heartbeat_ivl": 500, "heartbeat_timeout": 2000, "rcvhwm": 0}


class Subscription:
    """Iterate over it. It ends when the server stops, dies or can't be reached."""

    def __init__(
        self,
        address: str,
        key: ClientKey | None,
        timeout_s: float | None,
        newest_only: bool,
        confirm: Callable[[str], None],
    ) -> None:
        self._timeout_s, self._newest_only, self._poller = timeout_s, newest_only, zmq.Poller()
        with ExitStack() as closing:
            self._socket = closing.enter_context(new_socket(zmq.SUB, conflate=newest_only, **SOCKET_OPTIONS))
            if not connect(self._socket, address, key, CONNECT_S):
                raise HoloserveError("timeout", f"No events at {address}. Give the server --events with an open port.")
            self._monitor = closing.enter_context(monitoring(self._socket, zmq.EVENT_DISCONNECTED))
            self._socket.subscribe("")
            self._socket.subscribe(topic := secrets.token_hex(8))
            confirm(topic)  # or the first events could go out before the server knew of this subscriber
            self._closing = closing.pop_all()
        for socket in (self._socket, self._monitor):
            self._poller.register(socket, zmq.POLLIN)

    def __iter__(self) -> Iterator[Event]:
        while ready := dict(self._poller.poll(None if self._timeout_s is None else int(1e3 * self._timeout_s))):
            if self._monitor in ready and (self._newest_only or not self._socket.poll(0)):
                return
            event = msgspec.json.decode(self._socket.recv(), type=Event)
            if event.stopped:
                return
            yield event
        raise HoloserveError("timeout", f"The panel has not changed for {self._timeout_s:g} s. Shutter the lasers.")

    def close(self) -> None:
        self._closing.close()

    def __enter__(self) -> Subscription:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

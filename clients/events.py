"""Listening to what a server's panel shows, to switch lasers or trigger a camera."""

from collections.abc import Iterator
from contextlib import ExitStack

import msgspec
import zmq

from holoserve.clients.sockets import connect, new_socket
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.keys import ClientKey
from holoserve.protocol.messages import Event

CONNECT_S = 5


class Subscription:
    """Iterate over it. It ends when the server stops."""

    def __init__(self, address: str, key: ClientKey | None, timeout_s: float | None, newest_only: bool) -> None:
        self._socket, self._timeout_s = new_socket(zmq.SUB, conflate=newest_only), timeout_s
        self._socket.subscribe("")
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            if not connect(self._socket, address, key, CONNECT_S):
                raise HoloserveError("timeout", f"No events at {address}. Give the server --events with an open port.")
            on_failure.pop_all()

    def __iter__(self) -> Iterator[Event]:
        while self._socket.poll(None if self._timeout_s is None else int(1e3 * self._timeout_s)):
            event = msgspec.json.decode(self._socket.recv(), type=Event)
            if event.stopped:
                return
            yield event
        raise HoloserveError("timeout", f"The panel has not changed for {self._timeout_s:g} s. Shutter the lasers.")

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> "Subscription":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

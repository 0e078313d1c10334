"""Listening to what a server's panel shows, to switch lasers or trigger a camera."""

from collections.abc import Iterator

import msgspec
import zmq

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Event


class Subscription:
    """Iterate over it. It ends when the server stops."""

    def __init__(self, address: str, timeout_s: float | None, newest_only: bool) -> None:
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        for option, value in ((zmq.LINGER, 0), (zmq.CONFLATE, newest_only), (zmq.IPV6, "[" in address)):
            self._socket.set(option, value)
        self._socket.subscribe("")
        self._timeout_s = timeout_s
        monitor: zmq.Socket[bytes] = self._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self._socket.connect(address)
        connected = monitor.poll(5000)
        self._socket.disable_monitor()
        monitor.close()
        if not connected:
            self.close()
            raise HoloserveError("timeout", f"No events at {address}. Give the server --events with an open port.")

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

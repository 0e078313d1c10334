"""The PUB socket that tells laser switches and cameras what the panel shows."""

import time

import msgspec
import zmq

from holoserve.protocol.messages import Event
from holoserve.server.access import Access


def address_beside(main: str) -> str:
    return f"{main}.events" if main.startswith("ipc:") else f"{main.rpartition(':')[0]}:*"


class Events:
    """Used by the display's loop alone."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], address: str, access: Access) -> None:
        self._socket = context.socket(zmq.PUB)
        self._socket.maxmsgsize = 1024  # subscriptions are all that come in
        self.address = access.bind(self._socket, address, "--events")

    def publish(self, event: Event) -> None:
        self._socket.send(msgspec.json.encode(event))

    def close(self) -> None:
        self.publish(Event(frame=0, laser=None, index=None, refresh=0, missed=0, time_s=time.time(), stopped=True))

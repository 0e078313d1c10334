"""Reading ahead by about a message for each client, so that `status` needn't wait while their frames are checked."""

import time
from collections import deque
from collections.abc import Iterator

import zmq

MOST_MESSAGES = 12

Arrival = tuple[list[zmq.Frame], float]  # a ROUTER's message, and when it was read


class Inbox:
    """Each client's messages stay in their order."""

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self._socket = socket
        self.waiting: deque[Arrival] = deque()

    def due(self) -> Iterator[Arrival]:
        """Any requests for the status that have come, and then one other message."""
        for _ in range(MOST_MESSAGES - len(self.waiting)):
            senders = {message[0].bytes for message, _ in self.waiting}
            if len(senders) < len(self.waiting) or not self._socket.poll(0):
                break
            message = self._socket.recv_multipart(copy=False)
            if message[0].bytes not in senders and message[-1].buffer[:64].tobytes().count(b'"status"'):
                yield message, time.perf_counter()
            else:
                self.waiting.append((message, time.perf_counter()))
        if self.waiting:
            yield self.waiting.popleft()

"""The arrays on their way to clients. ZeroMQ counts only messages, so one that never reads could fill the memory."""

from collections.abc import Sequence
from typing import Any

import zmq

from holoserve.protocol.errors import HoloserveError

UNREAD_BYTES = 256 * 2**20  # for all clients together


class UnreadArrays:
    def __init__(self) -> None:
        self._arrays: list[tuple[bytes, int, zmq.MessageTracker]] = []  # to whom, and how many bytes

    def add(self, client: bytes, arrays: Sequence[Any]) -> list[zmq.Frame]:
        """As parts to send. A client that has read all of its earlier ones is never refused."""
        self._arrays = unread = [one for one in self._arrays if not one[2].done]
        if any(one[0] == client for one in unread) and sum(one[1] for one in unread) > UNREAD_BYTES:
            raise HoloserveError("busy", "This client has not read the arrays that it asked for. Read those first.")
        frames = [zmq.Frame(array, track=True, copy=False) for array in arrays]
        unread += [(client, len(frame), frame.tracker) for frame in frames if frame.tracker]
        return frames

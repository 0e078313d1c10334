"""The bounded hand-overs between the three loops."""

import threading
from collections import deque
from typing import Generic, TypeVar

import numpy as np

from holoserve.protocol.arrays import Bytes

Item = TypeVar("Item")


class NewestSlot(Generic[Item]):
    """Holds at most one item: a newer one pushes out the one that was waiting."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._item: Item | None = None

    def put(self, item: Item) -> Item | None:
        """Return the item that this one displaced."""
        with self._changed:
            displaced, self._item = self._item, item
            self._changed.notify()
        return displaced

    def take(self, timeout_s: float) -> Item | None:
        with self._changed:
            self._changed.wait_for(lambda: self._item is not None, timeout_s)
            item, self._item = self._item, None
        return item


class Buffers:
    """Reuses a few byte buffers, since fresh pages cost more than the arithmetic on them. One thread takes."""

    def __init__(self) -> None:
        self._free: deque[Bytes] = deque(maxlen=4)

    def take(self, nbytes: int) -> Bytes:
        while self._free:
            buffer = self._free.pop()
            if buffer.size == nbytes:
                return buffer
        return np.empty(nbytes, np.uint8)

    def give_back(self, buffer: Bytes) -> None:
        self._free.append(buffer.reshape(-1))

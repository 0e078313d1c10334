"""The bounded hand-overs between the three loops."""

import threading
from collections import deque
from collections.abc import Callable, Sized
from typing import Generic, TypeVar

POLL_S = 0.05  # how often an idle loop looks for events and for the order to stop

Item = TypeVar("Item")
Buffer = TypeVar("Buffer", bound=Sized)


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


class Buffers(Generic[Buffer]):
    """Reuses a few flat buffers, since fresh pages cost more than the arithmetic on them. One thread takes."""

    def __init__(self, allocate: Callable[[int], Buffer]) -> None:
        self._allocate = allocate
        self._free: deque[Buffer] = deque(maxlen=4)

    def take(self, nbytes: int) -> Buffer:
        while self._free:
            buffer = self._free.pop()
            if len(buffer) == nbytes:
                return buffer
        return self._allocate(nbytes)

    def give_back(self, buffer: Buffer) -> None:
        self._free.append(buffer)

"""The bounded hand-overs between the loops."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import MAX_ARRAY_BYTES

MAX_QUEUED = 256
POLL_S = 0.05  # how often an idle loop looks for events and for the order to stop


class Signal(Future[None]):
    """Any thread sets it, and the network loop awaits it. One waiter that gives up can't cancel it for the others."""

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()

    def set(self) -> None:
        self.set_result(None)


class NewestSlot[Item]:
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


class Buffers[Buffer: Sized]:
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


class Worker:
    """A thread for work that is too slow for the network loop, one piece at a time and in order."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, f"holoserve-{name}")
        self._queued: list[int] = []  # the bytes that each request holds

    @property
    def busy(self) -> bool:
        return bool(self._queued)

    @contextlib.contextmanager
    def room(self, nbytes: int = 0) -> Iterator[None]:
        """A place in the queue, for one request."""
        if self.busy and (len(self._queued) >= MAX_QUEUED or nbytes + sum(self._queued) > MAX_ARRAY_BYTES):
            raise HoloserveError("busy", "Too many slow requests are waiting. Wait for a reply, and ask again.")
        self._queued.append(nbytes)
        try:
            yield
        finally:
            self._queued.remove(nbytes)

    async def run[Result](self, work: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._executor.submit(work))

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

"""Work that is too slow for the socket's thread."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import MAX_ARRAY_BYTES
from holoserve.server.endpoint import Pending, Reply

MAX_QUEUED = 256

Result = TypeVar("Result")


class Background:
    """One piece at a time, in order."""

    def __init__(self, name: str, wake: Callable[[], None]) -> None:
        self._executor, self._wake = ThreadPoolExecutor(1, f"holoserve-{name}"), wake
        self._queued: dict[Future[Any], int] = {}  # and the bytes that each holds

    @property
    def busy(self) -> bool:
        self._queued = {future: nbytes for future, nbytes in self._queued.items() if not future.done()}
        return bool(self._queued)

    def check_room(self, nbytes: int) -> None:
        if self.busy and (len(self._queued) >= MAX_QUEUED or nbytes + sum(self._queued.values()) > MAX_ARRAY_BYTES):
            raise HoloserveError("busy", "Too many slow requests are waiting. Wait for a reply, and ask again.")

    def reply_after(self, work: Callable[[], Reply], nbytes: int = 0) -> Pending:
        return self.after(work, lambda reply: lambda: reply, nbytes)

    def after(self, work: Callable[[], Result], then: Callable[[Result], Pending], nbytes: int = 0) -> Pending:
        """`then` is called once, on the socket's thread."""
        self.check_room(nbytes)
        future, following = self._executor.submit(work), list[Pending]()
        self._queued[future] = nbytes
        future.add_done_callback(lambda _: self._wake())

        def pending() -> Reply | float:
            if future.done() and not following:
                following.append(then(future.result()))
            return following[0]() if following else math.inf

        return pending

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

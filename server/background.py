"""Work that is too slow for the socket's thread."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from holoserve.server.endpoint import Pending, Reply

Result = TypeVar("Result")


class Background:
    """One piece at a time, in order."""

    def __init__(self, name: str, wake: Callable[[], None]) -> None:
        self._executor, self._wake = ThreadPoolExecutor(1, f"holoserve-{name}"), wake
        self._last: Future[object] | None = None

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    def reply_after(self, work: Callable[[], Reply]) -> Pending:
        return self.after(work, lambda reply: lambda: reply)

    def after(self, work: Callable[[], Result], then: Callable[[Result], Pending]) -> Pending:
        """`then` is called once, on the socket's thread."""
        future, following = self._executor.submit(work), list[Pending]()
        self._last = future  # type: ignore[assignment]
        future.add_done_callback(lambda _: self._wake())

        def pending() -> Reply | float:
            if future.done() and not following:
                following.append(then(future.result()))
            return following[0]() if following else math.inf

        return pending

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

"""Ending a command tidily when the system tells it to stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """These signals would end the process at once. Within the block they run its `finally` clauses, as Ctrl-C does."""
    caught = [number for number in ENDINGS if signal.getsignal(number) is signal.SIG_DFL]  # nohup ignores one

    def unwind(number: int, frame: object) -> None:
        for other in caught:  # a terminal that closes sends two
            signal.signal(other, signal.SIG_IGN)
        raise SystemExit(128 + number)

    def handle_with(handler: signal._HANDLER) -> None:
        with suppress(ValueError):  # only the main thread gets signals
            for number in caught:
                signal.signal(number, handler)

    handle_with(unwind)
    try:
        yield
    finally:
        handle_with(signal.SIG_DFL)

"""The server's log: each line with its time, and written where no loop has to wait for it."""

import contextlib
import logging
import queue
import threading
from collections.abc import Iterator
from logging.handlers import QueueHandler

MOST_WAITING = 1000  # lines
FLUSH_S = 2


class _Dropping(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(queue.Full):
            super().enqueue(record)


@contextlib.contextmanager
def server_log() -> Iterator[None]:
    """A full pipe or a paused console blocks whoever writes to it, which must never be the loop that takes `stop`."""
    logger, waiting = logging.getLogger("holoserve"), queue.Queue[logging.LogRecord | None](MOST_WAITING)

    def write() -> None:
        while record := waiting.get():
            logging.getLogger().handle(record)

    (handler := _Dropping(waiting)).setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    (writer := threading.Thread(target=write, name="holoserve-log", daemon=True)).start()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.propagate = True
        logger.removeHandler(handler)
        with contextlib.suppress(queue.Full):
            waiting.put(None, timeout=FLUSH_S)
            writer.join(FLUSH_S)

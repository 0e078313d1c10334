"""What went wrong, for the log and for the status."""

import logging
import math
import time
from typing import Any

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import printable

REPEAT_S = 10  # within which the same error is not logged again, or a refused stream would flood the log
MOST_CHARACTERS = 500

log = logging.getLogger(__name__)


class ErrorLog:
    """Safe to call from any loop."""

    def __init__(self) -> None:
        self._last: tuple[float, dict[str, Any]] | None = None
        self._logged_at: dict[str, float] = {}  # by code

    def note(self, error: HoloserveError, client: str | None) -> None:
        now, message = time.perf_counter(), printable(error.message, MOST_CHARACTERS)
        self._last = now, {"code": error.code, "message": message, "client": client}
        if now > self._logged_at.get(error.code, -math.inf) + REPEAT_S:
            self._logged_at[error.code] = now
            log.warning("Error %s for %s: %s", error.code, client or "the panel", message)

    def last(self) -> dict[str, Any] | None:
        if (last := self._last) is None:
            return None
        return last[1] | {"age_s": round(time.perf_counter() - last[0], 3)}

"""A run of frames to a server that may be held, stopped or restarted meanwhile."""

import logging
import time
from collections.abc import Callable
from typing import Any

from holoserve.clients import Client, HoloserveError
from holoserve.files import Frame

log = logging.getLogger(__name__)

RETRY_S = 0.1
STATUS_S = 2  # the encoder can be changed at any time
AWAY = "The server doesn't answer. Waiting for it."
INTERRUPTIONS = {
    "held": "Another client has the panel. Waiting for it.",
    "stopped": "The panel is stopped. Waiting for `holoserve resume`.",
    "timeout": AWAY,
    "stopping": AWAY,
    "settings_lost": "The server has restarted, and has lost its unsaved settings. Carrying on without them.",
    "busy": "The server is busy. Waiting for it.",
    "bad_screen": "The panel's screen is changed, locked or covered. Waiting for it.",
}


class Feed:
    """Any feed that has begun waits out another client's hold. An `endless` one waits out every interruption."""

    def __init__(self, connect: Callable[[], Client], wait: str, *, endless: bool) -> None:
        self._connect, self._wait, self._endless = connect, wait, endless
        self._client, self._said = connect(), set[str]()
        self._read_status()  # so that a wrong address is an error, and no wait
        self.shown = 0

    def offer(self, frame: Frame, *, moving: bool) -> bool:
        """Show it, or else pause a moment and return False. `moving` says that it is a frame of a video."""
        try:
            if time.monotonic() > self._status_expires_s:
                self._read_status()
            kind, array, settings = frame.for_lasers(self._status["shape"][0])
            if moving and self._status["encoder"]["name"] == "orap" and settings["full_scale"] is None:
                settings = settings | {"full_scale": "smooth"}  # or ORAP would set each frame's brightness anew
            self._client.show(kind, array, wait=self._wait, **settings)
        except HoloserveError as error:
            if error.code not in INTERRUPTIONS or not (self._endless or (self.shown and error.code == "held")):
                raise
            self._pause(error.code)
            return False
        if self._said:
            self._said.clear()
            log.info("Playing again.")
        self.shown += 1
        return True

    def close(self) -> None:
        self._client.close()

    def _read_status(self) -> None:
        self._status: dict[str, Any] = self._client.status()
        self._status_expires_s = time.monotonic() + STATUS_S

    def _pause(self, code: str) -> None:
        if (notice := INTERRUPTIONS[code]) not in self._said:
            self._said.add(notice)
            log.warning(notice)
        if code == "settings_lost":  # only a new client may go on without them
            self._client.close()
            self._client = self._connect()
        self._status_expires_s = 0
        time.sleep(RETRY_S)

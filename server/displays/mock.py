"""A simulated panel. Its window and simulation live in a process of low priority, off the frames' path."""

import time
from concurrent.futures import ThreadPoolExecutor

from torch import Tensor

from holoserve.optics.levels import as_levels
from holoserve.pipeline import Rig
from holoserve.pipeline.simulation import Simulator
from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.display import Display, Statistics
from holoserve.server.displays.viewer import Update, describe_stream
from holoserve.server.displays.viewer_process import start_viewer

CAPTION_EVERY_S = 0.5


class MockDisplay(Display):
    def __init__(self, screen: str | None, rig: Rig, black: Tensor) -> None:
        super().__init__(screen, rig, black)
        self._viewer, self._pipe = start_viewer()
        try:
            self._pipe.send("open")
            fault = self._pipe.recv()
        except (EOFError, ConnectionError):
            fault = HoloserveError("no_screen", "The mock window failed to open. Use --display none to do without.")
        if fault:
            raise fault
        self._sender = ThreadPoolExecutor(1, "holoserve-mock")  # the viewer reads when it has the time
        self._sent_simulator: Simulator | None = None
        self._captioned_at, self._caption, self._busy = 0.0, "", False
        self._unsent: Tensor | None = None
        self._simulator: Simulator | None = None

    def begin_frame(self, cycle: Tensor, simulator: Simulator) -> None:
        self._unsent, self._simulator = cycle, simulator

    def keep_alive(self, statistics: Statistics) -> bool:
        """The viewer asks when it has drawn the last frame, so frames are skipped and never queued."""
        try:
            if self._pipe.poll() and (
                self._unsent is not None or time.monotonic() > self._captioned_at + CAPTION_EVERY_S
            ):
                self._pipe.recv()
                self._sender.submit(self._pipe.send, self._update(statistics))
        except (EOFError, ConnectionError):
            self._viewer.join(5)
            if self._viewer.exitcode:
                raise HoloserveError("no_screen", "The mock window was lost. Start the server again.") from None
            return False
        return True

    def close(self) -> None:
        self._viewer.kill()
        self._viewer.join()
        self._sender.shutdown()

    def _update(self, statistics: Statistics) -> Update:
        if time.monotonic() > self._captioned_at + CAPTION_EVERY_S:
            self._captioned_at = time.monotonic()
            self._caption, self._busy = describe_stream(statistics())
        simulator = None if self._simulator is self._sent_simulator else self._simulator
        cycle = None if self._unsent is None else as_levels(self._unsent.to("cpu", copy=True))
        update = Update(cycle, simulator, self._caption, self._busy)
        self._unsent, self._sent_simulator = None, self._simulator
        return update

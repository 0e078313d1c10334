"""A display whose panel is the simulated bench's, with all its faults."""

from torch import Tensor

from holoserve.calibration.bench import Bench
from holoserve.optics.levels import as_levels
from holoserve.server.displays.display import Display


class OnBench(Display):
    def __init__(self, display: Display, bench: Bench) -> None:
        self._display, self._bench, self.refresh = display, bench, display.refresh

    def swap(self, levels: Tensor) -> None:
        self._bench.show(as_levels(levels.to("cpu", copy=True)))

    def keep_alive(self) -> None:
        self._display.keep_alive()

    def fault(self) -> str | None:
        return self._display.fault()

    def set_black(self, black: Tensor) -> None:
        self._display.set_black(black)

    def close(self) -> None:
        self._display.close()

    def abandon(self) -> None:
        self._display.abandon()

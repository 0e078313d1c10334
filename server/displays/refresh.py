"""The panel's refreshes: measuring whether swaps wait for them, and counting them."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MEASURED_SWAPS = 24
RATE_TOLERANCE = 0.05
LATE_WAKING = 0.75  # of a refresh: by this much, a thread may come back late from a swap that was on time
DRIFT = 1.002  # allows for a rate that was measured a little high


@dataclass(frozen=True)
class Refresh:
    hz: float
    vsync: bool = False  # seen, and not merely asked for
    measured_hz: float | None = None  # of back-to-back swaps


def measure_refresh(swap: Callable[[], None], mode_hz: float, rig_hz: float) -> Refresh:
    """Vsync holds if swaps keep the rate of the screen's mode, even after an idle part of a refresh.

    A slow renderer can keep that rate by chance, but it would then be late by the pause.
    """
    expected_hz, moments = mode_hz or rig_hz, []
    for count in range(2 * MEASURED_SWAPS):
        time.sleep(0.3 / expected_hz if count >= MEASURED_SWAPS else 0)
        swap()
        moments.append(time.perf_counter())
    free_hz, paused_hz = (1 / float(np.median(np.diff(half))) for half in np.split(np.array(moments), 2))
    vsync = all(abs(rate / expected_hz - 1) < RATE_TOLERANCE for rate in (free_hz, paused_hz))
    return Refresh(mode_hz or (free_hz if vsync else rig_hz), vsync, round(free_hz, 2))


class RefreshClock:
    """Paces and counts the swaps of a panel that keeps changing. Without vsync, a timer stands in."""

    def __init__(self, refresh: Refresh) -> None:
        self._period_s, self._vsync = 1 / refresh.hz, refresh.vsync
        self._last_s: float | None = None
        self.count = 0

    def restart(self) -> None:
        """The panel has been still, so no refresh before the next swap was missed."""
        self._last_s = None

    def time_to_next_s(self) -> float:
        if self._vsync or self._last_s is None:
            return 0
        return max(0, self._last_s + self._period_s - time.perf_counter())

    def tick(self) -> int:
        """Call it after a swap. Returns how many refreshes the one before stayed for."""
        now, passed = time.perf_counter(), 1
        if self._last_s is not None:
            passed = max(1, int((now - self._last_s) / self._period_s + 1 - LATE_WAKING))
            now = min(now, self._last_s + passed * self._period_s * (DRIFT if self._vsync else 1))
        self._last_s = now
        self.count += passed
        return passed

"""What the server asks of a panel, real or not."""

from collections.abc import Callable
from typing import Any

from holoserve.optics.levels import Levels
from holoserve.pipeline.simulation import Simulator

Statistics = Callable[[], dict[str, Any]]


class Display:
    """As it stands, a panel with no screen, on which every frame appears at once."""

    pause_s = 1 / 60  # between the holograms of a cycle, beside the time that showing one takes

    def __init__(self, screen: str | None, idle: Levels, simulator: Simulator) -> None:
        """Open with `idle` showing."""

    def present(self, cycle: Levels, simulator: Simulator) -> None:
        """Return once the first of (N, C, H, W) levels is on the panel. They stay unchanged until the next call."""
        self.advance(cycle[0])

    def advance(self, levels: Levels) -> None:
        """Return once this hologram of the present cycle is on the panel."""

    def keep_alive(self, statistics: Statistics) -> bool:
        """Called between frames and while idle. False stops the server."""
        return True

    def close(self) -> None:
        pass

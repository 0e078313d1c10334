"""What the server asks of a panel, real or not."""

from collections.abc import Callable
from typing import Any

from holoserve.optics.levels import Levels
from holoserve.pipeline.simulation import Simulator

Statistics = Callable[[], dict[str, Any]]


class Display:
    """As it stands, a panel with no screen, on which every frame appears at once."""

    def __init__(self, screen: str | None, idle: Levels, simulator: Simulator) -> None:
        """Open with `idle` showing."""

    def present(self, levels: Levels, simulator: Simulator) -> None:
        """Return once `levels` are on the panel. They stay unchanged until the next call."""

    def keep_alive(self, statistics: Statistics) -> bool:
        """Called between frames and while idle. False stops the server."""
        return True

    def close(self) -> None:
        pass

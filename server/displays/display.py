"""What the server asks of a panel, real or not."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from holoserve.pipeline.simulation import Simulator

Statistics = Callable[[], dict[str, Any]]


class Display:
    """As it stands, a panel with no screen, on which every frame appears at once."""

    pause_s = 1 / 60  # between the holograms of a cycle, beside the time that showing one takes
    route: str | None = None  # how levels reach a real screen

    def __init__(self, screen: str | None, idle: Tensor, simulator: Simulator) -> None:
        """Open with `idle` showing. All levels are on the backend's device."""

    def present(self, cycle: Tensor, simulator: Simulator) -> None:
        """Return once the first of (N, C, H, W) levels is on the panel. They stay unchanged until the next call."""
        self.advance(cycle[0])

    def advance(self, levels: Tensor) -> None:
        """Return once this hologram of the present cycle is on the panel."""

    def keep_alive(self, statistics: Statistics) -> bool:
        """Called between frames and while idle. False stops the server."""
        return True

    def close(self) -> None:
        pass

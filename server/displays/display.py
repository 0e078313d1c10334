"""What the server asks of a panel, real or not."""

from torch import Tensor

from holoserve.pipeline import Rig
from holoserve.server.displays.refresh import Refresh


class Display:
    """As it stands, a panel with no screen, on which every frame appears at once."""

    route: str | None = None  # how levels reach a real screen

    def __init__(self, screen: str | None, rig: Rig, black: Tensor) -> None:
        """Open with `black` showing. All levels are on the backend's device, and (1 or C, H, W)."""
        self.refresh = Refresh(rig.slm.refresh_hz)

    def swap(self, levels: Tensor) -> None:
        """Return once these are on the panel."""

    def keep_alive(
        self,
    ) -> None:
        """Called between frames and while idle."""

    def fault(self) -> str | None:
        """Why the panel may not show what is swapped, with the remedy. It is cheap: call it often, even while idle."""
        return None

    def set_black(self, black: Tensor) -> None:
        """What the panel is to be left with if the server dies."""

    def close(self) -> None:
        """After a clean stop, which releases the screen."""

    def abandon(self) -> None:
        """In place of `close` after an error, which leaves the screen black."""
        self.close()

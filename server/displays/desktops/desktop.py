"""What the panel's window asks of a desktop."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from holoserve.server.displays.screens import Screen

RAMP_TOLERANCE = 1.5  # levels: drivers widen 8 bits to 16 in more than one way


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Literal["ok", "fault", "doubt", "unseen"]
    detail: str  # with the remedy, unless all is well


class Desktop:
    """As it stands, one that tells nothing."""

    range_remedy = "Set the output to full range (0 to 255) in the graphics driver's settings."
    gamma_remedy = "Turn off night light, and remove this screen's colour profile."

    lost = False  # the connection to it broke, so that nothing drawn is shown

    def __init__(self, screen: Screen) -> None:
        self.screen = screen

    def prepare(self, window: Any) -> None:
        """Before the window is first shown."""

    def keep_showing(self, window: Any) -> None:
        """Keep the screen awake, and the window on top."""

    def gamma_ramp(self) -> NDArray[np.uint16] | None:
        """(3, n), from black to white."""
        return None

    def findings(self) -> list[Finding]:
        """On what may change the levels after the framebuffer."""
        return [self._gamma(), *self.output_findings()]

    def output_findings(self) -> list[Finding]:
        return [
            Finding("Scaling", "unseen", "Turn off the driver's scaling and overscan for this screen."),
            Finding("HDMI range", "unseen", self.range_remedy),
            Finding("Dithering", "unseen", "Turn it off in the graphics driver's settings."),
        ]

    def _gamma(self) -> Finding:
        if (ramp := self.gamma_ramp()) is None:
            return Finding("Gamma ramp", "unseen", self.gamma_remedy)
        error = np.abs(ramp / 257 - np.linspace(0, 255, ramp.shape[1])).max()
        if error > RAMP_TOLERANCE:
            return Finding("Gamma ramp", "fault", f"It changes levels by up to {error:.0f}. {self.gamma_remedy}")
        return Finding("Gamma ramp", "ok", "It is straight.")

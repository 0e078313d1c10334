"""What the measuring procedures ask of a camera."""

from typing import Protocol

from holoserve.optics.levels import Floats


class Camera(Protocol):
    def capture(self) -> Floats:
        """A frame exposed after this call: (h, w), linear in light, and 1 where it saturates."""

    def scale_exposure(self, factor: float) -> None:
        """Roughly will do. No procedure compares frames of different exposures."""

    def close(self) -> None: ...

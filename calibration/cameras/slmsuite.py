"""Any camera that slmsuite has a driver for."""

from pkgutil import resolve_name
from typing import Any

import numpy as np
import slmsuite.hardware.cameras

from holoserve.optics.levels import Floats
from holoserve.protocol.errors import HoloserveError


class SlmsuiteCamera:
    def __init__(self, camera: Any) -> None:
        self._camera = camera

    def capture(self) -> Floats:
        self._camera.flush()
        frame = np.asarray(self._camera.get_image(), np.float32) / np.float32(self._camera.bitresolution - 1)
        return frame if frame.ndim == 2 else np.asarray(frame.max(2))

    def scale_exposure(self, factor: float) -> None:
        self._camera.set_exposure(min(1.0, self._camera.get_exposure() * factor))

    def close(self) -> None:
        self._camera.close()


def open_slmsuite(which: str) -> SlmsuiteCamera:
    """From MODULE.CLASS[:SERIAL], such as thorlabs.ThorCam."""
    driver, _, serial = which.partition(":")
    try:
        driver_class = resolve_name(f"{slmsuite.hardware.cameras.__name__}.{driver}")
        return SlmsuiteCamera(driver_class(serial) if serial else driver_class())
    except Exception as error:  # the vendors' libraries fail in many ways
        remedy = "Write it like slmsuite:thorlabs.ThorCam, and install the vendor's library."
        raise HoloserveError("no_camera", f"slmsuite can't open the camera {which!r}: {error}. {remedy}") from None

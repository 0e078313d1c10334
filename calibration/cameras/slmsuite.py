"""Any camera that slmsuite has a driver for."""

from pkgutil import resolve_name
from typing import Any

import numpy as np
import slmsuite.hardware.cameras

from holoserve.calibration.cameras.camera import Camera
from holoserve.calibration.cameras.opencv import OpenCvCamera
from holoserve.optics.levels import Floats
from holoserve.protocol.errors import HoloserveError

OWN_OBJECT = "Make slmsuite's camera in a function of your own, and name that with --camera python:MODULE:FACTORY."


class SlmsuiteCamera:
    def __init__(self, camera: Any) -> None:
        self._camera, from_driver = camera, camera._get_image_hw

        def brightest(*arguments: Any, **options: Any) -> Any:
            """The laser's own colour. slmsuite would keep red alone, before any public method sees the frame."""
            frame = from_driver(*arguments, **options)
            return frame[..., :3].max(2) if np.ndim(frame) == 3 else frame

        camera._get_image_hw = brightest

    def capture(self) -> Floats:
        self._camera.flush()
        frame = np.asarray(self._camera.get_image(), np.float32) / np.float32(self._camera.bitresolution - 1)
        if frame.max() > 1:  # some drivers only guess, and saturation would then be seen in the wrong place
            cause = f"The camera gives more than the {self._camera.bitdepth} bits that its slmsuite driver states."
            raise HoloserveError("no_camera", f"{cause} {OWN_OBJECT} Give it the true bitdepth.")
        return np.asarray(frame, np.float32)

    def scale_exposure(self, factor: float) -> None:
        self._camera.set_exposure(min(1.0, self._camera.get_exposure() * factor))

    def close(self) -> None:
        self._camera.close()


def open_slmsuite(which: str) -> Camera:
    """From MODULE.CLASS[:SERIAL], such as thorlabs.ThorCam."""
    driver, _, serial = which.partition(":")
    if driver == "webcam.Webcam":  # it wraps OpenCV, but misreads V4L2's exposure, and makes MSMF's automatic
        return OpenCvCamera(serial)
    try:
        driver_class = resolve_name(f"{slmsuite.hardware.cameras.__name__}.{driver}")
        return SlmsuiteCamera(driver_class(serial) if serial else driver_class())
    except Exception as error:  # the vendors' libraries fail in many ways
        remedy = "Write it like slmsuite:thorlabs.ThorCam, and install the vendor's library."
        remedy += f" Does it need more than a serial number? {OWN_OBJECT}"
        raise HoloserveError("no_camera", f"slmsuite can't open the camera {which!r}: {error}. {remedy}") from None

"""Any camera that OpenCV opens."""

import math

import cv2
import numpy as np

from holoserve.optics.levels import Floats
from holoserve.protocol.errors import HoloserveError

QUEUED_FRAMES = 5  # at most, in a driver that ignores the request for one
MANUAL_EXPOSURE = {"V4L2": 1}  # the others take 0.25


class OpenCvCamera:
    def __init__(self, which: str) -> None:
        self._source = cv2.VideoCapture(int(which or 0)) if (which or "0").isdecimal() else cv2.VideoCapture(which)
        if not self._source.isOpened():
            remedy = "Check its index, and close other programs that use it."
            raise HoloserveError("no_camera", f"OpenCV can't open the camera {which or 0}. {remedy}")
        self._source.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        self._source.set(cv2.CAP_PROP_AUTO_EXPOSURE, MANUAL_EXPOSURE.get(self._source.getBackendName(), 0.25))
        self._source.set(cv2.CAP_PROP_AUTO_WB, 0)

    def capture(self) -> Floats:
        for _ in range(QUEUED_FRAMES):
            self._source.grab()
        read, frame = self._source.read()
        if not read:
            raise HoloserveError("no_camera", "The camera gave no frame. Check its cable.")
        # The brightest colour is the laser's own, and the first to saturate.
        return np.asarray(np.atleast_3d(frame).max(2) / np.iinfo(frame.dtype.name).max, np.float32)

    def scale_exposure(self, factor: float) -> None:
        present = self._source.get(cv2.CAP_PROP_EXPOSURE)  # Windows gives log2 of seconds
        wanted = max(1, round(present * factor)) if present > 0 else present + round(math.log2(factor))
        self._source.set(cv2.CAP_PROP_EXPOSURE, wanted)

    def close(self) -> None:
        self._source.release()

"""The camera of a simulated bench."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from holoserve.optics.levels import Floats
from holoserve.protocol.messages import Plane

BenchCapture = Callable[[float, Plane], NDArray[np.uint8]]  # takes the exposure


@dataclass
class SimulatedCamera:
    bench_capture: BenchCapture
    plane: Plane = "fourier"
    exposure: float = 1.0

    def capture(self) -> Floats:
        return np.asarray(self.bench_capture(self.exposure, self.plane) / 255, np.float32)

    def scale_exposure(self, factor: float) -> None:
        self.exposure = min(self.exposure * factor, 1e6)

    def close(self) -> None:
        pass

"""slmsuite's SLM, shown through a holoserve server, and its Camera on that server's simulated bench."""

import math
from os import PathLike
from typing import Any

import numpy as np
from slmsuite.hardware.cameras.camera import Camera
from slmsuite.hardware.slms.slm import SLM

from holoserve.clients import Client, HoloserveError
from holoserve.protocol.messages import DEFAULT_ADDRESS, Plane, Wait

FULL_EXPOSURE_S = 1e-3  # in which the whole laser, in a perfect spot, just fills the bench's camera


class Holoserve(SLM):  # type: ignore[misc]
    """An SLM for slmsuite, which sees an ideal panel. The server adds its calibration, but not its steering.

    Args:
        address: The server's ZeroMQ address.
        laser: Which of three lasers gets the phase, from 0 for red. The others get black.
        wait: `set_phase` returns once the phase is "accepted", "presented" or "settled".
        key: This client's file from `holoserve keys`, for a server that needs one.
        **options: Further arguments for slmsuite's `SLM`.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        laser: int | None = None,
        wait: Wait = "settled",
        key: str | PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._client, self._wait, self._laser = Client(address, key=key), wait, laser or 0
        status = self._client.status()
        (lasers, rows, columns), slm = status["shape"], status["rig"]["slm"]
        if laser not in range(lasers) and (laser, lasers) != (None, 1):
            self._client.close()
            raise HoloserveError("bad_request", f"The rig has {lasers} lasers. Say which with laser=, from 0.")
        self._radians = np.empty((lasers, rows, columns), np.float32)
        self._radians[:] = (np.add.outer(np.arange(rows), np.arange(columns)) % 2 + 0.5) * math.pi
        panel = {
            "bitdepth": len(slm["bits"]) or 8,
            "pitch_um": slm["pitch_um"],
            "wav_um": slm["wavelengths_nm"][self._laser] / 1e3,
        }
        super().__init__((columns, rows), **panel, **{"name": "holoserve", "settle_time_s": 0} | options)

    def _set_phase_hw(self, display: Any) -> None:
        levels = display.get() if hasattr(display, "get") else display  # from CuPy
        # slmsuite's phase is 0 at the top level, and rises as the level falls.
        np.multiply(self.bitresolution - 1 - levels, math.tau / self.bitresolution, out=self._radians[self._laser])
        if self._client.show_phase(self._radians, self._wait, steer=False).state != self._wait != "accepted":
            raise HoloserveError("failed", "Another client replaced this phase before it could be used.")

    def close(self) -> None:
        """End the connection to the server."""
        self._client.close()


class BenchCamera(Camera):  # type: ignore[misc]
    """The 8-bit camera of `holoserve serve --bench`, on which to rehearse a script.

    Args:
        address: The server's ZeroMQ address.
        laser: Which of three lasers is on, from 0 for red.
        plane: "fourier" is a lens's focal plane, and "image" is behind the iris.
        key: This client's file, for a server that needs one.
        **options: Further arguments for slmsuite's `Camera`.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        laser: int = 0,
        plane: Plane = "fourier",
        key: str | PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._client, self._laser, self._plane = Client(address, key=key), laser, plane
        self._seconds = FULL_EXPOSURE_S / 2
        try:
            rows, columns = self._get_image_hw().shape
        except HoloserveError:
            self._client.close()
            raise
        super().__init__((columns, rows), 8, **{"name": "holoserve bench", "exposure_bounds_s": (1e-7, 1e3)} | options)

    def _get_exposure_hw(self) -> float:
        return self._seconds

    def _set_exposure_hw(self, exposure_s: float) -> None:
        self._seconds = float(exposure_s)

    def _get_image_hw(self, timeout_s: float = 0) -> Any:
        return self._client.capture(self._laser, self._seconds / FULL_EXPOSURE_S, self._plane)

    def flush(self, timeout_s: float = 0) -> None:
        """It keeps no frames."""

    def close(self) -> None:
        """End the connection to the server."""
        self._client.close()

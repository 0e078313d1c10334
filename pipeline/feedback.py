"""Evening out spots by what a camera, or anything else, measures of them."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from holoserve.calibration.cameras import open_camera
from holoserve.calibration.cameras.camera import Camera
from holoserve.calibration.procedures.setup import MeasurementSetup
from holoserve.calibration.procedures.spot_powers import spot_powers
from holoserve.optics.spot_waves import Numbers
from holoserve.pipeline.frames.spots import laser_for_spots
from holoserve.pipeline.remote_rig import RemoteRig
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Plane, Receipt
from holoserve.protocol.spots import spot_table

CORRECTIONS = 5
EVEN_ENOUGH = 0.005
DIMMEST = 0.1  # of what a spot should have. Under that it is blocked or missed, and more power would do harm
LARGEST_STEP = 2.0
LARGEST_CORRECTION = 10.0


class Server(Protocol):
    """As much of `Client` as feedback needs."""

    def show(self, kind: Any, array: ArrayLike, **options: Any) -> Receipt: ...
    def hold(self) -> AbstractContextManager[None]: ...
    def calibration(self) -> dict[str, Any]: ...
    def capture(self, laser: int, exposure: float, plane: Plane) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Balance:
    """What feedback did. The most even spots that it saw are on the panel.

    Attributes:
        corrections: The factor by which each spot's power was multiplied to get those spots.
        spreads: The spread that was measured at first, and after each correction.
        receipt: The receipt of the frame on the panel.
    """

    corrections: Numbers
    spreads: list[float]
    receipt: Receipt


def corrected(corrections: Numbers, power: Numbers, measured: ArrayLike) -> tuple[Numbers, float]:
    """The next corrections, and the spread that was measured with these. `power` is what is wanted."""
    measured, lit = np.asarray(measured), power > 0
    if measured.shape != power.shape or measured.dtype.kind not in "fiu" or not np.isfinite(measured).all():
        cause = f"The measured powers are {measured.dtype} of shape {measured.shape}"
        raise HoloserveError("bad_measurement", f"{cause}. Give a finite number for each of {len(power)} spots.")
    ratios = measured[lit] / power[lit]
    if not len(ratios) or (ratios <= max(0, DIMMEST * np.median(ratios))).any():
        spot = np.flatnonzero(lit)[ratios.argmin()] if len(ratios) else 0
        cause = f"Spot {spot}, counting from 0, has under {DIMMEST:.0%} of its power"
        raise HoloserveError("bad_measurement", f"{cause}. Check that nothing blocks it, and that it is measured.")
    ratios, corrections = ratios / ratios.mean(), corrections.astype(float)
    corrections[lit] /= ratios.clip(1 / LARGEST_STEP, LARGEST_STEP)
    corrections[lit] /= np.median(corrections[lit])
    return corrections.clip(1 / LARGEST_CORRECTION, LARGEST_CORRECTION), float(ratios.std())


@contextmanager
def _reading(
    slm: Server, camera: Camera | str, table: Numbers, options: dict[str, Any]
) -> Iterator[Callable[[], Numbers]]:
    remote, lit = RemoteRig.of(slm.calibration()), table[:, 2] > 0
    rig, laser = remote.rig, laser_for_spots(remote.rig, options.get("laser"))
    if options.get("pattern") or np.ptp(table[:, 3]):
        cause = "A camera reads plain spots in one plane, and these have a pattern or different depths"
        raise HoloserveError("bad_request", f"{cause}. Measure their powers in another way, and give those.")
    places_px = table[:, :2] if options.get("unit") == "camera_px" else rig.to_camera(laser, table[:, :2])
    width_deg = rig.beams[laser].to_degrees(1 / max(rig.panel))
    width_px = math.dist(*rig.to_camera(laser, np.array([[0, 0], [width_deg, 0]])))
    own = closing(open_camera(camera, partial(slm.capture, laser))) if isinstance(camera, str) else nullcontext(camera)
    with own as opened:
        response = remote.calibrations.responses(rig)[laser]
        setup = MeasurementSetup(lambda *_: None, opened, rig.panel, rig.beams[laser], response)

        def measure() -> Numbers:
            powers = np.zeros(len(table))
            powers[lit] = spot_powers(setup, places_px[lit], width_px)
            return powers

        yield measure


def balance_spots(
    slm: Server,
    angles_deg: ArrayLike,
    power: ArrayLike | None = None,
    focus_dioptres: ArrayLike | None = None,
    *,
    camera: Camera | str | None = None,
    measure: Callable[[], ArrayLike] | None = None,
    corrections: int = CORRECTIONS,
    spread: float = EVEN_ENOUGH,
    **options: Any,
) -> Balance:
    """Show spots, and correct their powers until they measure as wanted. It holds the panel, and returns a `Balance`.

    Args:
        slm: A `Client`.
        angles_deg: The spots' places, as for `Client.show_spots`.
        power: The relative power that each spot should have.
        focus_dioptres: Each spot's focus.
        camera: A camera in the spots' focal plane, or its name as for `--camera`. The rig must have its mapping.
        measure: In place of a camera, a function that returns each spot's power as it is now, on any scale.
        corrections: The most corrections to make.
        spread: The measured spread at which to stop.
        **options: The other options of `Client.show_spots`, such as `laser`.
    """
    if (camera is None) == (measure is None) or corrections < 0:
        raise HoloserveError("bad_request", "Give either camera or measure, and corrections from 0.")
    table = spot_table(angles_deg, power, focus_dioptres)

    def show(factors: Numbers) -> Receipt:
        receipt = slm.show(
            "spots", table[:, :2], power=table[:, 2] * factors, focus_dioptres=table[:, 3], wait="settled", **options
        )
        if receipt.state != "settled":
            raise HoloserveError("bad_measurement", "Another client replaced the spots before they had settled.")
        return receipt

    with ExitStack() as stack:
        if camera is not None:
            measure = stack.enter_context(_reading(slm, camera, table, options))
        assert measure
        stack.enter_context(slm.hold())
        tried, spreads = [np.ones(len(table))], list[float]()
        while len(spreads) <= corrections and min(spreads, default=math.inf) > spread:
            receipt = show(tried[-1])
            following, seen = corrected(tried[-1], table[:, 2], measure())
            tried, spreads = [*tried, following], [*spreads, seen]
        best = int(np.argmin(spreads))
        return Balance(tried[best], spreads, receipt if best == len(spreads) - 1 else show(tried[best]))

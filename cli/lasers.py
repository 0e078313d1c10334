"""The --laser option."""

from holoserve.calibration.video import CHANNELS
from holoserve.pipeline import Rig
from holoserve.protocol.errors import HoloserveError


def laser_index(rig: Rig, colour: str | None) -> int:
    if (rig.shape[0] == 1) != (colour is None):
        cause = "has one laser. Leave out --laser" if colour else "has three lasers. Say which with --laser"
        raise HoloserveError("bad_request", f"The rig {cause}.")
    return CHANNELS.index(colour) if colour else 0

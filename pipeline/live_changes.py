"""Which of a rig's settings may change while a server runs, and which calibrations it may take."""

from typing import Any

import msgspec

from holoserve.calibration.origin import Origin
from holoserve.pipeline.calibrations import NOTHING, laser_entries
from holoserve.pipeline.rig import Rig
from holoserve.pipeline.rig_file import NEUTRAL
from holoserve.protocol.errors import HoloserveError

WIRING_KEYS = (
    *("preset", "width", "height", "refresh_hz", "channel", "bits", "colour_mode"),
    *("signal_width", "signal_height", "left", "top"),
)


def refuse_paths(sections: dict[str, Any]) -> None:
    for key in ("models", "masks"):
        if isinstance(sections.get("encoder"), dict) and key in sections["encoder"]:
            message = f"encoder.{key} holds paths, which can't be set live. Put it in the rig file and restart."
            raise HoloserveError("bad_rig", message)


def with_kept_trims(rig: Rig, sections: dict[str, Any]) -> dict[str, Any]:
    """In a list of [colour], None keeps that laser's trim."""
    if not isinstance(colour := sections.get("colour"), dict):
        return sections
    colour, present = dict(colour), msgspec.structs.asdict(rig.colour)
    for key in present.keys() & NEUTRAL.keys():
        if isinstance(entries := colour.get(key), list | tuple) and None in entries:
            kept = dict(enumerate(rig.each(present[key], NEUTRAL[key])))
            colour[key] = [kept.get(laser, NEUTRAL[key]) if one is None else one for laser, one in enumerate(entries)]
    return sections | {"colour": colour}


def check_live(old: Rig, new: Rig) -> None:
    rewired = [f"slm.{key}" for key in WIRING_KEYS if getattr(old.slm, key) != getattr(new.slm, key)]
    if rewired or new.shape != old.shape:
        what = rewired[0] if rewired else "the number of lasers"
        raise HoloserveError("needs_restart", f"To change {what}, edit the rig file and restart.")
    for laser, wavelength_nm in enumerate(old.slm.wavelengths_nm):
        before, after = laser_entries(old, laser), laser_entries(new, laser)
        if old.slm.wavelengths_nm != new.slm.wavelengths_nm and before != NOTHING:
            message = "The calibration belongs to the present wavelengths. Change both in the rig file and restart."
            raise HoloserveError("needs_restart", message)
        ignored = [f"calibration.{key}" for key in NOTHING if before[key] != after[key] != NOTHING[key]]
        ignored += ["slm.invert"] * (old.slm.invert != new.slm.invert)
        if ignored and before["model"] == after["model"] != "":
            raise HoloserveError(
                "bad_rig",
                f"The model for {wavelength_nm:g} nm takes the place of {ignored[0]}, so that change would do nothing. "
                "Empty its entry in calibration.model first, and measure it again afterwards.",
            )


def _simulated(origins: list[dict[str, Origin]]) -> list[str]:
    return sorted({key for own in origins for key, origin in own.items() if origin.simulated})


def refuse_simulated(origins: list[dict[str, Origin]]) -> None:
    if keys := _simulated(origins):
        raise HoloserveError(
            "bad_calibration",
            f"The calibration's {', '.join(keys)} came from the simulated bench, and can't drive a real screen. "
            "Measure this panel with a real camera. If the rig file has such entries, remove them and their origin.",
        )


def check_rehearsal(old: list[dict[str, Origin]], new: list[dict[str, Origin]]) -> None:
    """A rig's real measurements must not be kept or saved over with simulated ones."""
    real = any(origin.camera and not origin.simulated for own in old for origin in own.values())
    if real and _simulated(new) and not _simulated(old):
        message = "This rig was measured with a real camera, so it takes nothing simulated. Rehearse on another rig."
        raise HoloserveError("bad_calibration", message)

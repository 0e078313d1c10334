"""From a rig's [calibration], and the files or arrays that it names, to each laser's panel."""

import hashlib
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import numpy as np
import torch
from torch import Tensor

from holoserve.calibration.flatness import Flatness, read_flatness
from holoserve.calibration.measured_panel import MeasuredPanel
from holoserve.calibration.origin import Origin
from holoserve.calibration.response import (
    LEAST_WRAPPING_STROKE,
    Response,
    direction,
    read_response,
    response_from_rows,
    rows_of,
)
from holoserve.optics import patterns
from holoserve.optics.crosstalk import Crosstalk, typical_rms_px
from holoserve.optics.levels import Floats
from holoserve.optics.panel_model import PanelModel
from holoserve.pipeline.rig import Rig
from holoserve.pipeline.sections import Origins, StatedResponse
from holoserve.protocol.errors import HoloserveError

NOTHING = {"model": "", "lut": {}, "wavefront": "", "zernike": [], "crosstalk_rms_px": [0, 0]}  # for one laser
ENTRIES: dict[str, Any] = NOTHING | {"mapping": {}}  # with the one that a model leaves in force

Knowledge = Literal["measured", "stated", "typical", "ideal"]


def laser_entries(rig: Rig, laser: int, among: dict[str, Any] = NOTHING) -> dict[str, Any]:
    section = msgspec.json.decode(msgspec.json.encode(rig.calibration))
    return {key: rig.each(section[key], nothing)[laser] for key, nothing in among.items()}


def for_laser(rig: Rig, laser: int, **entries: Any) -> dict[str, Any]:
    """A live [calibration] that changes this laser alone."""
    return {key: [entry if index == laser else None for index in range(rig.shape[0])] for key, entry in entries.items()}


def knowledge(rig: Rig, laser: int) -> Knowledge:
    """Where the crosstalk of this laser's panel comes from."""
    entries = laser_entries(rig, laser)
    if entries["model"]:
        return "measured"
    return "stated" if any(entries["crosstalk_rms_px"]) else "typical" if rig.assumed_panel == "typical" else "ideal"


def _stated_response(stated: StatedResponse, level_count: int) -> Response:
    top = level_count - 1
    if stated == StatedResponse():
        return np.linspace(0, math.tau, level_count, endpoint=False, dtype=np.float64)
    stroke = (stated.max_phase_pi or 2 * top / (stated.two_pi_level or 1)) * math.pi
    try:
        return response_from_rows([(0, 0), (top, stroke)] if stated.rows is None else stated.rows, level_count)
    except ValueError as error:
        raise HoloserveError("bad_calibration", f"Can't use a response in calibration.lut: {error}.") from None


def read_map(path: Path, rig: Rig, laser: int) -> Flatness:
    flatness, entries = read_flatness(path, rig.panel, rig.signal), laser_entries(rig, laser)
    if flatness.early_wrap and not entries["lut"] and not entries["model"]:
        wrap, usual = flatness.early_wrap
        raise HoloserveError(
            "bad_calibration",
            f"The wavefront {path} wraps at {wrap} of {usual}, which suggests that the panel reaches 2 pi there, but "
            f"its laser has no table. Give it one, such as {{ two_pi_level = {wrap * rig.level_count // usual} }}.",
        )
    return flatness


def _stated_origins(rig: Rig, laser: int) -> dict[str, Origin]:
    """An entry that has been emptied has none."""
    entries, stated = laser_entries(rig, laser, ENTRIES), rig.each(rig.calibration.origin, Origins())[laser]
    origins = msgspec.structs.asdict(stated).items()
    return {key: one for key, one in origins if one and (key not in ENTRIES or entries[key] != ENTRIES[key])}


def _checksum(entry: Any) -> int:
    return zlib.crc32(msgspec.json.encode(Path(entry).name if isinstance(entry, str) else entry))


def _with_origins(old: Rig, new: Rig) -> Rig:
    """After a live change. An entry that changed has the origin that came with it, or else this rig."""
    origins = []
    for laser in range(new.shape[0]):
        before, after = laser_entries(old, laser, ENTRIES), laser_entries(new, laser, ENTRIES)
        kept = _stated_origins(old, laser)
        if old.slm.settle_ms != new.slm.settle_ms:
            kept.pop("settle_ms", None)
        made = {key: new.origin(laser) for key in after if key != "model" and before[key] != after[key]}
        given = {
            key: msgspec.structs.replace(one, checksum=one.direction and _checksum(after.get(key)))
            for key, one in _stated_origins(new, laser).items()
        }
        found = kept | made | given
        origins.append({key: one for key, one in found.items() if key not in ENTRIES or after[key] != ENTRIES[key]})
    return new.merged(calibration={"origin": origins if any(origins) else []})


@dataclass(frozen=True)
class Calibrations:
    """The tables, maps and models that a rig names. Files are read once, at start-up; one sent live gets a name too."""

    tables: dict[str, Response] = field(default_factory=dict)
    maps: dict[str, Flatness] = field(default_factory=dict)
    models: dict[str, MeasuredPanel] = field(default_factory=dict)

    @classmethod
    def read(cls, rig: Rig) -> Self:
        stated = rig.calibration
        return cls(
            {name: read_response(Path(name), rig.level_count) for name in stated.lut if isinstance(name, str)},
            {name: read_map(Path(name), rig, laser) for laser, name in enumerate(stated.wavefront) if name},
            {name: MeasuredPanel.read(Path(name)) for name in stated.model if name},
        )

    def merged(self, rig: Rig, sections: dict[str, Any]) -> tuple[Self, Rig]:
        """With live settings, in which None keeps a laser's entry, a map is an array, and a model is a dict."""
        maps, models, section = dict(self.maps), dict(self.models), sections.get("calibration", {})
        if isinstance(section, dict):
            section = {key: value for key, value in section.items() if (key, value is None) != ("panel", True)}
            given = section.get("origin", [])
            section["origin"] = [one or {} for one in given] if isinstance(given, list | tuple) else given
            for key in (key for key in ENTRIES if isinstance(section.get(key), list | tuple)):
                section[key] = entries = list(section[key])
                for laser, entry in enumerate(entries[: rig.shape[0]]):
                    if isinstance(entry, str) and entry:
                        remedy = "Send its numbers, as `holoserve calibrate load` does"
                        raise HoloserveError("bad_rig", f"calibration.{key} can't be set to paths live. {remedy}.")
                    try:
                        if entry is None:
                            entries[laser] = laser_entries(rig, laser, ENTRIES)[key]
                        elif key == "wavefront" and isinstance(entry, np.ndarray):
                            flatness = Flatness.of_radians(entry, rig.panel)
                            entries[laser], maps[flatness.name] = flatness.name, flatness
                        elif key == "model" and isinstance(entry, dict):
                            measured = MeasuredPanel.of(entry)
                            entries[laser], models[measured.name] = measured.name, measured
                    except ValueError as error:
                        message = f"Can't use an entry of calibration.{key}: {error}."
                        raise HoloserveError("bad_calibration", message) from None
        new = rig.merged(**sections | {"calibration": section})
        new = _with_origins(rig, new) if new.shape[0] == rig.shape[0] else new
        maps = {name: maps[name] for name in new.calibration.wavefront if name}
        return type(self)(self.tables, maps, {name: models[name] for name in new.calibration.model if name}), new

    def as_arrays(self, rig: Rig) -> dict[str, Any]:
        """The rig's [calibration] in the form that `merged` takes, with no paths, and phases as they are in force."""
        section: dict[str, Any] = msgspec.to_builtins(rig.calibration)
        section["lut"] = [
            {"rows": rows_of(self.tables[one])} if isinstance(one, str) else one for one in section["lut"]
        ]
        section["model"] = [name and self.models[name].entries() for name in section["model"]]
        section["wavefront"] = [name and self.flatness(rig, laser) for laser, name in enumerate(section["wavefront"])]
        section["zernike"] = [self.zernike(rig, laser) for laser in range(len(section["zernike"]))]
        origins = [
            {
                key: msgspec.structs.replace(one, direction=one.direction and direction(response))
                for key, one in self._phase_origins(rig, laser).items()
            }
            for laser, response in enumerate(self.responses(rig))
        ]
        return section | {"origin": msgspec.to_builtins(origins if any(origins) else [])}

    def files_beyond(self, saved: Rig) -> dict[str, Callable[[Path], None]]:
        """How to write each map and model that the saved rig lacks, by its name."""
        files: dict[str, Flatness | MeasuredPanel] = {**self.maps, **self.models}
        known = (*saved.calibration.wavefront, *saved.calibration.model)
        return {Path(name).name: one.write for name, one in files.items() if name not in known}

    def fingerprint(self, name: str) -> str:
        """Of a file that the rig names: the same wherever it lies."""
        if name in self.tables:
            return hashlib.sha256(self.tables[name].data).hexdigest()
        found = self.maps.get(name) or self.models.get(name)
        return found.name if found else Path(name).name

    def origins(self, rig: Rig) -> list[dict[str, Origin]]:
        """For each laser, of those entries that have one."""
        return [
            _stated_origins(rig, laser) | ({"model": self.models[name].origin} if name else {})
            for laser, name in enumerate(rig.each(rig.calibration.model, ""))
        ]

    def flatness(self, rig: Rig, laser: int) -> Floats:
        return self.maps[rig.calibration.wavefront[laser]].radians(self._sign(rig, laser, "wavefront"))

    def zernike(self, rig: Rig, laser: int) -> list[float]:
        sign = self._sign(rig, laser, "zernike")
        return [sign * term for term in rig.each(rig.calibration.zernike, ())[laser]]

    def _check_origins(self, rig: Rig) -> None:
        for laser, origins in enumerate(self.origins(rig)):
            for key, origin in origins.items():
                if not origin.suits(rig.origin(laser)):
                    cause = f"The calibration's {key} is for {origin}, but its laser has {rig.origin(laser)}."
                    remedy = "Make the rig's [slm] match it, or remove that entry"
                    remedy += "." if key == "model" else ". If it does still hold, delete it from calibration.origin."
                    raise HoloserveError("bad_calibration", f"{cause} {remedy}")

    def _phase_origins(self, rig: Rig, laser: int) -> dict[str, Origin]:
        """A vendor's map says itself that it adds grey."""
        origins, name = _stated_origins(rig, laser), rig.each(rig.calibration.wavefront, "")[laser]
        return origins | ({"wavefront": rig.origin(laser, direction=1)} if name and self.maps[name].in_levels else {})

    def _sign(self, rig: Rig, laser: int, key: str) -> int:
        """An entry that is really an amount of grey turns over when the response does."""
        origin = self._phase_origins(rig, laser).get(key)
        if not origin or origin.direction in (0, direction(self.responses(rig)[laser])):
            return 1
        if origin.checksum not in (0, _checksum(laser_entries(rig, laser)[key])):
            cause = f"calibration.{key} was edited, and the response has turned over since its note was made"
            remedy = "To use it as it is, delete that note from calibration.origin; to negate it, delete its checksum"
            raise HoloserveError("bad_calibration", f"{cause}, so its sign is in doubt. {remedy}.")
        return -1

    def responses(self, rig: Rig) -> list[Response]:
        """Those of the tables, whether or not a model takes their place."""
        responses = [
            self.tables[entry] if isinstance(entry, str) else _stated_response(entry, rig.level_count)
            for entry in rig.each(rig.calibration.lut, StatedResponse())
        ]
        return [np.nanmax(response) - response if rig.slm.invert else response for response in responses]

    def panels(self, rig: Rig) -> list[PanelModel]:
        """The right way up, as encoders work. Faults lie as the signal does, so they outlast a change of flips."""
        panels = []
        self._check_origins(rig)
        for laser, dioptres in enumerate(rig.each(rig.colour.focus_dioptres, 0.0)):
            panel = self.signal_panel(rig, laser).flipped(rig.flipped_axes)
            trim = _wrapped(patterns.lens(rig.panel, panel.beam, dioptres)) if dioptres else panel.trim
            panels.append(replace(panel, trim=trim))
        return panels

    def signal_panel(self, rig: Rig, laser: int) -> PanelModel:
        """As the video signal lies, with no trim."""
        entries, beam = laser_entries(rig, laser), rig.beams[laser].flipped(rig.flipped_axes)
        if entries["model"]:
            return self.models[entries["model"]].panel(beam)
        response, correction = self.responses(rig)[laser], torch.zeros((), dtype=torch.float64)
        if entries["wavefront"]:
            correction = correction + torch.from_numpy(self.flatness(rig, laser))
        if entries["zernike"]:
            correction = correction + patterns.zernike(rig.panel, self.zernike(rig, laser))
        source = knowledge(rig, laser)
        widths_px = [typical_rms_px(beam.pitch_um)] * 2 if source == "typical" else entries["crosstalk_rms_px"]
        # An ideal panel's encoders wrap the phase, which a short stroke can't.
        wraps = source == "ideal" and np.nanmax(response) >= LEAST_WRAPPING_STROKE
        crosstalk = None if wraps else Crosstalk.gaussian(*widths_px)
        return PanelModel(
            rig.panel, beam, torch.from_numpy(response).float(), crosstalk, aberration=_wrapped(-correction)
        )


def _wrapped(radians: Tensor) -> Tensor:
    return radians.remainder(math.tau).float()

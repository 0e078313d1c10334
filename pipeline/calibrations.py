"""From a rig's [calibration], and the files or arrays that it names, to each laser's correction."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch

from holoserve.calibration.correction import Correction
from holoserve.calibration.flatness import Flatness, read_flatness, to_steps
from holoserve.calibration.response import Response, direction, read_response, response_from_rows, rows_of
from holoserve.optics import patterns
from holoserve.optics.crosstalk import Crosstalk
from holoserve.pipeline.rig import Rig
from holoserve.pipeline.sections import StatedResponse
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

NOTHING = {"lut": {}, "wavefront": "", "zernike": [], "crosstalk_px": [0, 0]}  # for one laser


def _stated_response(stated: StatedResponse, level_count: int) -> Response:
    top = level_count - 1
    if stated == StatedResponse():
        return np.linspace(0, math.tau, level_count, endpoint=False, dtype=np.float64)
    stroke = (stated.max_phase_pi or 2 * top / (stated.two_pi_level or 1)) * math.pi
    try:
        return response_from_rows([(0, 0), (top, stroke)] if stated.rows is None else stated.rows, level_count)
    except ValueError as error:
        raise HoloserveError("bad_calibration", f"Can't use a response in calibration.lut: {error}.") from None


@dataclass(frozen=True)
class Calibrations:
    """The tables and maps that a rig names. Files are read once, at start-up; a map sent live gets a name too."""

    tables: dict[str, Response]
    maps: dict[str, Flatness]
    sent_live: frozenset[str] = frozenset()

    @classmethod
    def read(cls, rig: Rig) -> Self:
        lut, wavefront = rig.calibration.lut, rig.calibration.wavefront
        tables = {name: read_response(Path(name), rig.level_count) for name in lut if isinstance(name, str)}
        return cls(tables, {name: read_flatness(Path(name), rig.panel, rig.signal) for name in wavefront if name})

    def changed(self, rig: Rig, section: Any) -> tuple[Self, Any]:
        """Take in a live [calibration], where None keeps a laser's entry and a map is an array. Give it back plain."""
        if not isinstance(section, dict):
            return self, section
        maps, plain, present = dict(self.maps), dict(section), msgspec.to_builtins(rig.calibration)
        for key in (key for key in NOTHING if isinstance(section.get(key), list | tuple)):
            plain[key] = entries = list(section[key])
            for laser, entry in enumerate(entries[: rig.shape[0]]):
                if isinstance(entry, str) and entry:
                    remedy = "Send its numbers, as `holoserve calibrate load` does"
                    raise HoloserveError("bad_rig", f"calibration.{key} can't be set to paths live. {remedy}.")
                if entry is None:
                    entries[laser] = rig.each(present[key], NOTHING[key])[laser]
                elif key == "wavefront" and isinstance(entry, np.ndarray):
                    entries[laser] = _add_map(maps, entry, rig)
        kept = {name: map for name, map in maps.items() if name in _names(plain, present)}
        return type(self)(self.tables, kept, self.sent_live | (maps.keys() - self.maps.keys())), plain

    def as_arrays(self, rig: Rig) -> dict[str, Any]:
        """The rig's [calibration] in the form that `changed` takes, with no paths."""
        section: dict[str, Any] = msgspec.to_builtins(rig.calibration)
        section["lut"] = [
            {"rows": rows_of(self.tables[one])} if isinstance(one, str) else one for one in section["lut"]
        ]
        named = zip(section["wavefront"], self.responses(rig), strict=False)
        section["wavefront"] = [name and self.maps[name].radians(direction(response)) for name, response in named]
        return section

    def write_live_maps(self, rig: Rig, folder: Path) -> None:
        for name in self.sent_live.intersection(rig.calibration.wavefront):
            with replacing(folder / name) as scratch:
                np.save(scratch, self.maps[name].radians(1))

    def responses(self, rig: Rig) -> list[Response]:
        responses = [
            self.tables[entry] if isinstance(entry, str) else _stated_response(entry, rig.level_count)
            for entry in rig.each(rig.calibration.lut, StatedResponse())
        ]
        return [np.nanmax(response) - response if rig.slm.invert else response for response in responses]

    def corrections(self, rig: Rig) -> list[Correction]:
        corrections, stated, panel = [], rig.calibration, rig.panel
        flips = rig.flipped_axes
        for laser, (beam, response) in enumerate(zip(rig.beams, self.responses(rig), strict=True)):
            parts = []  # a panel's own faults lie as its signal does, so they outlast a change of flips
            if name := rig.each(stated.wavefront, "")[laser]:
                parts.append(self.maps[name].signed_steps(direction(response)).flip(flips))
            if terms := rig.each(stated.zernike, ())[laser]:
                parts.append(to_steps(patterns.zernike(panel, terms)).flip(flips))
            if any(beam.steering):
                parts.append(to_steps(patterns.grating(panel, beam.steering)))
            if dioptres := rig.each(rig.colour.focus_dioptres, 0.0)[laser]:
                parts.append(to_steps(patterns.lens(panel, beam, dioptres)))
            crosstalk = None
            if any(map(any, stated.crosstalk_px)):
                crosstalk = Crosstalk(*stated.crosstalk_px[laser], float(np.nanmax(response)))
            wavefront = torch.stack(parts).sum(0).short() if parts else None
            corrections.append(Correction(response, wavefront, crosstalk, flips))
        return corrections


def _add_map(maps: dict[str, Flatness], radians: Any, rig: Rig) -> str:
    try:
        flatness = Flatness.of_radians(radians, rig.panel)
    except ValueError as error:
        raise HoloserveError("bad_calibration", f"Can't use an array in calibration.wavefront: {error}.") from None
    name = f"wavefront-{hashlib.sha256(flatness.steps.numpy().data).hexdigest()[:12]}.npy"
    maps[name] = flatness
    return name


def _names(section: dict[str, Any], present: dict[str, Any]) -> list[str]:
    entries = section.get("wavefront", present["wavefront"])
    return [entry for entry in entries if isinstance(entry, str)] if isinstance(entries, list | tuple) else []

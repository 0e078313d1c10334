"""The rig, which describes one bench."""

from dataclasses import replace
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import torch
from msgspec import Meta

from holoserve.calibration.origin import Direction, Origin
from holoserve.calibration.presets import PRESETS
from holoserve.calibration.video import CHANNELS, VideoSignal
from holoserve.optics.beam import Beam, Shape
from holoserve.optics.crosstalk import WidthPx, from_whole_pixels
from holoserve.optics.patterns import Tilt, steepest_of_lens
from holoserve.optics.spot_waves import Numbers
from holoserve.pipeline.sections import (
    WIDEST_IRIS,
    CalibrationSettings,
    Colour,
    EncoderSettings,
    Mapping,
    Optics,
    Pattern,
    Section,
    Slm,
    Steering,
)
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import as_builtins, convert

FORMAT_VERSION = 2
DEFAULT_IRIS = 0.7
NYQUIST = 0.5  # cycles a pixel


class Rig(Section, frozen=True):
    """The description of one bench. It can't be changed: make one with `load_rig`, or with `Rig().merged(...)`.

    Attributes:
        version: The version of the rig file's format.
        slm: The panel, its lasers and its video signal.
        optics: The iris and the eyepiece.
        steering: The angle by which the beam is turned.
        colour: Each laser's trims.
        encoder: The encoder and its settings.
        calibration: What is known of the panel's faults.
        idle: The pattern that is shown at start-up.
    """

    version: Annotated[int, Meta(ge=1)] = FORMAT_VERSION
    slm: Slm = Slm()
    optics: Optics = Optics()
    steering: Steering = Steering()
    colour: Colour = Colour()
    encoder: EncoderSettings = EncoderSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    idle: Pattern = Pattern()

    def __post_init__(self) -> None:
        lasers = self.shape[0]
        for section in ("calibration", "colour"):
            for key, entries in msgspec.structs.asdict(getattr(self, section)).items():
                if isinstance(entries, tuple) and len(entries) not in (0, lasers):
                    raise ValueError(
                        f"{section}.{key} has {len(entries)} entries; give one for each of {lasers} lasers"
                    )
        if self.colour.only != "all" and lasers == 1:
            raise ValueError("colour.only picks one of three lasers, and this rig has one")
        if not 0.01 <= self.iris <= WIDEST_IRIS:
            raise ValueError(f"that diameter is {self.iris:.3g} of Nyquist; an iris is from 0.01 to {WIDEST_IRIS}")
        for beam, dioptres in zip(self.beams, self.each(self.colour.focus_dioptres, 0.0), strict=True):
            if cause := aliasing(beam, steepest_of_lens(self.panel, beam, dioptres)):
                raise ValueError(f"the steering, with any colour trim, {cause}")

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of the levels, as lasers, rows and columns."""
        return len(self.slm.wavelengths_nm), *self.panel

    @property
    def panel(self) -> Shape:
        return self.slm.height, self.slm.width

    @property
    def level_count(self) -> int:
        return 1 << (len(self.slm.bits) or 8)

    @property
    def level_dtype(self) -> torch.dtype:
        return torch.int16 if self.slm.bits else torch.uint8

    @property
    def signal(self) -> VideoSignal:
        slm = self.slm
        shape = slm.signal_height or slm.height, slm.signal_width or slm.width
        return VideoSignal(shape, (slm.top, slm.left), slm.channel, slm.bits)

    @property
    def flipped_axes(self) -> tuple[int, ...]:
        return (-2,) * self.slm.flip_y + (-1,) * self.slm.flip_x

    @property
    def lit_lasers(self) -> list[int]:
        return list(range(self.shape[0])) if self.colour.only == "all" else [CHANNELS.index(self.colour.only)]

    @property
    def sequential(self) -> bool:
        return self.slm.colour_mode == "sequential" and self.shape[0] > 1

    @property
    def assumed_panel(self) -> str:
        """What is assumed of a laser that has no model."""
        return self.calibration.panel or ("typical" if self.slm.preset else "ideal")

    @property
    def iris(self) -> float:
        """The hole's radius as a share of Nyquist at the shortest wavelength."""
        optics = self.optics
        if optics.iris_diameter_mm and optics.focal_length_mm:
            nyquist_angle = min(self.slm.wavelengths_nm) * 1e-3 / (2 * self.slm.pitch_um)
            return optics.iris_diameter_mm / (2 * optics.focal_length_mm) / nyquist_angle
        return optics.iris or DEFAULT_IRIS

    @property
    def beams(self) -> list[Beam]:
        beams, wavelengths_nm = [], self.slm.wavelengths_nm
        for own_nm, (x_deg, y_deg) in zip(wavelengths_nm, self.each(self.colour.offset_deg, (0.0, 0.0)), strict=True):
            beam = Beam(own_nm, self.slm.pitch_um, self.iris * min(wavelengths_nm) / own_nm)
            steering = beam.to_cycles(self.steering.y_deg + y_deg), beam.to_cycles(self.steering.x_deg + x_deg)
            beams.append(replace(beam, steering=steering))
        return beams

    @property
    def flip_signs(self) -> tuple[int, int]:
        """From x and y the right way up to how the video signal lies, and back."""
        return -1 if self.slm.flip_x else 1, -1 if self.slm.flip_y else 1

    def to_camera(self, laser: int, angles_deg: Numbers) -> Numbers:
        """The (N, 2) columns and rows at which spots of these angles, x and y, come to a focus."""
        centre_px, matrix = self._mapping(laser)
        return angles_deg @ matrix.T + centre_px

    def from_camera(self, laser: int, places_px: Numbers) -> Numbers:
        centre_px, matrix = self._mapping(laser)
        return np.asarray((places_px - centre_px) @ np.linalg.inv(matrix).T, float)

    def _mapping(self, laser: int) -> tuple[Numbers, Numbers]:
        """For angles from the steered beam, the right way up."""
        mapping, beam = self.each(self.calibration.mapping, Mapping())[laser], self.beams[laser]
        if mapping.px_per_deg is None:
            remedy = "Run `holoserve calibrate mapping`, with the camera in the spots' focal plane."
            raise HoloserveError("bad_calibration", f"At {beam.wavelength_nm:g} nm the rig has no mapping. {remedy}")
        matrix = np.multiply(mapping.px_per_deg, self.flip_signs, dtype=float)
        return matrix @ [beam.to_degrees(one) for one in beam.steering[::-1]] + mapping.zero_order_px, matrix

    def origin(self, laser: int, camera: str = "", direction: Direction = 0) -> Origin:
        """For a calibration that is made for this laser."""
        slm = self.slm
        panel = slm.width, slm.height, slm.pitch_um, self.level_count, slm.preset or ""
        return Origin(slm.wavelengths_nm[laser], *panel, camera, direction)

    def as_stated(self, beam: Beam) -> float:
        """A laser's iris as a rig states one: at the shortest wavelength."""
        return (beam.iris or 1) * beam.wavelength_nm / min(self.slm.wavelengths_nm)

    def each[Entry](self, entries: tuple[Entry, ...], default: Entry) -> tuple[Entry, ...]:
        """One for each laser, of a list that may be empty."""
        return entries or (default,) * self.shape[0]

    def without(self, *sections: str) -> Self:
        """A copy with these sections at their defaults."""
        return msgspec.structs.replace(self, **{name: getattr(Rig(), name) for name in sections})

    def in_real_light(self) -> Rig:
        """For a panel that a laser really meets, which is no ideal one unless the rig says so."""
        return self.merged(calibration={"panel": self.calibration.panel or "typical"})

    def merged(self, **sections: Any) -> Rig:
        """A copy with some keys changed. A bad key or value raises `HoloserveError`.

        Args:
            **sections: The keys to change in each section, such as `encoder={"name": "dpm"}`.
        """
        return merge(self, sections, "Bad setting")


def aliasing(beam: Beam, reach: Tilt) -> str | None:
    """Why light that goes `reach` beyond the steered beam can't be made, if it can't."""
    if all(abs(steered) + abs(beyond) < NYQUIST for steered, beyond in zip(beam.steering, reach, strict=True)):
        return None
    limit = f"{beam.to_degrees(NYQUIST):.3f} degrees on each axis"
    return f"would alias: at {beam.wavelength_nm:g} nm this panel turns light by under {limit}"


def _with_preset(slm: Any, context: str) -> Any:
    name = slm.get("preset") if isinstance(slm, dict) else None
    if name is None:
        return slm
    if not isinstance(name, str) or name not in PRESETS:
        raise HoloserveError("bad_rig", f"{context}: there is no preset {name!r}. Use one of: {', '.join(PRESETS)}.")
    preset_keys = {key for preset in PRESETS.values() for key in preset["slm"]}
    return {key: getattr(Slm(), key) for key in preset_keys} | PRESETS[name]["slm"] | slm


def _migrated(calibration: Any, context: str) -> Any:
    """Version 1 stated crosstalk as a blur of whole pixels."""
    if not isinstance(calibration, dict) or "crosstalk_px" not in calibration:
        return calibration
    if "crosstalk_rms_px" in calibration:
        raise HoloserveError("bad_rig", f"{context}: crosstalk_rms_px replaces crosstalk_px. Give only one of them.")
    rest = dict(calibration)
    pairs = convert(rest.pop("crosstalk_px"), list[tuple[WidthPx, WidthPx]], "bad_rig", f"{context}: crosstalk_px")
    return rest | {"crosstalk_rms_px": [list(map(from_whole_pixels, pair)) for pair in pairs]}


def merge(rig: Rig, sections: dict[str, Any], context: str) -> Rig:
    version = sections.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise HoloserveError("bad_rig", f"{context}: version {version} is from a newer holoserve. Upgrade to open it.")
    fields = msgspec.to_builtins(rig)
    for name, section in as_builtins(sections).items():
        section = _with_preset(section, context) if name == "slm" else section
        section = _migrated(section, context) if name == "calibration" else section
        both_tables = isinstance(section, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | section if both_tables else section
    return msgspec.structs.replace(convert(fields, Rig, "bad_rig", context), version=FORMAT_VERSION)

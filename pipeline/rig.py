"""The rig file, which describes one bench."""

import tomllib
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from holoserve.optics.beam import Beam, Shape
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import convert

FORMAT_VERSION = 1
DEFAULT_IRIS = 0.7
WIDEST_IRIS = 1.35  # at the square root of 2, black's checkerboard would pass
LONGEST_CYCLE = 16
PATH_KEYS = (("encoder", "models"), ("encoder", "masks"), ("calibration", "lut"), ("calibration", "wavefront"))

Side = Annotated[int, Meta(ge=16, le=8192)]
Millimetres = Annotated[float, Meta(gt=0, le=1e4)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Slm(Section, frozen=True):
    width: Side = 1920
    height: Side = 1080
    pitch_um: Annotated[float, Meta(ge=0.5, le=1000)] = 8.0
    wavelengths_nm: tuple[Annotated[float, Meta(ge=200, le=12_000)], ...] = (638.0, 520.0, 450.0)
    settle_ms: Annotated[float, Meta(ge=0, le=5000)] = 100.0

    def __post_init__(self) -> None:
        if len(self.wavelengths_nm) not in (1, 3):
            raise ValueError("wavelengths_nm needs one entry or three")
        if any(first <= second for first, second in pairwise(self.wavelengths_nm)):
            raise ValueError("wavelengths_nm must be in the order red, green, blue")


class Optics(Section, frozen=True):
    iris: Annotated[float, Meta(ge=0.01, le=WIDEST_IRIS)] | None = None
    iris_diameter_mm: Millimetres | None = None
    focal_length_mm: Millimetres | None = None

    def __post_init__(self) -> None:
        if (self.iris_diameter_mm is None) != (self.focal_length_mm is None) or (self.iris and self.focal_length_mm):
            raise ValueError("give either iris, or both iris_diameter_mm and focal_length_mm")


class EncoderSettings(Section, frozen=True):
    name: Literal["shuffleresnet", "dpm", "orap"] = "shuffleresnet"
    refine: Annotated[int, Meta(ge=0, le=100)] = 0
    layout: Literal["bench", "paper"] = "bench"
    start: Literal["mask", "smooth"] = "mask"
    cycle: Annotated[int, Meta(ge=1, le=LONGEST_CYCLE)] = 1
    masks: tuple[str, ...] = ()
    models: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.name == "orap" and self.start == "smooth" and self.cycle > 1:
            raise ValueError("a smooth start has no masks to cycle; set cycle to 1")


class Calibration(Section, frozen=True):
    lut: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    wavefront: tuple[Annotated[str, Meta(min_length=1)], ...] = ()


class Rig(Section, frozen=True):
    version: Annotated[int, Meta(ge=1)] = FORMAT_VERSION
    slm: Slm = Slm()
    optics: Optics = Optics()
    encoder: EncoderSettings = EncoderSettings()
    calibration: Calibration = Calibration()

    def __post_init__(self) -> None:
        lasers = len(self.slm.wavelengths_nm)
        for key, files in msgspec.structs.asdict(self.calibration).items():
            if len(files) not in (0, lasers):
                raise ValueError(f"calibration.{key} lists {len(files)} files; give one for each of {lasers} lasers")
        if not 0.01 <= self.iris <= WIDEST_IRIS:
            raise ValueError(f"that diameter is {self.iris:.3g} of Nyquist; an iris is from 0.01 to {WIDEST_IRIS}")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the levels: lasers, rows, columns."""
        return len(self.slm.wavelengths_nm), *self.panel

    @property
    def panel(self) -> Shape:
        return self.slm.height, self.slm.width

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
        wavelengths_nm = self.slm.wavelengths_nm
        return [Beam(own, self.slm.pitch_um, self.iris * min(wavelengths_nm) / own) for own in wavelengths_nm]

    def merged(self, **sections: Any) -> "Rig":
        """A copy with these keys changed: rig.merged(encoder={"name": "dpm"})."""
        return _merge(self, sections, "Bad setting")


def _merge(rig: Rig, sections: dict[str, Any], context: str) -> Rig:
    version = sections.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise HoloserveError("bad_rig", f"{context}: version {version} is from a newer holoserve. Upgrade to open it.")
    fields = msgspec.to_builtins(rig)
    for name, section in sections.items():
        both_tables = isinstance(section, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | section if both_tables else section
    return convert(fields, Rig, "bad_rig", context)


def load_rig(path: str | Path) -> Rig:
    """Read a rig file. The paths in it count from its own folder."""
    path, context = Path(path), f"Bad rig file {path}"
    try:
        sections = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise HoloserveError("bad_rig", f"Can't read the rig file {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        remedy = "Save it as UTF-8 TOML, with text in quotes, and Windows paths in single quotes."
        raise HoloserveError("bad_rig", f"{context}: {error}. {remedy}") from None
    rig = _merge(Rig(), sections, context)
    for section, key in PATH_KEYS:
        names = getattr(getattr(rig, section), key)
        rig = rig.merged(**{section: {key: [str(path.absolute().parent / Path(name).expanduser()) for name in names]}})
    return rig

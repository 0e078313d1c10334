"""The sections of a rig file. Their docstrings become the manual's page of rig keys."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import Meta

from holoserve.calibration.origin import Origin
from holoserve.calibration.response import LEAST_STROKE, MOST_STROKE
from holoserve.optics.crosstalk import WidthPx
from holoserve.optics.propagation import GUARD_PX
from holoserve.protocol.messages import DEFAULT_DISTANCE_MM

# The table of encoders: the module of this package, and the function in it, that builds each.
ENCODERS = {"shuffleresnet": "encoders:shuffleresnet", "dpm": "encoders:double_phase", "orap": "encoders:orap"}

if TYPE_CHECKING:
    EncoderName = str
else:
    EncoderName = Literal[*ENCODERS]

WIDEST_IRIS = 1.35  # at the square root of 2, black's checkerboard would pass
LONGEST_CYCLE = 16
MOST_ZERNIKE_TERMS = 66  # up to radial order 10

SHAPES = "flat_top", "disc", "ring", "line"
ON_SPOTS = "vortex", "zernike", *SHAPES
PHASES = "grating", "lens", *ON_SPOTS  # which add up
PATTERNS = "black", *PHASES, "dots", "ramp", "stripes", "f"

Side = Annotated[int, Meta(ge=16, le=8192)]
Millimetres = Annotated[float, Meta(gt=0, le=1e4)]
Degrees = Annotated[float, Meta(ge=-90, le=90)]
Number = Annotated[float, Meta(ge=-1e4, le=1e4)]
Size = Annotated[float, Meta(gt=0, le=90)]
CameraPx = Annotated[float, Meta(ge=-1e8, le=1e8)]
Offset = Annotated[float, Meta(ge=-GUARD_PX, le=GUARD_PX)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Slm(Section, frozen=True):
    """The panel, its lasers and its video signal.

    Attributes:
        preset: A name from `holoserve presets`, which fills in the panel's keys. Your own keys win over it.
        width: The panel's width in pixels.
        height: The panel's height in pixels.
        pitch_um: The distance between the centres of its pixels.
        wavelengths_nm: One laser's wavelength, or those of red, green and blue.
        settle_ms: The time from a swap until the light is steady, with the display's latency. The default is a cautious
            guess, which `holoserve calibrate settling` replaces.
        refresh_hz: The video's rate. `doctor` checks it, and it paces sequences where there is no vsync.
        channel: The colour channel that the panel reads.
        bits: For a 10-bit panel, the place of each bit from the highest, such as "R7".
        colour_mode: Whether three lasers go to the video's R, G and B as planes, or take turns.
        colour_refreshes: How many refreshes each colour stays for, where colours take turns.
        signal_width: The video mode's width, if it is larger than the panel's.
        signal_height: The video mode's height, if it is larger than the panel's.
        left: The column of that mode at which the panel starts.
        top: The row of that mode at which the panel starts.
        flip_x: Whether to mirror frames from left to right.
        flip_y: Whether to turn frames upside down.
        invert: Whether a higher level gives less phase.
    """

    preset: str | None = None
    width: Side = 1920
    height: Side = 1080
    pitch_um: Annotated[float, Meta(ge=0.5, le=1000)] = 8.0
    wavelengths_nm: tuple[Annotated[float, Meta(ge=200, le=12_000)], ...] = (638.0, 520.0, 450.0)
    settle_ms: Annotated[float, Meta(ge=0, le=5000)] = 100.0
    refresh_hz: Annotated[float, Meta(ge=1, le=2000)] = 60.0
    channel: Literal["rgb", "grey", "red", "green", "blue"] = "rgb"
    bits: tuple[Annotated[str, Meta(pattern=r"^[RGB][0-7]\Z")], ...] = ()
    colour_mode: Literal["planes", "sequential"] | None = None
    colour_refreshes: Annotated[int, Meta(ge=1, le=600)] = 1
    signal_width: Side | None = None
    signal_height: Side | None = None
    left: Annotated[int, Meta(ge=0)] = 0
    top: Annotated[int, Meta(ge=0)] = 0
    flip_x: bool = False
    flip_y: bool = False
    invert: bool = False

    def __post_init__(self) -> None:
        if len(self.wavelengths_nm) not in (1, 3):
            raise ValueError("wavelengths_nm needs one entry or three")
        if any(first <= second for first, second in pairwise(self.wavelengths_nm)):
            raise ValueError("wavelengths_nm must be in the order red, green, blue")
        if self.bits and not len(self.bits) == len(set(self.bits)) == 10:
            raise ValueError('bits needs ten different places, from the highest bit, such as "R7"')
        if self.left + self.width > (self.signal_width or self.width) or self.top + self.height > (
            self.signal_height or self.height
        ):
            raise ValueError("the panel, at left and top, doesn't fit in signal_width and signal_height")
        if len(self.wavelengths_nm) == 3 and (self.bits or self.channel != "rgb"):
            if self.colour_mode is None:
                raise ValueError(
                    "this panel reads one channel, and there are three lasers. Give one entry in wavelengths_nm, or "
                    'colour_mode = "sequential" to show them in turn, or "planes" if it does read R, G and B'
                )
            if self.bits and self.colour_mode == "planes":
                raise ValueError('ten bits fill R, G and B, so three lasers need colour_mode = "sequential"')


class Optics(Section, frozen=True):
    """The relay and the eyepiece.

    Attributes:
        iris: The iris's radius, as a share of the Nyquist angle at the shortest wavelength. It is 0.7 if you give
            neither this nor the diameter.
        iris_diameter_mm: The iris's diameter, in place of `iris`.
        focal_length_mm: The first lens's focal length, which goes with that diameter.
        eyepiece_mm: The eyepiece's focal length, for depths in dioptres.
        infinity_mm: The distance of the eyepiece's focal plane from the panel's image.
    """

    iris: Annotated[float, Meta(ge=0.01, le=WIDEST_IRIS)] | None = None
    iris_diameter_mm: Millimetres | None = None
    focal_length_mm: Millimetres | None = None
    eyepiece_mm: Millimetres | None = None
    infinity_mm: Number = DEFAULT_DISTANCE_MM

    def __post_init__(self) -> None:
        if (self.iris_diameter_mm is None) != (self.focal_length_mm is None) or (self.iris and self.focal_length_mm):
            raise ValueError("give either iris, or both iris_diameter_mm and focal_length_mm")


class Steering(Section, frozen=True):
    """A ramp of phase that turns every laser by the same angle.

    Attributes:
        x_deg: The angle to the right.
        y_deg: The angle downwards.
    """

    x_deg: Degrees = 0.0
    y_deg: Degrees = 0.0


class Colour(Section, frozen=True):
    """Trims that match the lasers to each other. Each list is empty, or has an entry for each laser.

    Attributes:
        only: Blacks out the other two lasers, and leaves this one as bright as it was.
        gain: The laser's share of its light. It applies after the exposure is set, and not to phases or spots.
        offset_px: [x, y], which moves a field or a picture right and down.
        focus_mm: Moves the focus of a field or a picture along the beam.
        offset_deg: [x, y], which adds to the steering, and so moves the far field.
        focus_dioptres: Adds a lens, which moves the far field's focus. A positive lens converges.
    """

    only: Literal["all", "red", "green", "blue"] = "all"
    gain: tuple[Annotated[float, Meta(ge=0, le=1)], ...] = ()
    offset_px: tuple[tuple[Offset, Offset], ...] = ()
    focus_mm: tuple[Annotated[float, Meta(ge=-1e3, le=1e3)], ...] = ()
    offset_deg: tuple[tuple[Degrees, Degrees], ...] = ()
    focus_dioptres: tuple[Number, ...] = ()


class EncoderSettings(Section, frozen=True):
    """How fields and pictures become phase.

    Attributes:
        name: The encoder.
        refine: The number of steps of refinement after the encoder.
        flatten: On a real panel, whether to correct slow aberration behind the iris too.
        layers: The most layers that a depth map is cut into.
        layout: Where ORAP's picture lies in the far field.
        start: Whether ORAP starts from a random mask, or from a smooth lens.
        cycle: How many of ORAP's masks take turns on the panel.
        masks: Files from `holoserve orap`, in place of the default masks.
        models: Your own ONNX files, in place of the shipped networks.
    """

    name: EncoderName = "shuffleresnet"
    refine: Annotated[int, Meta(ge=0, le=100)] = 0
    flatten: bool = False
    layers: Annotated[int, Meta(ge=1, le=64)] = 8
    layout: Literal["bench", "paper"] = "bench"
    start: Literal["mask", "smooth"] = "mask"
    cycle: Annotated[int, Meta(ge=1, le=LONGEST_CYCLE)] = 1
    masks: tuple[str, ...] = ()
    models: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.name == "orap" and self.start == "smooth" and self.cycle > 1:
            raise ValueError("a smooth start has no masks to cycle; set cycle to 1")


class StatedResponse(Section, frozen=True, omit_defaults=True):
    """In place of a file. With none of these, the panel is ideal."""

    max_phase_pi: Annotated[float, Meta(ge=LEAST_STROKE / math.pi, le=MOST_STROKE / math.pi)] | None = None
    two_pi_level: Annotated[float, Meta(gt=0)] | None = None
    rows: tuple[tuple[Annotated[int, Meta(ge=0, le=2**16)], Number], ...] | None = None

    def __post_init__(self) -> None:
        if msgspec.structs.astuple(self).count(None) < 2:
            raise ValueError("give only one of max_phase_pi, two_pi_level and rows")


class Mapping(Section, frozen=True, omit_defaults=True):
    """Where the angles x and y, as the video signal lies, come to a focus on a camera. With neither, there is none."""

    zero_order_px: tuple[CameraPx, CameraPx] | None = None  # column, row
    px_per_deg: tuple[tuple[CameraPx, CameraPx], tuple[CameraPx, CameraPx]] | None = None  # a matrix, row by row

    def __post_init__(self) -> None:
        if (self.zero_order_px is None) != (self.px_per_deg is None):
            raise ValueError("give both zero_order_px and px_per_deg")
        (a, b), (c, d) = self.px_per_deg or ((1, 0), (0, 1))
        if not abs(a * d - b * c) > 1e-6 * (1 + a * a + b * b + c * c + d * d):
            raise ValueError("px_per_deg puts different angles on one pixel")


class Origins(Section, frozen=True, omit_defaults=True):
    """Of one laser's entries. A model holds its own."""

    lut: Origin | None = None
    wavefront: Origin | None = None
    zernike: Origin | None = None
    crosstalk_rms_px: Origin | None = None
    mapping: Origin | None = None
    settle_ms: Origin | None = None


class CalibrationSettings(Section, frozen=True):
    """What is known of the panel's faults. Each list is empty, or has an entry for each laser.

    Attributes:
        panel: What is assumed of a laser that has no model. The default is "typical" with a preset, `--display slm` or
            `--bench`, and otherwise "ideal".
        model: A file from `holoserve calibrate model`, or "" for none.
        lut: The response, as a CSV file, or as one of the keys `rows`, `max_phase_pi` and `two_pi_level`.
        wavefront: A flatness map's file, or "" for none.
        zernike: Noll's terms to add, from the first, in radians RMS. There may be up to 66.
        crosstalk_rms_px: [x, y], the width of the Gaussian that blurs the phase. [0, 0] leaves that to `panel`.
        mapping: Where each angle lands on the camera, as `holoserve calibrate mapping` measures it.
        origin: The camera, the panel and the laser of each measured entry. The server writes this.
    """

    panel: Literal["typical", "ideal"] | None = None
    model: tuple[str, ...] = ()
    lut: tuple[Annotated[str, Meta(min_length=1)] | StatedResponse, ...] = ()
    wavefront: tuple[str, ...] = ()
    zernike: tuple[Annotated[tuple[Number, ...], Meta(max_length=MOST_ZERNIKE_TERMS)], ...] = ()
    crosstalk_rms_px: tuple[tuple[WidthPx, WidthPx], ...] = ()
    mapping: tuple[Mapping, ...] = ()
    origin: tuple[Origins, ...] = ()


class Pattern(Section, frozen=True):
    """A pattern. The rig's own is shown at start-up, and by the name "idle".

    Attributes:
        name: The pattern's name. Patterns of phase add up, with + between their names.
        period_px: The period of `grating` or `stripes`.
        angle_deg: The direction of `grating`. 0 sends the light right, and 90 sends it down.
        dioptres: The power of `lens`. A positive lens converges.
        charge: The charge of `vortex`.
        noll: Noll's index of the term for `zernike`.
        radians: The RMS size of that term.
        count: The number of `dots` across the panel's shorter side.
        level: The level that takes turns with level 0 in `stripes`.
        size_deg: The width, the diameter or the length of a shaped beam.
        height_deg: The height of `flat_top`. The default is its width.
        thickness_deg: The thickness of `ring`. With 0, it is as thin as can be.
        turn_deg: How far `flat_top` or `line` is turned, from the right towards down.
        beam_mm: For a shaped beam, the Gaussian beam's 1/e^2 diameter. The default is the measured beam.
    """

    name: str = "black"  # one of PATTERNS, or several PHASES with + between them
    period_px: Annotated[float, Meta(ge=2, le=1e6)] = 16.0
    angle_deg: Number = 0.0
    dioptres: Number = 1.0
    charge: Annotated[int, Meta(ge=-100, le=100)] = 1
    noll: Annotated[int, Meta(ge=1, le=MOST_ZERNIKE_TERMS)] = 4
    radians: Number = 1.0
    count: Annotated[int, Meta(ge=1, le=100)] = 8
    level: Annotated[int, Meta(ge=0)] = 128
    size_deg: Size = 0.1
    height_deg: Size | None = None
    thickness_deg: Annotated[float, Meta(ge=0, le=90)] = 0.0
    turn_deg: Number = 0.0
    beam_mm: Annotated[float, Meta(ge=0.01, le=1e4)] | None = None

    def __post_init__(self) -> None:
        names = self.names
        if unknown := [name for name in names if name not in PATTERNS]:
            raise ValueError(f"no pattern has the name {unknown[0][:40]!r}. Use one of: {', '.join(PATTERNS)}")
        if len(names) > 1 and (len(set(names) & set(PHASES)) < len(names) or len(set(names) & set(SHAPES)) > 1):
            raise ValueError(f"only {', '.join(PHASES[: -len(SHAPES)])} and one shape add up, and each only once")
        if "ring" in names and self.thickness_deg > self.size_deg:
            raise ValueError("a ring's thickness_deg can't be over its size_deg")

    @property
    def names(self) -> list[str]:
        return self.name.split("+")

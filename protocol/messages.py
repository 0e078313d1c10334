"""Request and reply headers."""

import math
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import Kind

VERSION = 1
DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
MAX_HEADER_BYTES = 64 * 1024
MAX_ARRAY_BYTES = 512 * 2**20
MAX_DISTANCE_MM = 10_000
DEFAULT_DISTANCE_MM = 10.0
MAX_SEQUENCE_FRAMES = 4096
MAX_NAME_CHARACTERS = 120

SpotUnit = Literal["deg", "camera_px"]
Wait = Literal["accepted", "presented", "settled"]
State = Literal["accepted", "presented", "settled", "superseded", "failed"]
Plane = Literal["fourier", "image"]  # where the simulated bench's camera is
SnapshotForm = Literal["levels", "cycle", "signal"]
FullScale = float | Literal["auto", "smooth"]
DType = Literal["uint8", "uint16", "float16", "float32", "float64", "complex64", "complex128"]
WireShape = Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(min_length=2, max_length=4)]


class Request(Struct, tag_field="op", forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    v: int
    id: int | str | None = None
    unsaved_tag: str | None = None  # from the last reply, so that a restart can't lose settings unnoticed
    client: str | None = None  # what the log and the status call this connection from now on


class Show(Request, tag="show", kw_only=True):
    kind: Kind
    shape: WireShape
    dtype: DType
    wait: Wait = "presented"
    full_scale: FullScale | None = None
    distance_mm: float | None = None
    depth: bool = False  # a float32 (H, W) map follows the picture
    depth_unit: Literal["mm", "dioptres"] = "mm"
    bottom_up: bool = False  # the first row of both is the lowest, as OpenGL gives them
    steer: bool = True  # False leaves the rig's steering out of a phase
    laser: Annotated[int, Meta(ge=0, le=2)] | None = None  # that spots are for, where there are three
    unit: SpotUnit = "deg"  # of their x and y
    pattern: dict[str, Any] | None = None  # that every spot gets
    slot: str | None = None  # the bytes are in this leased slot, not in the message
    reuse: bool = False  # reply only once that slot is free again
    sequence: Annotated[int, Meta(ge=0, lt=MAX_SEQUENCE_FRAMES)] | None = None  # keep it at this place, unshown


class Blank(Request, tag="blank", kw_only=True):
    wait: Wait = "presented"
    # For a client that sends this by a second connection: the ids of its hold, and of its latest request, on the first.
    hold: int | str | None = None
    overtakes: int | str | None = None


class Stop(Blank, tag="stop"):
    pass


class Resume(Request, tag="resume"):
    pass


class ShowPattern(Request, tag="pattern", kw_only=True):
    pattern: dict[str, Any] | None = None  # None is the rig's idle pattern
    wait: Wait = "presented"


class Configure(Request, tag="configure", kw_only=True):
    rig: dict[str, Any]
    redraw: bool = False  # encode the frame on the panel again


class Save(Request, tag="save"):
    pass


class Calibration(Request, tag="calibration"):
    pass


class Hold(Request, tag="hold", kw_only=True):
    blank_if_lost: bool = False  # show black if this connection ends while it holds


class Unhold(Request, tag="unhold"):
    pass


class Play(Request, tag="play", kw_only=True):
    length: Annotated[int, Meta(ge=1)]  # as a proof that all of it arrived
    refreshes: Annotated[int, Meta(ge=1, le=100_000)] | None = None  # by default, one turn of each colour and mask
    repeats: Annotated[int, Meta(ge=1, le=10**9)] = 1


class Played(Request, tag="played"):
    pass


class Capture(Request, tag="capture", kw_only=True):
    laser: Annotated[int, Meta(ge=0, le=2)] = 0
    exposure: Annotated[float, Meta(gt=0, le=1e9)] = 1.0
    plane: Plane = "fourier"


class Snapshot(Request, tag="snapshot", kw_only=True):
    form: SnapshotForm = "levels"


class Status(Request, tag="status"):
    pass


class Subscribed(Request, tag="subscribed", kw_only=True):
    topic: str


class Fate(Request, tag="fate", kw_only=True):
    frame: int


class Lease(Request, tag="lease", kw_only=True):
    nbytes: Annotated[int, Meta(ge=1, le=MAX_ARRAY_BYTES)]


class Release(Request, tag="release", kw_only=True):
    slot: str | None = None  # None ends all of this connection's leases


class Receipt(Struct, kw_only=True):
    """What became of one frame."""

    frame: int
    state: State
    revision: int  # of the rig that encodes it
    full_scale: float | None = None
    spread: float | None = None  # predicted for spots: of their powers over those asked for, as a share of the mean
    efficiency: float | None = None  # likewise: the share of the laser that arrives in them
    timing_ms: dict[str, float] = msgspec.field(default_factory=dict)


class Playback(Struct, kw_only=True):
    """What became of a sequence."""

    shown: int  # frames, over all repeats
    finished: bool  # or else something stopped it
    missed_refreshes: int
    late: list[tuple[int, int]]  # for the first frames that stayed too long: their place in the run, and by how many
    vsync: bool  # without it, a timer set the pace


class Event(Struct, kw_only=True):
    """Published after each swap. It says what was really swapped, so a missed refresh can't put it out of step."""

    frame: int
    laser: int | None  # the one to light, where colours take turns; otherwise None
    index: int | None  # in the sequence that is playing
    refresh: int  # counts the refreshes while the panel keeps changing
    missed: int  # refreshes that passed with no swap, just before this one
    time_s: float  # Unix time on the server
    stopped: bool = False  # the last event: the panel is about to show the desktop
    fault: bool = False  # the screen is changed, locked or covered, so the light is not this frame's


class _Envelope(Struct):
    id: int | str | None = None


_REQUESTS = {
    str(request.__struct_config__.tag): request for request in [*Request.__subclasses__(), *Blank.__subclasses__()]
}
_Header = TypeVar("_Header")


def _number(text: str) -> float:
    """JSON has one kind of number, and MATLAB writes a million as 1.0E+6."""
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is out of range")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=_number)


def decode_header(header: memoryview) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its members, and those that even a refusal echoes."""
    if len(header) > MAX_HEADER_BYTES:
        message = f"The first part must be a JSON header of at most {MAX_HEADER_BYTES} bytes"
        raise HoloserveError("too_large", f"{message}; send the array in the parts after it.")
    try:
        number = msgspec.convert(fields := _DECODER.decode(header), _Envelope).id
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        example = '{"v": 1, "op": "status"}'
        raise HoloserveError("bad_json", f"Can't read the header: {error}. Send one like {example}.") from None
    return fields, {} if number is None else {"id": number}


def as_request(fields: dict[str, Any]) -> Request:
    if fields.get("v") != VERSION:
        message = f'This server speaks protocol {VERSION}, not {fields.get("v")!r}. Put "v": {VERSION} in the header.'
        raise HoloserveError("bad_version", message)
    op = fields.get("op")
    if not isinstance(op, str) or op not in _REQUESTS:
        raise HoloserveError("unknown_op", f"Unknown op {op!r}. Use one of: {', '.join(_REQUESTS)}.")
    return convert(fields, _REQUESTS[op], "bad_request", f"Bad {op} request")


def printable(text: str, most: int) -> str:
    """Someone else's text as one short line, with nothing in it that a terminal would obey."""
    return "".join(one if one.isprintable() else "?" for one in text[:most])


def as_builtins(value: Any) -> Any:
    """NumPy's and torch's numbers as Python's own, and anything else odd as text, for `convert` to judge."""
    return msgspec.to_builtins(value, enc_hook=lambda odd: odd.tolist() if hasattr(odd, "tolist") else str(odd))


def convert(fields: Any, expected: type[_Header], code: str, context: str) -> _Header:
    """Check plain data against a struct. The error names the key at fault and what is allowed there."""
    try:
        return msgspec.convert(fields, expected)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$.")
        path = path.rstrip("`")
        place = f"`{path}`: " if path else ""
        raise HoloserveError(code, f"{context}: {place}{cause}. {_allowed(expected, path)}") from None


def _allowed(expected: type, path: str) -> str:
    node = msgspec.inspect.type_info(expected)
    for name in filter(None, path.partition("[")[0].split(".")):
        node = next(field.type for field in getattr(node, "fields", ()) if field.name == name)
    while "[" in path and hasattr(node, "item_type"):
        node = node.item_type
    for option in getattr(node, "types", [node]):
        if isinstance(option, msgspec.inspect.StructType):
            return f"The keys are: {', '.join(field.name for field in option.fields)}."
        if isinstance(option, msgspec.inspect.LiteralType):
            numeric = any(isinstance(one, msgspec.inspect.FloatType) for one in getattr(node, "types", ()))
            number = "a number, " * numeric
            return f"Use one of: {number}{', '.join(map(str, option.values))}."
    return "Correct that value."

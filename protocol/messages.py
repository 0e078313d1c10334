"""Request and reply headers."""

import math
from typing import Annotated, Any, Literal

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
    """Every header has an `op`, and these keys. Unknown keys are refused.

    Attributes:
        v: The protocol's version, which is 1.
        id: Any value, which the reply echoes.
        unsaved_tag: The tag of the last reply, if it had one. It keeps a restart from losing settings unnoticed.
        client: What the log and the status call this connection from now on. They keep 120 characters.
    """

    v: int
    id: int | str | None = None
    unsaved_tag: str | None = None
    client: str | None = None


class Show(Request, tag="show", kw_only=True):
    """Show the array that follows the header. The reply is a receipt.

    Attributes:
        kind: What the array holds.
        shape: The array's shape.
        dtype: The array's type.
        wait: How far the frame gets before the reply is sent.
        full_scale: For a field or an image, the amplitude that is shown as white.
        distance_mm: For an image, where it is in focus. The default is 10.
        depth: Whether a float32 (H, W) depth map follows the image's bytes.
        depth_unit: The unit of that map.
        bottom_up: Whether the first row of the image and of its map is the lowest.
        steer: For a phase, whether to add the rig's steering.
        laser: For spots on a rig with three lasers, which laser makes them. Red is 0.
        unit: For spots, the unit of their x and y.
        pattern: For spots, a pattern that each of them gets, with the keys of the rig's `[idle]`.
        slot: The leased slot that holds the bytes. No part then follows the header.
        reuse: Whether to hold the reply back until that slot is free again.
        sequence: Keep the frame unshown, at this place in the connection's sequence. 0 starts a new sequence. The reply
            then has only `busy_slots`.
    """

    kind: Kind
    shape: WireShape
    dtype: DType
    wait: Wait = "presented"
    full_scale: FullScale | None = None
    distance_mm: float | None = None
    depth: bool = False
    depth_unit: Literal["mm", "dioptres"] = "mm"
    bottom_up: bool = False
    steer: bool = True
    laser: Annotated[int, Meta(ge=0, le=2)] | None = None
    unit: SpotUnit = "deg"
    pattern: dict[str, Any] | None = None
    slot: str | None = None
    reuse: bool = False
    sequence: Annotated[int, Meta(ge=0, lt=MAX_SEQUENCE_FRAMES)] | None = None


class Blank(Request, tag="blank", kw_only=True):
    """Show black until the next frame. The reply is a receipt.

    Attributes:
        wait: How far the frame gets before the reply is sent.
        hold: On a second connection, the `id` of the first one's `hold` request. That hold stays in force.
        overtakes: On a second connection, the `id` of the first one's latest request. Its frame is superseded.
    """

    wait: Wait = "presented"
    hold: int | str | None = None
    overtakes: int | str | None = None


class Stop(Blank, tag="stop"):
    """Show black, and refuse every frame until `resume`. It has the keys and the reply of `blank`."""


class Resume(Request, tag="resume"):
    """Take frames again after `stop`."""


class ShowPattern(Request, tag="pattern", kw_only=True):
    """Show a pattern. The reply is a receipt.

    Attributes:
        pattern: The keys of the rig's `[idle]`. The default is the rig's own idle pattern.
        wait: How far the frame gets before the reply is sent.
    """

    pattern: dict[str, Any] | None = None
    wait: Wait = "presented"


class Configure(Request, tag="configure", kw_only=True):
    """Change the rig. The reply has the new `revision`, and comes once any redraw is on the panel.

    Attributes:
        rig: The keys to change, by section.
        redraw: Whether to encode the frame on the panel again.
    """

    rig: dict[str, Any]
    redraw: bool = False


class Save(Request, tag="save"):
    """Write the live settings to the server's rig file. The reply has the `file`, and the keys `changed`."""


class Calibration(Request, tag="calibration"):
    """Get the `rig` in force, with numbers and arrays in place of its files, in the form that `configure` takes.

    The reply also has the `revision`, ORAP's `supports`, and `white`, which is the amplitude of a picture's white.
    """


class Hold(Request, tag="hold", kw_only=True):
    """Keep other clients off the panel, until `unhold` or the end of this connection.

    Attributes:
        blank_if_lost: Whether to show black if this connection ends during the hold.
    """

    blank_if_lost: bool = False


class Unhold(Request, tag="unhold"):
    """End this connection's hold. The error is `hold_lost` if the hold was overruled."""


class Play(Request, tag="play", kw_only=True):
    """Play this connection's sequence. The reply comes once it has started.

    Attributes:
        length: The number of frames that were sent, as a proof that all of them arrived.
        refreshes: How many refreshes each frame stays for. The default is one turn of its colours and masks.
        repeats: How many times the sequence plays.
    """

    length: Annotated[int, Meta(ge=1)]
    refreshes: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    repeats: Annotated[int, Meta(ge=1, le=10**9)] = 1


class Played(Request, tag="played"):
    """Wait for the sequence to end. The reply has the keys of the Python client's `Playback`."""


class Capture(Request, tag="capture", kw_only=True):
    """Get a frame from the simulated bench's camera. The reply has `shape` and `dtype`, and then the array.

    Attributes:
        laser: The laser that is on. Red is 0.
        exposure: A factor on the light that the camera collects.
        plane: Whether the camera is in the focal plane, or behind the iris.
    """

    laser: Annotated[int, Meta(ge=0, le=2)] = 0
    exposure: Annotated[float, Meta(gt=0, le=1e9)] = 1.0
    plane: Plane = "fourier"


class Snapshot(Request, tag="snapshot", kw_only=True):
    """Get what is on the panel. The reply has `shape`, `dtype` and `frame` (0 at start-up), and then the array.

    Attributes:
        form: The levels that are showing, all of the levels that take turns, or the video's bytes.
    """

    form: SnapshotForm = "levels"


class Status(Request, tag="status"):
    """Get the server's settings, counts and health."""


class Subscribed(Request, tag="subscribed", kw_only=True):
    """Wait until someone has subscribed to a topic of the events.

    Attributes:
        topic: A topic that no other client uses.
    """

    topic: str


class Fate(Request, tag="fate", kw_only=True):
    """Get an earlier frame's receipt, as it stands now.

    Attributes:
        frame: The number of one of the last 4096 frames.
    """

    frame: int


class Lease(Request, tag="lease", kw_only=True):
    """Lease a slot of shared memory. The reply has the `slot` and its `nonce`.

    Attributes:
        nbytes: The size of the frames that the slot will hold.
    """

    nbytes: Annotated[int, Meta(ge=1, le=MAX_ARRAY_BYTES)]


class Release(Request, tag="release", kw_only=True):
    """End a lease.

    Attributes:
        slot: The slot. The default is all of this connection's slots.
    """

    slot: str | None = None


class Receipt(Struct, kw_only=True):
    """What became of one frame.

    Attributes:
        frame: The frame's number.
        state: "accepted", "presented", "settled", "superseded" or "failed".
        revision: The revision of the rig that encodes the frame.
        full_scale: The amplitude that was shown as white, for a field or a picture.
        spread: For spots, the predicted spread of their powers over those asked for, as a share of the mean.
        efficiency: For spots, the predicted share of the laser that arrives in them.
        timing_ms: The time that each of the server's stages took, and their `total`.
    """

    frame: int
    state: State
    revision: int
    full_scale: float | None = None
    spread: float | None = None
    efficiency: float | None = None
    timing_ms: dict[str, float] = msgspec.field(default_factory=dict)


class Playback(Struct, kw_only=True):
    """What became of a sequence.

    Attributes:
        shown: How many frames were shown, over all repeats.
        finished: Whether the sequence reached its end.
        missed_refreshes: The refreshes by which frames overstayed, in all.
        late: The first 1000 frames that overstayed, each as its place in the run and its extra refreshes.
        vsync: Whether the screen set the pace. Otherwise a timer did.
    """

    shown: int
    finished: bool
    missed_refreshes: int
    late: list[tuple[int, int]]
    vsync: bool


class Event(Struct, kw_only=True):
    """What the server really swapped onto the panel, so that a missed refresh can't put a reader out of step.

    Attributes:
        frame: The frame's number.
        laser: The laser to light, from 0 for red. It is None if colours don't take turns, or the screen has a fault.
        index: The frame's place in the sequence that is playing.
        refresh: A count of the refreshes while the panel keeps changing.
        missed: How many refreshes passed with no swap, just before this one.
        time_s: Unix time on the server.
        stopped: Whether this is the last event, after which the panel shows the desktop.
        fault: Whether the screen is changed, locked or covered. An event also marks when that begins and ends.
    """

    frame: int
    laser: int | None
    index: int | None
    refresh: int
    missed: int
    time_s: float
    stopped: bool = False
    fault: bool = False


class _Envelope(Struct):
    id: int | str | None = None


_REQUESTS = {
    str(request.__struct_config__.tag): request for request in [*Request.__subclasses__(), *Blank.__subclasses__()]
}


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


def convert[Header](fields: Any, expected: type[Header], code: str, context: str) -> Header:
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

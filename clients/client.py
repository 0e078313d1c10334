"""The client that renderers and lab scripts call."""

import math
import threading
from typing import Any, Literal, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from holoserve.clients.connection import Connection
from holoserve.clients.copier import Copier
from holoserve.clients.slots import LeasedSlots
from holoserve.protocol.arrays import (
    DTYPES,
    as_array,
    check_depth,
    check_dtype,
    layout,
    payload_bytes,
    value_shape,
    views,
)
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import (
    DEFAULT_ADDRESS,
    MAX_ARRAY_BYTES,
    VERSION,
    Blank,
    Configure,
    Fate,
    FullScale,
    Kind,
    Receipt,
    Release,
    Request,
    Show,
    Snapshot,
    Status,
    Wait,
    convert,
)

PART_BYTES = 8 * 2**20  # ZeroMQ allocates each part afresh, which is slow for larger ones
LEAST_SHARED_BYTES = 64 * 1024


class Client:
    """A connection to a holoserve server. Every failure raises HoloserveError. Threads may share one."""

    def __init__(self, address: str = DEFAULT_ADDRESS, timeout_s: float = 10, *, shared_memory: bool = True) -> None:
        self._connection = Connection(address, timeout_s)
        self._slots = LeasedSlots(self._connection, shared_memory)
        self._copier = Copier()
        self._lock = threading.Lock()
        self.transport: Literal["in_place", "shared_memory", "socket"] | None = None  # how the last frame travelled

    def show_field(self, field: ArrayLike, full_scale: FullScale = "auto", wait: Wait = "presented") -> Receipt:
        """Encode and show a complex (H, W) or (C, H, W) field, or float16 with Re and Im last."""
        return self.show("field", field, full_scale=full_scale, wait=wait)

    def show_image(
        self,
        picture: ArrayLike,
        distance_mm: float | None = None,
        depth_mm: ArrayLike | None = None,
        full_scale: FullScale | None = None,
        wait: Wait = "presented",
    ) -> Receipt:
        """Show an sRGB (H, W), (H, W, 3) or (H, W, 4) picture, at one distance (10 mm) or with a depth a pixel."""
        return self.show("image", picture, distance_mm=distance_mm, depth_mm=depth_mm, full_scale=full_scale, wait=wait)

    def show_phase(self, radians: ArrayLike, wait: Wait = "presented") -> Receipt:
        """Calibrate and show a phase map, without an encoder."""
        return self.show("phase", radians, wait=wait)

    def show_levels(self, levels: ArrayLike, wait: Wait = "presented") -> Receipt:
        """Show uint8 grey levels bit for bit."""
        return self.show("levels", levels, wait=wait)

    def show(self, kind: Kind, array: ArrayLike, *, depth_mm: ArrayLike | None = None, **options: Any) -> Receipt:
        """Show an array of any kind. It may be changed again as soon as this returns."""
        arrays = [as_array(array, kind)]
        if depth_mm is not None:
            arrays.append(as_array(depth_mm, "image"))
            check_depth(arrays[0].shape, arrays[1])
        show = _show_header(kind, arrays, options)
        with self._lock:
            try:
                reply = self._send_frame(show, arrays)
            except HoloserveError as error:
                if error.code != "unknown_slot":
                    raise
                reply = self._send_frame(show, arrays)  # the server restarted, or the lease ran out
        return msgspec.convert(reply, Receipt)

    def shared_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array of zeros to fill and show again and again. On the server's host, showing it copies nothing."""
        zeros = np.zeros(shape, dtype)  # costs nothing until it is touched
        with self._lock:
            shared = self._slots.lend(zeros.nbytes) if 0 < zeros.nbytes <= MAX_ARRAY_BYTES else None
        return zeros if shared is None else shared.view(dtype).reshape(shape)

    def blank(self, wait: Wait = "presented") -> Receipt:
        """Show black: all light goes outside the iris."""
        return msgspec.convert(self._ask(Blank(v=VERSION, wait=wait)), Receipt)

    def fate(self, frame: int) -> Receipt:
        """The receipt of an earlier frame, as it stands now."""
        return msgspec.convert(self._ask(Fate(v=VERSION, frame=frame)), Receipt)

    def configure(self, **sections: dict[str, Any]) -> int:
        """Merge settings into the rig, all or none, for the frames sent from now on. Returns the new revision."""
        rig = msgspec.to_builtins(sections, enc_hook=_plain)
        return int(self._ask(Configure(v=VERSION, rig=rig), patient=True)["revision"])

    def status(self) -> dict[str, Any]:
        return self._ask(Status(v=VERSION))

    def snapshot(self) -> NDArray[np.uint8]:
        """The (C, H, W) levels on the panel now."""
        with self._lock:
            reply, (levels,) = self._connection.request(Snapshot(v=VERSION))
        return np.frombuffer(levels.buffer, np.uint8).reshape(reply["shape"])

    def close(self) -> None:
        with self._lock:
            self._slots.forget()
            self._connection.part_with(Release(v=VERSION))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask(self, request: Request, *, patient: bool = False) -> dict[str, Any]:
        with self._lock:
            reply, _ = self._connection.request(request, patient=patient)
        return {key: value for key, value in reply.items() if key not in ("ok", "id")}

    def _place(self, show: Show, arrays: list[NDArray[Any]]) -> list[NDArray[np.uint8]]:
        """Put the frame where the server will find it, and say so in `show`. Return the message's parts, if any."""
        nbytes, (wire_dtype, *others) = payload_bytes(show), [dtype for _, dtype in layout(show)]
        show.slot = None if others or arrays[0].dtype != wire_dtype else self._slots.lent_slot_of(arrays[0])
        show.reuse = show.slot is not None
        if show.reuse:
            self.transport = "in_place"
            return []
        if nbytes >= LEAST_SHARED_BYTES and (slot := self._slots.free_slot(nbytes)):
            show.slot, self.transport = slot[0], "shared_memory"
            for target, array in zip(views(show, slot[1]), arrays, strict=True):
                self._copier.copy(target, array)
            return []
        self.transport = "socket"
        with np.errstate(over="ignore"):  # too large for single precision is infinite, which the server refuses
            flats = [
                np.ascontiguousarray(*pair).reshape(-1) for pair in zip(arrays, (wire_dtype, *others), strict=True)
            ]
        return [
            part for flat in flats for part in np.split(flat.view(np.uint8), range(PART_BYTES, flat.nbytes, PART_BYTES))
        ]

    def _send_frame(self, show: Show, arrays: list[NDArray[Any]]) -> dict[str, Any]:
        parts = self._place(show, arrays)
        try:
            reply, _ = self._connection.request(show, parts)
        except BaseException as error:
            # A refusal takes no slot. After anything else, which slots are busy is unknown.
            if not isinstance(error, HoloserveError) or error.code in ("timeout", "unknown_slot"):
                self._slots.forget()
            raise
        self._slots.busy = set(reply["busy_slots"])
        return reply


def _plain(value: Any) -> Any:
    """NumPy and torch numbers as Python's own; anything else as text, for the server to judge."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _show_header(kind: Kind, arrays: list[NDArray[Any]], options: dict[str, Any]) -> Show:
    array = arrays[0]
    check_dtype(kind, array.dtype.name)
    if len(value_shape(kind, array)) not in (2, 3) or array.size == 0:
        message = f"The {kind} has shape {array.shape}. It needs rows and columns, and at most one axis more."
        raise HoloserveError("wrong_shape", message)
    options = msgspec.to_builtins(options, enc_hook=_plain)
    for name, value in options.items():
        if isinstance(value, float) and not math.isfinite(value):  # JSON would turn it into null, the default
            raise HoloserveError("not_finite", f"{name} is {value}. Give a finite number.")
    # Doubles travel as singles, except a phase, which may be unwrapped and large.
    dtype = DTYPES[kind][0] if array.dtype.name in ("float64", "complex128") and kind != "phase" else array.dtype.name
    fields = {"v": VERSION, "kind": kind, "shape": array.shape, "dtype": dtype, "depth": len(arrays) > 1, **options}
    return convert(fields, Show, "bad_request", "Bad argument")

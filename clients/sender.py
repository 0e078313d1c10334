"""Getting a frame's arrays to the server by the fastest way that is open."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from holoserve.clients.connection import Connection
from holoserve.clients.slots import LeasedSlots
from holoserve.protocol.arrays import (
    as_array,
    check_depth,
    check_dtype,
    layout,
    payload_bytes,
    value_shape,
    views,
)
from holoserve.protocol.copier import Copier
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import KINDS, Kind
from holoserve.protocol.messages import VERSION, Show, as_builtins, convert

PART_BYTES = 2 * 2**20  # ZeroMQ allocates each part afresh, and larger ones get fresh pages
LEAST_SHARED_BYTES = 64 * 1024

Transport = Literal["in_place", "shared_memory", "socket"]


class Sender:
    def __init__(self, connection: Connection, shared_memory: bool) -> None:
        self._connection, self._copier = connection, Copier()
        self.slots = LeasedSlots(connection, shared_memory)
        self.transport: Transport | None = None

    def send(self, kind: Kind, array: ArrayLike, **options: Any) -> dict[str, Any]:
        arrays = [as_array(array, kind)]
        for unit in ("mm", "dioptres"):
            if (depth := options.pop(f"depth_{unit}", None)) is not None:
                if len(arrays) > 1:
                    raise HoloserveError("bad_request", "Give depth_mm or depth_dioptres, not both.")
                arrays.append(as_array(depth, "image"))
                check_depth(arrays[0].shape, arrays[1])
                options["depth_unit"] = unit
        show = _show_header(kind, arrays, options)
        try:
            return self._send_frame(show, arrays)
        except HoloserveError as error:
            if error.code != "unknown_slot":
                raise
            return self._send_frame(show, arrays)  # the server restarted

    def _place(self, show: Show, arrays: list[NDArray[Any]]) -> list[NDArray[np.uint8]]:
        """Put the frame where the server will find it, and say so in `show`. Return the message's parts, if any."""
        nbytes, (wire_dtype, *others) = payload_bytes(show), [dtype for _, dtype in layout(show)]
        show.slot = None if others or arrays[0].dtype != wire_dtype else self.slots.lent_slot_of(arrays[0])
        show.reuse = show.slot is not None
        if show.reuse:
            self.transport = "in_place"
            return []
        if nbytes >= LEAST_SHARED_BYTES and (slot := self.slots.free_slot(nbytes)):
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
            reply, _ = self._connection.request(show, parts, patient=show.sequence is not None or show.kind == "spots")
        except BaseException as error:
            # A refusal takes no slot. After anything else, which slots are busy is unknown.
            if not isinstance(error, HoloserveError) or error.code in ("timeout", "unknown_slot"):
                self.slots.forget()
            raise
        self.slots.busy = set(reply["busy_slots"])
        return reply


def plain(value: Any) -> Any:
    """Data for a header."""
    _check_finite(built := as_builtins(value), "A setting")
    return built


def _check_finite(value: Any, name: str) -> None:
    """JSON would turn NaN into null, which means a default, or no change."""
    if isinstance(value, float) and not math.isfinite(value):
        raise HoloserveError("not_finite", f"{name} is {value}. Give a finite number.")
    if isinstance(value, dict):
        for key, entry in value.items():
            _check_finite(entry, key)
    elif isinstance(value, list | tuple):
        for entry in value:
            _check_finite(entry, name)


def _show_header(kind: Kind, arrays: list[NDArray[Any]], options: dict[str, Any]) -> Show:
    array = arrays[0]
    check_dtype(kind, array.dtype.name)
    if len(value_shape(kind, array)) not in (2, 3) or array.size == 0:
        message = f"The {kind} has shape {array.shape}. It needs rows and columns, and at most one axis more."
        raise HoloserveError("wrong_shape", message)
    options = plain(options)
    # Doubles travel as singles, except a phase, which may be unwrapped and large.
    dtype = (
        KINDS[kind].dtypes[0] if array.dtype.name in ("float64", "complex128") and kind != "phase" else array.dtype.name
    )
    fields = {"v": VERSION, "kind": kind, "shape": array.shape, "dtype": dtype, "depth": len(arrays) > 1, **options}
    return convert(fields, Show, "bad_request", "Bad argument")

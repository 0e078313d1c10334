"""Flatness maps on the wire. In a header's list, {"shape": [H, W]} stands for the next float32 array in the parts."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from holoserve.protocol.arrays import as_array
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import convert

Side = Annotated[int, msgspec.Meta(ge=1)]


class _Placeholder(msgspec.Struct, forbid_unknown_fields=True):
    shape: tuple[Side, Side]


def _entries(calibration: Any) -> list[Any] | None:
    entries = calibration.get("wavefront") if isinstance(calibration, dict) else None
    return list(entries) if isinstance(entries, list | tuple) or hasattr(entries, "shape") else None  # type: ignore[arg-type]


def split_maps(calibration: Any) -> tuple[Any, list[NDArray[np.float32]]]:
    """A rig's [calibration] for a header, and the parts that go with it."""
    entries, parts = _entries(calibration), []
    for laser, entry in enumerate(entries or []):
        if entries and hasattr(entry, "shape"):
            radians = as_array(entry, "phase")
            if radians.dtype.kind != "f" or radians.ndim != 2:
                cause = f"calibration.wavefront has {radians.dtype} of shape {radians.shape}"
                raise HoloserveError("bad_calibration", f"{cause}. Give a list of (H, W) radians, as floats.")
            with np.errstate(invalid="ignore"):  # the server refuses infinity
                parts.append(np.ascontiguousarray(radians.astype(float) % math.tau, "<f4"))
            entries[laser] = {"shape": radians.shape}
    return calibration if entries is None else calibration | {"wavefront": entries}, parts


def join_maps(calibration: Any, parts: Sequence[Any]) -> Any:
    """The inverse, from parts that may be split anywhere."""
    entries, payload, start = _entries(calibration), b"".join(parts), 0
    for laser, entry in enumerate(entries or []):
        if entries and isinstance(entry, dict):
            shape = convert(entry, _Placeholder, "bad_request", "Bad entry in calibration.wavefront").shape
            first, start = start, start + 4 * math.prod(shape)
            if start <= len(payload):
                entries[laser] = np.frombuffer(payload, "<f4", math.prod(shape), first).reshape(shape)
    if start != len(payload):
        raise HoloserveError("wrong_size", f"The flatness maps are {start} bytes of float32, but {len(payload)} came.")
    return calibration if entries is None else calibration | {"wavefront": entries}

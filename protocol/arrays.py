"""How a frame's arrays lie in a message or a slot."""

import math
import re
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import KINDS, Kind
from holoserve.protocol.messages import MAX_ARRAY_BYTES, Show

Bytes = NDArray[np.uint8]


def in_known_width(tensor: Any, kind: Kind) -> Any:
    """A torch tensor, widened if its floats are narrower than any that its kind travels in."""
    if tensor.is_complex():
        return tensor.cfloat() if tensor.element_size() < 8 else tensor
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.float() if narrow and (kind not in KINDS or dtype_name(tensor) not in KINDS[kind].dtypes) else tensor


def _has_masked(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return any(_has_masked(one) for one in values if not isinstance(one, int | float | complex))
    return isinstance(values, np.ma.MaskedArray) and bool(np.ma.is_masked(values))


def as_array(values: Any, kind: Kind) -> NDArray[Any]:
    """A NumPy view of an array, or of a torch tensor on any device and with or without gradients."""
    if _has_masked(values):
        message = "The array has masked values, and every pixel needs one. Say which, as array.filled(0) does."
        raise HoloserveError("bad_request", message)
    return np.asarray(in_known_width(values, kind).numpy(force=True) if hasattr(values, "detach") else values)


@lru_cache  # NumPy spells it out anew each time, which a small frame notices
def _name_of(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def dtype_name(array: Any) -> str:
    return _name_of(array.dtype)


def value_shape(kind: Kind, array: Any) -> tuple[int, ...]:
    """The array's shape, less the Re and Im of a half-precision field."""
    shape = tuple(array.shape)
    if (kind, dtype_name(array)) != ("field", "float16"):
        return shape
    if shape[-1:] != (2,):
        message = f"The float16 field has shape {shape}. Give it a last axis of 2, for Re and Im."
        raise HoloserveError("wrong_shape", message)
    return shape[:-1]


def check_dtype(kind: Kind, dtype: str) -> None:
    if kind not in KINDS:
        raise HoloserveError("bad_request", f"Unknown kind {kind!r}. Use one of: {', '.join(KINDS)}.")
    if dtype not in KINDS[kind].dtypes:
        message = f"The kind '{kind}' takes {' or '.join(KINDS[kind].dtypes)}, not {dtype}. {KINDS[kind].remedy}"
        raise HoloserveError("wrong_dtype", message)


def check_depth(picture_shape: tuple[int, ...], depth: Any) -> None:
    if tuple(depth.shape) != picture_shape[:2]:
        message = (
            f"The depth map is {tuple(depth.shape)} but the picture is {picture_shape[:2]}. Give one depth a pixel."
        )
        raise HoloserveError("wrong_shape", message)
    if not re.fullmatch(r"(float|u?int)(8|16|32|64)", dtype_name(depth)):
        raise HoloserveError("wrong_dtype", f"The depth map is {dtype_name(depth)}. Give millimetres as real numbers.")


def largest_phase(dtype: str, level_count: int = 1024) -> float:
    """In radians. Beyond it, neighbouring floats are over a level apart, and in the end all are whole turns."""
    return math.tau / level_count / float(np.finfo(dtype).eps)


def check_phase(largest: float, dtype: str, level_count: int = 1024) -> None:
    """`largest` is the greatest magnitude in an array of radians."""
    if largest > (limit := largest_phase(dtype, level_count)):
        cause = f"The phase reaches {largest:.3g} radians, and beyond {limit:.3g}, {dtype} can't resolve a level"
        raise HoloserveError("out_of_range", f"{cause}. Compute it in float64, and wrap it modulo 2 pi.")


def layout(show: Show) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
    """The shape and dtype of each array in the payload, in order."""
    array = (show.shape, np.dtype(show.dtype).newbyteorder("<"))
    return [array, (show.shape[:2], np.dtype("<f4"))] if show.depth else [array]


def payload_bytes(show: Show) -> int:
    total = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout(show))
    if total > MAX_ARRAY_BYTES:
        message = f"A {show.dtype} array of shape {show.shape} is {total} bytes; the limit is {MAX_ARRAY_BYTES}."
        raise HoloserveError("too_large", f"{message} Send a smaller one.")
    return total


def views(show: Show, payload: Bytes) -> list[NDArray[Any]]:
    """The frame's array, and its depth map if it has one, without copying."""
    arrays, start = [], 0
    for shape, dtype in layout(show):
        end = start + math.prod(shape) * dtype.itemsize
        arrays.append(payload[start:end].view(dtype).reshape(shape))
        start = end
    return arrays

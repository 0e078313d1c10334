"""One input, checked against the rig so that encoding it can't go wrong."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.models.exposure import row_peaks
from holoserve.optics.beam import Shape
from holoserve.optics.levels import Floats
from holoserve.protocol.arrays import check_depth, check_dtype
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import MAX_DISTANCE_MM, FullScale, Kind

MAX_PICTURE_PIXELS = 8192 * 8192
# Squares of amplitudes and of their ratios must fit in single precision.
LEAST_AMPLITUDE, MOST_AMPLITUDE = 1e-15, 1e15


@dataclass(frozen=True)
class Frame:
    kind: Kind
    array: NDArray[Any]
    full_scale: FullScale | None = None
    distance_mm: float | None = None
    depth_mm: NDArray[Any] | None = None
    peaks: Floats | None = None  # a field's largest amplitude in each row, a by-product of the check


def check_frame(frame: Frame, shape: tuple[int, int, int], field_shape: Shape, far_field: bool) -> Frame:
    """Return the frame with its arrays as the encoders take them, or raise."""
    check_dtype(frame.kind, frame.array.dtype.name)
    _check_options(frame, far_field)
    dtype = np.complex64 if frame.kind == "field" else frame.array.dtype.newbyteorder("=")
    with np.errstate(over="ignore"):
        frame = replace(frame, array=np.require(frame.array, dtype, ("C", "A", "W")))
    if frame.kind == "image":
        return _check_picture(frame)
    array = frame.array[None] if frame.array.ndim == 2 else frame.array
    wanted = (shape[0], *field_shape) if frame.kind == "field" else shape
    if array.shape != wanted:
        taker = "ORAP's support" if far_field and frame.kind == "field" else "this rig"
        raise HoloserveError(
            "wrong_shape",
            f"The {frame.kind} has shape {frame.array.shape}, but {taker} takes {wanted}: lasers, rows, columns. "
            "Only pictures are resized; change the array or the rig.",
        )
    if frame.kind == "phase":
        _finite_range(array, "phase")
    peaks = _check_field(array, frame.full_scale) if frame.kind == "field" else None
    return replace(frame, array=array, peaks=peaks)


def _check_options(frame: Frame, far_field: bool) -> None:
    scale = frame.full_scale
    placed = frame.distance_mm is not None, frame.depth_mm is not None
    if any(placed) and frame.kind != "image":
        fault = f"Only a picture has a distance or a depth map. Leave it out for the kind '{frame.kind}'."
    elif any(placed) and far_field:
        fault = "ORAP forms its picture in the far field. Leave out the distance or depth map, or use another encoder."
    elif all(placed):
        fault = "Give distance_mm or depth_mm, not both."
    elif not abs(frame.distance_mm or 0) <= MAX_DISTANCE_MM:
        fault = f"distance_mm is {frame.distance_mm}. Keep it within {MAX_DISTANCE_MM} mm of the panel."
    elif scale is not None and frame.kind in ("phase", "levels"):
        fault = f"The kind '{frame.kind}' has no brightness to set. Leave out full_scale."
    elif scale not in (None, "auto", "smooth") and (
        isinstance(scale, str) or not LEAST_AMPLITUDE <= (scale or 0) <= MOST_AMPLITUDE
    ):
        fault = f'full_scale is {scale!r}. Give "auto", "smooth", or {LEAST_AMPLITUDE:g} to {MOST_AMPLITUDE:g}.'
    else:
        return
    raise HoloserveError("bad_request", fault)


def _finite_range(array: NDArray[Any], name: str) -> tuple[float, float]:
    least, most = float(array.min()), float(array.max())
    if not np.isfinite([least, most]).all():
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        message = f"The {name} holds NaN or infinity, first at {where}. Replace those, as numpy.nan_to_num does."
        raise HoloserveError("not_finite", message)
    return least, most


def _check_field(field: NDArray[np.complex64], full_scale: FullScale | None) -> Floats:
    peaks = row_peaks(field)
    peak = float(peaks.max())
    if LEAST_AMPLITUDE <= peak <= MOST_AMPLITUDE * min(full_scale if isinstance(full_scale, int | float) else 1, 1):
        return peaks
    if peak == 0 and not field.view(np.float32).any():
        return peaks
    with np.errstate(over="ignore"):
        _, peak = _finite_range(np.abs(field), "field")
    if peak < LEAST_AMPLITUDE and isinstance(full_scale, int | float):
        return peaks  # black at that scale
    raise HoloserveError("out_of_range", f"The field's peak is {peak:.3g}. Scale it, and full_scale, nearer to 1.")


def _check_picture(frame: Frame) -> Frame:
    picture = frame.array
    if picture.size == 0 or not (picture.ndim == 2 or (picture.ndim == 3 and picture.shape[2] in (1, 3, 4))):
        message = f"The picture has shape {picture.shape}. Send (H, W), (H, W, 3) or (H, W, 4), with colour last."
        raise HoloserveError("wrong_shape", message)
    if picture.shape[0] * picture.shape[1] > MAX_PICTURE_PIXELS:
        message = f"The picture has shape {picture.shape}; the limit is {MAX_PICTURE_PIXELS} pixels. Shrink it."
        raise HoloserveError("too_large", message)
    if picture.dtype.kind == "f":
        least, most = _finite_range(picture, "picture")
        if least < -0.01 or most > 1.01:
            message = f"The picture runs from {least:g} to {most:g}. Scale or clip floats to 0 to 1, or send uint8."
            raise HoloserveError("out_of_range", message)
    if frame.depth_mm is None:
        return frame
    check_depth(picture.shape, frame.depth_mm)
    if max(map(abs, _finite_range(frame.depth_mm, "depth map"))) > MAX_DISTANCE_MM:
        raise HoloserveError("out_of_range", f"The depth map goes past {MAX_DISTANCE_MM} mm. Give millimetres.")
    return replace(frame, depth_mm=np.require(frame.depth_mm, np.float32, ("C", "A", "W")))

"""One input, checked against the rig so that encoding it can't go wrong."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.passes.definitions import Passes
from holoserve.optics.beam import Shape
from holoserve.pipeline.rig import Rig
from holoserve.protocol.arrays import as_array, check_depth, check_dtype, dtype_name, in_known_width, value_shape
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import MAX_DISTANCE_MM, FullScale, Kind

MAX_PICTURE_PIXELS = 8192 * 8192
# Squares of amplitudes and of their ratios must fit in single precision.
LEAST_AMPLITUDE, MOST_AMPLITUDE = 1e-15, 1e15

Source = Tensor | NDArray[Any]


@dataclass(frozen=True, kw_only=True)
class Options:
    full_scale: FullScale | None = None
    distance_mm: float | None = None
    depth_mm: Any = None
    depth_dioptres: Any = None
    bottom_up: bool = False


@dataclass(frozen=True)
class Frame:
    """On the backend's device."""

    kind: Kind
    array: Tensor
    full_scale: FullScale | None = None
    distance_mm: float | None = None
    depth_mm: Tensor | None = None
    peaks: Tensor | None = None  # a field's largest amplitude in each row, a by-product of the check
    peak: Tensor | None = None  # the largest of those: on the host, once the device has caught up


@dataclass(frozen=True)
class FrameChecker:
    rig: Rig
    field_shape: Shape
    far_field: bool
    passes: Passes

    def admit(self, kind: Kind, values: Any, options: Options) -> Frame:
        """Shapes are checked before anything is copied, and values on the device. `check_peak` finishes the job."""
        source = self._source(values, kind)
        check_dtype(kind, dtype_name(source))
        scale = options.full_scale
        scale = scale if scale is None or isinstance(scale, str) else float(scale)
        _check_options(kind, scale, options, self.far_field)
        if kind == "image":
            picture, depth_mm = self._picture(source), self._depth(source, options)
            if options.bottom_up:
                picture, depth_mm = _upside_down(picture), None if depth_mm is None else depth_mm.flip(0)
            return Frame(kind, picture, scale, options.distance_mm, depth_mm)
        shape = value_shape(kind, source)
        wanted = (self.rig.shape[0], *self.field_shape) if kind == "field" else self.rig.shape
        if wanted not in (shape, (1, *shape)):
            taker = "ORAP's support" if self.far_field and kind == "field" else "this rig"
            raise HoloserveError(
                "wrong_shape",
                f"The {kind} has shape {shape}, but {taker} takes {wanted}: lasers, rows, columns. "
                "Only pictures are resized; change the array or the rig.",
            )
        array = self._on_device(source)
        if kind == "field":
            field = (array.to(torch.complex64) if array.is_complex() else self.passes.from_halves(array)).view(wanted)
            peaks = self.passes.row_peaks(field)
            return Frame(kind, field, scale, peaks=peaks, peak=peaks.max().to("cpu", non_blocking=True))
        if kind == "phase" and not self.passes.all_finite(array):
            _finite_range(array.view(wanted), "phase")
        return Frame(kind, (self._levels(array) if kind == "levels" else array).view(wanted))

    def _levels(self, levels: Tensor) -> Tensor:
        dtype, top = "uint8" if self.rig.level_count == 256 else "uint16", self.rig.level_count - 1
        if dtype_name(levels) != dtype:
            message = f"This panel's levels are {dtype}, from 0 to {top}, and these are {dtype_name(levels)}."
            raise HoloserveError("wrong_dtype", message)
        if dtype == "uint8":
            return levels
        least, most = _finite_range(levels.view(torch.int16), "levels")
        if least < 0 or most > top:
            raise HoloserveError("out_of_range", f"This panel's levels run from 0 to {top}, and some are higher.")
        return levels.view(torch.int16)

    def _source(self, values: Any, kind: Kind) -> Source:
        if isinstance(values, Tensor) and values.is_cuda and self.passes.device.type == "cuda":
            tensor: Tensor = in_known_width(values.detach(), kind)
            return tensor
        return as_array(values, kind)

    def _on_device(self, source: Source) -> Tensor:
        if isinstance(source, np.ndarray):
            source = torch.from_numpy(np.require(source, source.dtype.newbyteorder("="), ("C", "A", "W")))
        return source.to(self.passes.device).resolve_conj().resolve_neg().contiguous()

    def _picture(self, source: Source) -> Tensor:
        shape = tuple(source.shape)
        if 0 in shape or not (len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))):
            message = f"The picture has shape {shape}. Send (H, W), (H, W, 3) or (H, W, 4), with colour last."
            raise HoloserveError("wrong_shape", message)
        if shape[0] * shape[1] > MAX_PICTURE_PIXELS:
            message = f"The picture has shape {shape}; the limit is {MAX_PICTURE_PIXELS} pixels. Shrink it."
            raise HoloserveError("too_large", message)
        picture = self._on_device(source)
        if picture.is_floating_point():
            least, most = _finite_range(picture, "picture")
            if least < -0.01 or most > 1.01:
                message = f"The picture runs from {least:g} to {most:g}. Scale or clip floats to 0 to 1, or send uint8."
                raise HoloserveError("out_of_range", message)
        return picture

    def _depth(self, picture: Source, options: Options) -> Tensor | None:
        values, optics = options.depth_dioptres if options.depth_mm is None else options.depth_mm, self.rig.optics
        if values is None:
            return None
        source = self._source(values, "image")
        check_depth(tuple(picture.shape), source)
        depth_mm = self._on_device(source).float()
        if options.depth_mm is None:
            if optics.eyepiece_mm is None:
                raise HoloserveError("bad_request", "Depth in dioptres needs eyepiece_mm in the rig's [optics].")
            depth_mm = optics.infinity_mm + depth_mm * (optics.eyepiece_mm**2 / 1e3)  # Newton's lens formula
        if max(map(abs, _finite_range(depth_mm, "depth map"))) > MAX_DISTANCE_MM:
            raise HoloserveError("out_of_range", f"The depth map goes past {MAX_DISTANCE_MM} mm. Give millimetres.")
        return depth_mm


def _upside_down(picture: Tensor) -> Tensor:
    return (
        picture.flatten(1).view(torch.uint8).flip(0).view(picture.dtype).view(picture.shape)
    )  # torch can't flip uint16


def _check_options(kind: Kind, scale: FullScale | None, options: Options, far_field: bool) -> None:
    placed = [place is not None for place in (options.distance_mm, options.depth_mm, options.depth_dioptres)]
    if (any(placed) or options.bottom_up) and kind != "image":
        fault = f"Only a picture has a distance, a depth map or bottom_up. Leave it out for the kind '{kind}'."
    elif any(placed) and far_field:
        fault = "ORAP forms its picture in the far field. Leave out the distance or depth map, or use another encoder."
    elif sum(placed) > 1:
        fault = "Give a distance or one depth map, not both."
    elif not abs(options.distance_mm or 0) <= MAX_DISTANCE_MM:
        fault = f"distance_mm is {options.distance_mm}. Keep it within {MAX_DISTANCE_MM} mm of the panel."
    elif scale is not None and kind in ("phase", "levels"):
        fault = f"The kind '{kind}' has no brightness to set. Leave out full_scale."
    elif scale not in (None, "auto", "smooth") and (
        isinstance(scale, str) or not LEAST_AMPLITUDE <= (scale or 0) <= MOST_AMPLITUDE
    ):
        fault = f'full_scale is {scale!r}. Give "auto", "smooth", or {LEAST_AMPLITUDE:g} to {MOST_AMPLITUDE:g}.'
    else:
        return
    raise HoloserveError("bad_request", fault)


def _finite_range(array: Tensor, name: str) -> tuple[float, float]:
    least, most = torch.stack(array.aminmax()).tolist()
    if not (math.isfinite(least) and math.isfinite(most)):
        where = tuple(map(int, np.unravel_index(int(array.isfinite().byte().argmin()), array.shape)))
        message = f"The {name} holds NaN or infinity, first at {where}. Replace those, as numpy.nan_to_num does."
        raise HoloserveError("not_finite", message)
    return least, most


def check_peak(frame: Frame) -> None:
    """Refuse a field that isn't finite, or is too far from 1 for single precision."""
    if frame.peak is None:
        return
    peak, field, full_scale = float(frame.peak), frame.array, frame.full_scale
    if LEAST_AMPLITUDE <= peak <= MOST_AMPLITUDE * min(full_scale if isinstance(full_scale, float) else 1, 1):
        return
    if peak == 0 and not torch.stack(torch.view_as_real(field).aminmax()).any():
        return
    _, peak = _finite_range(field.abs(), "field")
    if peak >= LEAST_AMPLITUDE or not isinstance(full_scale, float):  # otherwise it is black at that scale
        raise HoloserveError("out_of_range", f"The field's peak is {peak:.3g}. Scale it, and full_scale, nearer to 1.")

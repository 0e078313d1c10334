"""An sRGB picture, at one distance or with a depth map."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from holoserve.models.encoder import Target
from holoserve.models.exposure import least_full_scale
from holoserve.optics.depth import Census, Layers, borders
from holoserve.pipeline.frames.frame import Options, Reception, Scene, Source, Stream, finite_range
from holoserve.protocol.arrays import check_depth
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import DEFAULT_DISTANCE_MM, MAX_DISTANCE_MM

MAX_PICTURE_PIXELS = 8192 * 8192


@dataclass(frozen=True)
class PictureFrame(Scene, kind="image"):
    depth_mm: Tensor | float
    census: Census | None = None  # of a depth map

    @classmethod
    def admit(cls, source: Source, options: Options, reception: Reception) -> Self:
        picture, depth_mm = _picture(source, reception), _depth(source, options, reception)
        if options.bottom_up:
            picture, depth_mm = _upside_down(picture), None if depth_mm is None else depth_mm.flip(0)
        distance_mm = DEFAULT_DISTANCE_MM if options.distance_mm is None else float(options.distance_mm)
        full_scale = 1.0 if options.scale is None and not reception.encoder.far_field else options.scale
        if depth_mm is None:
            return cls(picture, full_scale, distance_mm)
        return cls(picture, full_scale, depth_mm, _census(depth_mm, picture, reception))

    def target(self, reception: Reception, stream: Stream) -> tuple[Target, Tensor]:
        rig, layers = reception.rig, self._layers(reception, stream)
        light = reception.kernels.preparing.linear_light(self.array, rig.shape[0])
        least = light.new_zeros(()) if isinstance(self.full_scale, float) else least_full_scale(light)
        return reception.encoder.from_picture(light, layers), least

    def _layers(self, reception: Reception, stream: Stream) -> Layers:
        if not isinstance(self.depth_mm, Tensor):
            return Layers((self.depth_mm,))
        assert self.census
        depths_mm, index = stream.layers.follow(self.census, reception.rig.encoder.layers, DEFAULT_DISTANCE_MM), None
        if len(depths_mm) > 1:
            borders_mm = torch.from_numpy(borders(depths_mm)).float().to(self.depth_mm.device, non_blocking=True)
            index = reception.kernels.preparing.layer_index(self.depth_mm, borders_mm, self.census.has_holes)
        return Layers(tuple(depths_mm.tolist()), index)


def _picture(source: Source, reception: Reception) -> Tensor:
    shape = tuple(source.shape)
    if 0 in shape or not (len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))):
        message = f"The picture has shape {shape}. Send (H, W), (H, W, 3) or (H, W, 4), with colour last."
        raise HoloserveError("wrong_shape", message)
    if shape[0] * shape[1] > MAX_PICTURE_PIXELS:
        message = f"The picture has shape {shape}; the limit is {MAX_PICTURE_PIXELS} pixels. Shrink it."
        raise HoloserveError("too_large", message)
    picture = reception.on_device(source)
    if picture.is_floating_point():
        least, most = finite_range(picture, "picture")
        if least < -0.01 or most > 1.01:
            message = f"The picture runs from {least:g} to {most:g}. Scale or clip floats to 0 to 1, or send uint8."
            raise HoloserveError("out_of_range", message)
    return picture


def _depth(picture: Source, options: Options, reception: Reception) -> Tensor | None:
    values, optics = options.depth_dioptres if options.depth_mm is None else options.depth_mm, reception.rig.optics
    if values is None:
        return None
    source = reception.source(values, "image")
    check_depth(tuple(picture.shape), source)
    depth_mm = reception.on_device(source).float()
    if options.depth_mm is None:
        if optics.eyepiece_mm is None:
            raise HoloserveError("bad_request", "Depth in dioptres needs eyepiece_mm in the rig's [optics].")
        depth_mm = optics.infinity_mm + depth_mm * (optics.eyepiece_mm**2 / 1e3)  # Newton's lens formula
    return depth_mm


def _census(depth_mm: Tensor, picture: Tensor, reception: Reception) -> Census:
    white = 1 if picture.is_floating_point() else torch.iinfo(picture.dtype).max
    census = Census.of(reception.kernels.preparing.depth_counts(depth_mm, picture, white).cpu().numpy())
    if census.scene and abs(census.scene.depths_mm).max() > MAX_DISTANCE_MM:
        remedy = "Give millimetres, and NaN or infinity where there is no surface."
        raise HoloserveError("out_of_range", f"The depth map goes past {MAX_DISTANCE_MM} mm. {remedy}")
    return census


def _upside_down(picture: Tensor) -> Tensor:
    rows = picture.flatten(1).view(torch.uint8)  # torch can't flip uint16
    return rows.flip(0).view(picture.dtype).view(picture.shape)

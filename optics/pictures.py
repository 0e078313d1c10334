"""sRGB pictures to amplitudes, and back."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from holoserve.optics.beam import Shape

LUMINANCE = (0.2126, 0.7152, 0.0722)


def srgb_to_linear(srgb: Tensor) -> Tensor:
    return torch.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(linear: Tensor) -> Tensor:
    linear = linear.clamp(0, 1)
    return torch.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def linear_to_picture(linear: Tensor) -> NDArray[np.uint8]:
    """(C, H, W) linear light, white at 1, as an (H, W, 3) sRGB picture."""
    return (linear_to_srgb(linear) * 255).round().byte().expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy()


def levels_to_picture(levels: NDArray[Any]) -> NDArray[Any]:
    """(C, H, W) levels as (H, W) grey, or (H, W, 3)."""
    return levels[0] if len(levels) == 1 else np.ascontiguousarray(levels.transpose(1, 2, 0))


@cache
def linear_table(white: int, device: torch.device) -> Tensor:
    return srgb_to_linear(torch.arange(white + 1) / white).to(device)


def linear_light(picture: Tensor | NDArray[Any], lasers: int) -> Tensor:
    """An (H, W) or (H, W, 1 to 4) sRGB picture as (C, H, W) linear light; grey keeps one channel for all lasers."""
    planes = torch.atleast_3d(torch.as_tensor(picture)).permute(2, 0, 1)
    colours = 3 if len(planes) >= 3 else 1
    if planes.is_floating_point():
        white, light = 1, srgb_to_linear(planes[:colours].float().clamp(0, 1)).contiguous()
    else:
        white = torch.iinfo(planes.dtype).max
        codes = planes[:colours].to(torch.int32, memory_format=torch.contiguous_format)
        light = linear_table(white, codes.device).index_select(0, codes.flatten()).view(codes.shape)
    if len(planes) > colours:
        light *= planes[colours].float().div(white).clamp(0, 1)
    if colours > lasers:
        return light[:1].mul_(LUMINANCE[0]).add_(light[1], alpha=LUMINANCE[1]).add_(light[2], alpha=LUMINANCE[2])
    return light


def fit(planes: Tensor, frame: Shape, aspect: float | None = None, *, blend: bool = True) -> Tensor:
    """Centre (C, h, w) planes on black in `frame`, as large as keeps their aspect.

    `aspect` is the frame's true width over its height, where its samples are not square.
    Without `blend`, values are picked rather than mixed, as depths must be.
    """
    widening = planes.shape[-1] / planes.shape[-2] / (aspect or frame[1] / frame[0])
    rows, columns = max(1, round(frame[0] / max(widening, 1))), max(1, round(frame[1] * min(widening, 1)))
    if planes.shape[-2:] != (rows, columns):
        mode = "bilinear" if blend else "nearest-exact"
        planes = functional.interpolate(planes[None], (rows, columns), mode=mode, antialias=blend)[0]
    if (rows, columns) == frame:
        return planes
    top, left = (frame[0] - rows) // 2, (frame[1] - columns) // 2
    return functional.pad(planes, (left, frame[1] - columns - left, top, frame[0] - rows - top))

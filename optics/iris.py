"""The round hole in the Fourier plane of the 4f relay."""

from functools import lru_cache

import torch
from torch import Tensor

from holoserve.optics.beam import Shape, frequencies


@lru_cache(maxsize=12)
def passband(shape: Shape, iris: float) -> Tensor:
    """1 for the frequencies that pass and 0 for the rest, in FFT order."""
    fy, fx = frequencies(shape)
    return (fy**2 + fx**2 <= (iris / 2) ** 2).float()


def apply_filter(field: Tensor, response: Tensor) -> Tensor:
    """Multiply the spectrum of a (..., H, W) field, taken as periodic, by `response`."""
    filtered: Tensor = torch.fft.ifft2(torch.fft.fft2(field).mul_(response))
    return filtered


def through_iris(field: Tensor, iris: float) -> Tensor:
    return apply_filter(field, passband((field.shape[-2], field.shape[-1]), iris).to(field.device))

"""Unitary FFTs that overwrite their input, since fresh memory for a large one costs more than its arithmetic."""

import numpy as np
import scipy.fft
import torch
from torch import Tensor

LEAST_THREADED = 100_000  # samples


def transform_(field: Tensor, axes: tuple[int, ...] = (-2, -1), *, inverse: bool = False) -> Tensor:
    """Transform a complex tensor, or a view of one, in place, and return it."""
    if field.is_cpu and not field.requires_grad:
        workers = torch.get_num_threads() if field.numel() > LEAST_THREADED else 1
        transform = scipy.fft.ifftn if inverse else scipy.fft.fftn
        result = torch.from_numpy(transform(field.numpy(), None, axes, "ortho", overwrite_x=True, workers=workers))
    else:
        result = (torch.fft.ifftn if inverse else torch.fft.fftn)(field, dim=axes, norm="ortho")
    return field if result.data_ptr() == field.data_ptr() else field.copy_(result)


def filter_(field: Tensor, response: Tensor) -> Tensor:
    """Multiply the spectrum of a (..., H, W) field, taken as periodic, by `response`, in place."""
    return transform_(transform_(field).mul_(response), inverse=True)


def fresh_field(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """An uninitialised complex tensor. NumPy asks for huge pages, which are many times cheaper to touch."""
    if like.is_cpu:
        return torch.from_numpy(np.empty(shape, np.complex64))
    return like.new_empty(shape, dtype=torch.complex64)

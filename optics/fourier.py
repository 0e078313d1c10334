"""FFTs that use up their input. On the CPU they work in place, since fresh memory costs more than the arithmetic."""

import numpy as np
import scipy.fft
import torch
from torch import Tensor

LEAST_THREADED = 100_000  # samples


def _norm(inverse: bool, scaled: bool) -> str:
    return "backward" if inverse == scaled else "forward"


def transform_(
    field: Tensor, axes: tuple[int, ...] = (-2, -1), *, inverse: bool = False, scaled: bool = False
) -> Tensor:
    """Transform a complex tensor, or a view of one. `scaled` divides by the length, which is one more pass on a GPU."""
    if not field.is_cpu or field.requires_grad:
        result: Tensor = (torch.fft.ifftn if inverse else torch.fft.fftn)(field, dim=axes, norm=_norm(inverse, scaled))
        return result
    workers = torch.get_num_threads() if field.numel() > LEAST_THREADED else 1
    array, transform = field.numpy(), scipy.fft.ifftn if inverse else scipy.fft.fftn
    result = transform(array, None, axes, _norm(inverse, scaled), overwrite_x=True, workers=workers)
    if not np.may_share_memory(result, array):
        array[...] = result
    return field


def filter_(field: Tensor, response: Tensor) -> Tensor:
    """A (..., H, W) field, taken as periodic, with its spectrum multiplied by `response`."""
    return transform_(transform_(field).mul_(response), inverse=True, scaled=True)


def fresh_field(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """An uninitialised complex tensor. NumPy asks for huge pages, which are many times cheaper to touch."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, np.complex64))
    return torch.empty(shape, dtype=torch.complex64, device=device)

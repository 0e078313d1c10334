"""How much of the panel's light a field gets. Every value is a tensor, so that a GPU never waits for the host."""

import math

import numpy as np
import torch
from torch import Tensor

SAMPLES = 4096  # for each colour
BRIGHTEST = 1.35  # of full scale. Encoders aim this high, as a small highlight can borrow light from around it
SPECK_AREA = 0.05  # of the frame, at most
CLIPPED_SHARE = 10 ** (-35 / 10)  # of the frame's energy that "auto" may lose to saturation


def sample(field: Tensor) -> Tensor:
    """(..., n) values spread over a (..., H, W) field, at a stride that visits every column."""
    rows, columns = field.shape[-2:]
    stride = max(1, rows * columns // SAMPLES)
    while math.gcd(stride, columns) > 1:
        stride += 1
    if field.is_contiguous():
        return field.flatten(-2)[..., ::stride].contiguous()
    at = torch.arange(0, rows * columns, stride, device=field.device)
    return field.take(at) if field.ndim == 2 else field[..., at // columns, at % columns]


def saturated(field: Tensor) -> Tensor:
    """A field in units of full scale, with no amplitude above what the encoders aim for."""
    return field / field.abs().div_(BRIGHTEST).clamp_(min=1)


def one_if_black(full_scale: Tensor) -> Tensor:
    return full_scale + (full_scale == 0)


def _descending(values: Tensor) -> Tensor:
    if values.is_cpu:  # NumPy's sort is ten times faster
        return torch.from_numpy(np.sort(values.numpy(), axis=None)[::-1].copy())
    return values.flatten().sort(descending=True).values


def least_ceiling(amplitudes: Tensor, budget: Tensor) -> Tensor:
    """The lowest ceiling at which the squares of what is cut off `amplitudes` add up to no more than `budget`."""
    ranked = _descending(amplitudes).double()
    count = torch.arange(1, len(ranked) + 1, device=ranked.device)
    # Solve it for each number of values cut. A solution holds if it is under all of them, and the highest is the one.
    mean = ranked.cumsum(0) / count
    ceilings = mean - (mean.square() + (budget - ranked.square().cumsum(0)) / count).sqrt()
    return torch.where(ceilings <= ranked, ceilings, 0).max()


def body_level(amplitudes: Tensor) -> Tensor:
    """How bright a scene is without its specks."""
    return _descending(amplitudes)[int(SPECK_AREA * amplitudes.numel())].double()


class SmoothExposure:
    """Follows "auto" through one client's stream: slowly for specks, and not at all into a fade."""

    DIMMING = 1.009  # of full scale a frame, which is under 2% of brightness
    BRIGHTENING = 1.002
    FADED = 0.95  # of the brightest body so far

    def __init__(self) -> None:
        self._state: tuple[Tensor, ...] = ()

    def follow(self, reading: Tensor) -> Tensor:
        """`reading` holds the full scale that suits the whole frame, and the least that suits it without its specks."""
        wanted, body = reading.clone()
        full_scale: Tensor
        full_scale, first, brightest_body = self._state or reading.new_zeros(3)
        first, brightest_body = torch.where(first > 0, first, wanted), brightest_body.maximum(body)
        # It only ever takes back what it gave to a speck, so it stands still while the scene itself is darker.
        least = torch.where(body < self.FADED * brightest_body, full_scale, full_scale / self.BRIGHTENING)
        full_scale = wanted.clamp(least, full_scale * self.DIMMING).maximum(first).maximum(body)
        self._state = full_scale, first, brightest_body
        return full_scale

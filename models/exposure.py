"""The gain that a field gets, and its constant phase. Every value is a tensor, so a GPU never waits for the host."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from holoserve.optics.beam import phasors

LEAST_COHERENCE = 0.25  # of a field whose mean phase counts in full
SAMPLES = 4096  # for each colour
BRIGHTEST = 1.35  # of full scale. Encoders aim this high, as a small highlight can borrow light from around it
SPECK_AREA = 0.05  # of the lit part of the frame, at most
DARK = 0.1  # of a stream's brightness, under which a pixel isn't lit
LEAST_LIT_SAMPLES = 64  # with fewer, a speck can't be told from the scene
NEAR_BLACK, WELL_LIT = 0.1, 0.4  # of white's amplitude: grey 25 and grey 111
CLIPPED_SHARE = 10 ** (-35 / 10)  # of the frame's energy that "auto" may lose to saturation
EVEN_SHARE = 1 - math.sqrt(CLIPPED_SHARE)  # of an even field's amplitude, which is then its full scale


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


def centring_rotation(samples: Tensor) -> Tensor:
    """For (C, n) samples of C fields, the unit factors that bring each one's mean phase to zero.

    A tilted or diffuse field has no mean phase but noise, and is left nearly as it is, so that it doesn't flicker.
    """
    mean = samples.mean(-1)
    pull = (LEAST_COHERENCE * samples.abs().mean(-1) - mean.abs()).relu()
    return phasors(-(mean + pull).angle())


def saturated(field: Tensor) -> Tensor:
    """A field in units of full scale, with no amplitude above what the encoders aim for."""
    return field / field.abs().div_(BRIGHTEST).clamp_(min=1)


def one_if_black(full_scale: Tensor) -> Tensor:
    return full_scale + (full_scale == 0)


def _light_moments(light: Tensor) -> tuple[Tensor, Tensor]:
    values = light.flatten()
    return values.sum(), values.dot(values)


def least_full_scale(light: Tensor) -> Tensor:
    """How far "auto" may go for a picture's linear light: 1 if it is near black, falling to 0 once it is well lit.

    Its level is the one at which most of its light lies, so white dots on black are well lit.
    """
    if light.is_cpu:  # here asking costs nothing, and the samples settle it for most pictures
        total, squared = _light_moments(samples := sample(light))
        if squared - WELL_LIT**2 * total > 0.005 * samples.numel():
            return torch.zeros((), dtype=torch.float64)
    total, squared = _light_moments(light)
    level = (squared / total.clamp(min=1e-30)).double().sqrt()
    return ((WELL_LIT - level) / (WELL_LIT - NEAR_BLACK)).clamp(0, 1)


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


def body_level(amplitudes: Tensor, wanted: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
    """How bright a scene is without its specks, or 0 if it is too small to have any; and how many samples are lit.

    `before` is how bright the stream has been, or 0 at its start, and how many samples were lit in its last frame.
    """
    bright, were_lit = before
    lit = (amplitudes > DARK * torch.where(bright > 0, bright, wanted)).sum().double()
    # A background that brightens along with a spot doesn't turn the spot into a speck.
    scene = torch.where(bright > 0, lit.minimum(were_lit), lit)
    return _descending(amplitudes).take((SPECK_AREA * scene).long()).double() * (scene >= LEAST_LIT_SAMPLES), lit


class SmoothExposure:
    """Follows "auto" through one client's stream: slowly for specks, and not at all into a fade."""

    DIMMING = 1.009  # of full scale a frame, which is under 2% of brightness
    BRIGHTENING = 1.002
    FADED = 0.95  # of the brightest body so far

    def __init__(self) -> None:
        self._state: tuple[Tensor, ...] = ()

    def follow(self, meter: Callable[[Tensor], Tensor], device: torch.device) -> Tensor:
        """The full scale for the next frame. `meter` is an encoder's, with that frame's target given."""
        full_scale: Tensor
        full_scale, first, brightest_body, lit = self._state or torch.zeros(4, dtype=torch.float64, device=device)
        wanted, body, lit = meter(torch.stack([first.maximum(brightest_body), lit])).clone()
        body = body.minimum(wanted)
        first, brightest_body = torch.where(first > 0, first, wanted), brightest_body.maximum(body)
        # It only ever takes back what it gave to a speck, so it stands still while the scene itself is darker.
        least = torch.where(body < self.FADED * brightest_body, full_scale, full_scale / self.BRIGHTENING)
        full_scale = wanted.clamp(least, full_scale * self.DIMMING).maximum(first)
        # With no body, what brightens is the scene itself, however small.
        full_scale = full_scale.maximum(torch.where(body > 0, body, wanted))
        self._state = full_scale, first, brightest_body, lit
        return full_scale

"""Crosstalk: fringing fields blur the phase within each pixel, before it becomes light."""

import math
from functools import cache
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta
from scipy.optimize import brentq
from torch import Tensor
from torch.nn import functional

PLACES = 4  # across a pixel, at which the phase is sampled. With three, a sharp edge's harmonics would alias
OFFSETS = (torch.arange(PLACES) + 0.5) / PLACES - 0.5  # of the places, in pixels from the centre
NEIGHBOURS = 5  # the pixels on one axis that reach a place, with its own
GATHERED = 9  # the pixels on one axis whose places make one sample of light
WIDEST_PX = 0.7

WidthPx = Annotated[float, Meta(ge=0, le=WIDEST_PX)]


def shares_of(edge: Tensor) -> Tensor:
    """From how far each place has crossed each of the borders between the neighbours."""
    return functional.pad(functional.pad(edge, (1, 0), value=0.0), (0, 1), value=1.0).diff()


def border_distances() -> Tensor:
    """(PLACES, NEIGHBOURS - 1): from each place to each border between its neighbours, in pixels."""
    return torch.arange(1, NEIGHBOURS) - NEIGHBOURS / 2 - OFFSETS[:, None]


class Crosstalk(NamedTuple):
    """On each axis, the (PLACES, neighbours) share that each place takes of each pixel's phase. It may be lopsided."""

    down: Tensor
    across: Tensor

    @classmethod
    def gaussian(cls, x_px: float, y_px: float) -> Crosstalk:
        return cls(*(shares_of(torch.special.ndtr(border_distances() / max(rms, 1e-3))) for rms in (y_px, x_px)))

    @property
    def rms_px(self) -> tuple[float, float]:
        """The blur's width in x and in y: that of the Gaussian which leaves as much of one-pixel stripes."""
        x_px, y_px = (_width_keeping(stripe_contrast(shares)) for shares in (self.across, self.down))
        return x_px, y_px

    def flipped(self, axes: tuple[int, ...]) -> Crosstalk:
        return Crosstalk(*(one.flip(0, 1) if axis in axes else one for one, axis in zip(self, (-2, -1), strict=True)))

    def nearest(self) -> Crosstalk:
        """With three neighbours, which take over the shares of those beyond them."""
        return Crosstalk(*(torch.stack([one[:, :2].sum(1), one[:, 2], one[:, 3:].sum(1)], 1) for one in self))

    def kernel(self) -> Tensor:
        """As a convolution from the pixels' phase to that of their PLACES x PLACES places."""
        return (self.down[:, None, :, None] * self.across[None, :, None, :]).flatten(0, 1)[:, None]

    def periodic(self, cells: Tensor) -> Tensor:
        """The phase at every place of (N, h, w) patterns that repeat, as (N, PLACES h, PLACES w)."""
        down, across = (circulant(one, length) for one, length in zip(self, cells.shape[1:], strict=True))
        return down @ cells @ across.T


def circulant(shares: Tensor, period: int) -> Tensor:
    sources = (torch.arange(period)[:, None] + torch.arange(shares.shape[1]) - shares.shape[1] // 2) % period
    return (shares @ functional.one_hot(sources, period).to(shares)).flatten(0, 1)


def stripe_contrast(shares: Tensor) -> float:
    """The RMS swing that is left of one-pixel stripes of swing 1, which sets how much light they take from the beam."""
    return float((shares @ (-1.0) ** torch.arange(shares.shape[1])).square().mean().sqrt())


def _width_keeping(contrast: float) -> float:
    def excess(rms_px: float) -> float:
        return stripe_contrast(Crosstalk.gaussian(rms_px, 0).across) - contrast

    return 0.01 if excess(0.01) <= 0 else 1.0 if excess(1.0) >= 0 else float(brentq(excess, 0.01, 1.0))


def from_whole_pixels(sigma_px: float) -> float:
    """The width within pixels that gives the same stripes as a Gaussian of this width on the pixel grid."""
    beside = math.exp(-0.5 / max(sigma_px, 0.05) ** 2)
    return round(_width_keeping((1 - 2 * beside) / (1 + 2 * beside)), 3) if sigma_px else 0.0


def typical_rms_px(pitch_um: float) -> float:
    """Published fits give 0.23 pixel at 12.5 um. Finer panels have thinner cells, so it grows slower than 1 / pitch."""
    return float(min(0.3 * (8 / pitch_um) ** 0.6, 0.5))


@cache
def gathering(taps: int) -> Tensor:
    """(PLACES, taps): filters that move each place's light to its pixel's centre, and so give the pixel's envelope.

    Three taps are right to about 0.2 cycles a pixel, and nine to 0.4.
    """
    cycles = torch.linspace(0, 0.32 if taps < GATHERED else 0.41, 40)[:, None]
    weights = 1 / (1 + (cycles / 0.15) ** 2)  # most of a picture's light is at low frequencies
    given, wanted = (math.tau * cycles * one for one in (torch.arange(taps) - taps // 2, -OFFSETS))
    given, wanted = (torch.cat([one.cos() * weights, one.sin() * weights]) for one in (given, wanted))
    filters: Tensor = torch.linalg.lstsq(given.double(), wanted.double()).solution.T.float()
    return (filters / filters.sum(1, keepdim=True) / PLACES).contiguous()


class Sampling(NamedTuple):
    """The constants of `sampled_light`, as convolution weights."""

    blur: Tensor  # (PLACES ** 2, 1, n, n)
    tilt: Tensor  # (PLACES ** 2,): the phase that steering takes from each place
    along_rows: Tensor  # (PLACES ** 2, 1, 1, taps)
    down_columns: Tensor  # (PLACES ** 2, 1, taps, 1)

    @classmethod
    def of(cls, crosstalk: Crosstalk, steering: tuple[float, float], taps: int = GATHERED) -> Sampling:
        tilt, filters = -math.tau * (steering[0] * OFFSETS[:, None] + steering[1] * OFFSETS), gathering(taps)
        rows, columns = filters.repeat(PLACES, 1)[:, None, None], filters.repeat_interleave(PLACES, 0)[:, None, :, None]
        return cls(*(one.to(crosstalk.down) for one in (crosstalk.kernel(), tilt.flatten(), rows, columns)))


def sampled_light(phase: Tensor, ramp: Tensor, sampling: Sampling) -> Tensor:
    """(N, 2, H, W) Re and Im of the light from an (N, 1, H, W) phase, seen along the phase `ramp`.

    It holds the spatial frequencies that the pixel grid can, about that direction.
    """
    blur, tilt, along_rows, down_columns = sampling
    reach, gathered = blur.shape[-1] // 2, along_rows.shape[-1] // 2
    # With the channels last, each of these convolutions is several times faster on a CPU.
    padded = functional.pad(phase, (reach,) * 4, mode="replicate").to(memory_format=torch.channels_last)
    places = functional.conv2d(padded, blur.to(memory_format=torch.channels_last), tilt) - ramp
    parts = []
    for part in (places.cos(), places.sin()):
        part = functional.conv2d(part, along_rows, padding=(0, gathered), groups=PLACES**2)
        parts.append(functional.conv2d(part, down_columns, padding=(gathered, 0), groups=PLACES**2).sum(1, True))
    return torch.cat(parts, 1)

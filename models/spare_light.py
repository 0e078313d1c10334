"""A phase-only panel sends out all of each laser, so a dim far-field picture puts its spare light on a carrier.

The carrier is a lens that spreads that light evenly above and below the picture. Mixing the two also makes a conjugate
picture, about twice the carrier's frequency, so the carrier keeps to frequencies at which that misses.
"""

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import torch
from cachetools import LRUCache, cached
from torch import Tensor

from holoserve.models.mask_optimisation import line_sums, spreading_lens
from holoserve.optics.beam import phasors
from holoserve.optics.far_field import Support
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.patterns import ramps

TRIED = 25  # strengths, between which the right one is interpolated
STRONGEST_TRIED = 8.0
FAINT = 0.1  # of a laser's amplitude, in a picture

# In cycles a pixel.
GUARD = 0.015  # between the picture and the spare light. Twice that for a faint one, whose carrier has room to spare
BAND = 0.145  # above the picture, and again below it. More would be cooler, and put the conjugate in the picture
TALLEST = 0.4  # of a picture whose conjugate fits above or below it
LINE_REACH = 0.25  # at steeper angles, crosstalk would hand the light to the zero order

MOST_WEIGHT = 1.2  # steep angles take up to this much more of the light, since the pixel's envelope dims them
OVERSAMPLING, EVENING_STEPS, EVENING_MOMENTUM, RIPPLE = 4, 100, 0.9, 1.05


def has_room(support: Support) -> bool:
    """Whether a centred support leaves rows for the spare light, and columns for the conjugate."""
    return support.shape[0] < support.panel[0] - 1 and 2 * support.shape[1] <= support.panel[1]


class SpareCarrier(NamedTuple):
    """Light that is the product of a factor for each row and one for each column."""

    down: Tensor
    across: Tensor

    def add_to_(self, field: Tensor) -> Tensor:
        return field.addcmul_(self.down[:, None], self.across)


def _lens_key(beam: Tensor, lit: Tensor, dark: Tensor | None = None, start: float = 0.5) -> tuple[Any, ...]:
    return start, *(one.numpy().tobytes() for one in (beam, lit, dark) if one is not None)


@cached(LRUCache(64), _lens_key, threading.Lock())
def _lens(beam: Tensor, lit: Tensor, dark: Tensor | None = None, start: float = 0.5) -> Tensor:
    """Along one axis, phasors that spread the beam's power over the `lit` samples, sweeping from `start` cycles."""
    length = len(beam)
    shares = torch.fft.fftfreq(length).sinc().pow(-2).clamp(max=MOST_WEIGHT).double()
    # Downwards, against a smooth start's lens, or their products would come to a focus.
    samples = round(start * length) - torch.arange(length)
    samples = samples[lit[samples % length]]
    amplitude = (beam / beam.sum()).sqrt().numpy()
    ahead = light = spreading_lens(shares[samples % length], samples, beam).numpy() * amplitude
    # Projections take off its ripple, even between the samples, and what it spills on the `dark` ones.
    ceiling = (RIPPLE * length * shares / shares[lit].sum()).sqrt().repeat_interleave(OVERSAMPLING).numpy()
    passing = 1 if dark is None else ~dark.numpy()
    for _ in range(EVENING_STEPS):
        far = scipy.fft.fft(ahead, OVERSAMPLING * length)
        near = scipy.fft.ifft(far / np.maximum(1, np.abs(far) / ceiling))[:length]
        near = scipy.fft.ifft(scipy.fft.fft(near) * passing)
        previous, light = light, near * (amplitude / np.maximum(np.abs(near), 1e-30))
        ahead = light + EVENING_MOMENTUM * (light - previous)
    return torch.from_numpy(light).sgn().to(torch.complex64)


def _scattering_signs(length: int) -> Tensor:
    """Rudin and Shapiro's signs, which have a broad spectrum, turned by quarters so that their square is at Nyquist."""
    places = np.arange(length)
    return phasors(torch.from_numpy((places + 2 * np.bitwise_count(places & places >> 1)) % 4) * (math.pi / 2))


def _rows_of(supports: Sequence[Support]) -> tuple[float, float]:
    """The centre and the height, in cycles a pixel, of the rows that any of them has."""
    top, end = min(one.top for one in supports), max(one.top + one.shape[0] for one in supports)
    return (top + end - 1) / 2 / supports[0].panel[0], (end - top) / supports[0].panel[0]


def spare_line(supports: Sequence[Support], panel: PanelModel) -> Tensor | None:
    """For a panel with crosstalk, the phasors of each column, unsteered. None if the picture is in their way.

    Each wrap of the phase scatters light on such a panel, and a lens across both axes would turn black grey. A phase
    that changes only along the rows keeps its light in the row of the zero order, whatever the panel does to it.
    """
    centre, height = _rows_of(supports)
    if panel.crosstalk is None or abs(centre + panel.beam.steering[0]) < height / 2 + GUARD:
        return None
    return _lens(line_sums(panel.profile.expand(panel.shape))[1], torch.fft.fftfreq(panel.shape[1]).abs() <= LINE_REACH)


def spare_carrier(supports: Sequence[Support], panel: PanelModel, faint: bool) -> SpareCarrier:
    """Unit phasors on the host, whose light misses all of the supports. A `faint` picture's conjugate needn't."""
    if (line := spare_line(supports, panel)) is not None:
        down, across = (phasors(-ramp) for ramp in ramps(panel.shape, panel.beam.steering))
        return SpareCarrier(down, across * line)
    (centre, height), (rows, columns) = _rows_of(supports), line_sums(panel.profile.expand(panel.shape))
    beyond = ((torch.fft.fftfreq(len(rows)) - centre + 0.5) % 1 - 0.5).abs() - height / 2
    lit, dark = beyond >= beyond.max().clamp(max=GUARD * (1 + faint)), beyond < 0
    across = _lens(columns, torch.ones(len(columns), dtype=torch.bool))
    if faint:
        return SpareCarrier(_lens(rows, lit, dark, centre), across)
    if height > TALLEST:  # the conjugate must go beside it, which leaves the spare light less even
        return SpareCarrier(_lens(rows, lit, dark, centre), _scattering_signs(len(columns)))
    return SpareCarrier(_lens(rows, lit & (beyond <= max(GUARD + BAND, 0.5 - height)), dark, centre + 0.5), across)


class Mixer:
    """Finds how strong a carrier must be to leave a picture just its share of the light."""

    def __init__(self, samples: int, device: torch.device) -> None:
        self._turns = torch.tensor([1, 1j, -1, -1j], device=device)[torch.arange(samples) % 4]
        self._tried = torch.linspace(0, math.atan(STRONGEST_TRIED), TRIED, device=device).tan()
        self._gaps = self._tried.diff()

    def retained(self, samples: Tensor) -> Tensor:
        """For (C, n) samples of unit-power fields, the (C, TRIED) amplitudes that are left of them when each carrier is
        added and only the phase is kept. The first is with no carrier."""
        turned, carrier = (samples * self._turns)[:, None], self._tried[:, None]
        along = turned.real + carrier
        overlap = (along * turned.real).add_(sideways := turned.imag.square())
        return overlap.mul_(torch.addcmul(sideways + 1e-18, along, along).rsqrt_()).mean(-1)

    def strengths(self, retained: Tensor, shares: Tensor) -> Tensor:
        """For each laser's share of amplitude."""
        passed = (retained[:, :-1] - shares[:, None]) / (retained[:, :-1] - retained[:, 1:]).clamp(min=1e-9)
        strengths = (passed.clamp(0, 1) * self._gaps).sum(1) * (shares <= 0.995 * retained[:, 0])
        # The limit for a strong carrier, where the samples would give mostly noise.
        return torch.where(shares < FAINT, 0.5 / shares.clamp(min=1e-6), strengths)

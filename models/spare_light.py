"""A phase-only panel sends out all of each laser, so a dim far-field picture puts its spare light on a carrier.

The carrier's spot is at (1/4, 1/2) cycles a pixel. It and the conjugate picture mirrored in it miss both layouts.
"""

import math

import torch
from torch import Tensor

from holoserve.optics.far_field import Support

TRIED = 25  # strengths, between which the right one is interpolated
STRONGEST_TRIED = 8.0


def has_room(support: Support) -> bool:
    """Whether a centred support is clear of the spot and of the conjugate."""
    return support.shape[0] < support.panel[0] - 1 and 2 * support.shape[1] <= support.panel[1]


class Carrier:
    def __init__(self, columns: int, samples: int, device: torch.device) -> None:
        turns = torch.tensor([1, 1j, -1, -1j], device=device)
        self._rows = torch.stack([sign * turns[torch.arange(columns) % 4] for sign in (1, -1)])
        self._turns = turns[torch.arange(samples) % 4]
        self._tried = torch.linspace(0, math.atan(STRONGEST_TRIED), TRIED, device=device).tan()
        self._gaps = self._tried.diff()

    def retained(self, samples: Tensor) -> Tensor:
        """For (C, n) samples of unit-power fields, the (C, TRIED) amplitudes that are left of them when each carrier is
        added and only the phase is kept. The first is with no carrier."""
        turned, carrier = (samples * self._turns)[:, None], self._tried[:, None]
        along = turned.real + carrier
        overlap = (along * turned.real).add_(sideways := turned.imag.square())
        return overlap.mul_(torch.addcmul(sideways + 1e-18, along, along).rsqrt_()).mean(-1)

    def rows(self, retained: Tensor, shares: Tensor) -> Tensor:
        """(C, 2, W): the even and the odd rows of the carriers that leave each picture just its share of amplitude."""
        passed = (retained[:, :-1] - shares[:, None]) / (retained[:, :-1] - retained[:, 1:]).clamp(min=1e-9)
        strengths = (passed.clamp(0, 1) * self._gaps).sum(1) * (shares <= 0.995 * retained[:, 0])
        # The limit for a strong carrier, where the samples would give mostly noise.
        strengths = torch.where(shares < 0.1, 0.5 / shares.clamp(min=1e-6), strengths)
        return strengths[:, None, None] * self._rows


def add_rows_(field: Tensor, rows: Tensor) -> Tensor:
    field[0::2] += rows[0]
    field[1::2] += rows[1]
    return field

"""Pixel crosstalk: each pixel's phase leaks into its neighbours'. Undoing it takes a wider swing than was wanted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from holoserve.optics.beam import phasors

WIDEST_PX = 0.7

Taps = Sequence[float]  # of a symmetric filter, from its centre outwards


def _leak(sigma_px: float) -> float:
    """The share of a pixel's phase that comes from each neighbour on one axis, for a Gaussian on the pixel grid."""
    beside = math.exp(-0.5 / sigma_px**2) if sigma_px > 0.05 else 0
    return beside / (1 + 2 * beside)


def _inverse(leak: float) -> tuple[float, float, float]:
    """Five taps that are exact for a flat phase, at half of Nyquist, and at Nyquist, where the checkerboard is."""
    half, full = 1 / (1 - 2 * leak), 1 / (1 - 4 * leak)
    return (1 + full + 2 * half) / 4, (1 - full) / 4, (1 + full - 2 * half) / 8


def _filtered(phase: Tensor, down: Taps, across: Taps) -> Tensor:
    for axis, taps in ((-2, down), (-1, across)):
        length, reach = phase.shape[axis], len(taps) - 1
        padded = phase.index_select(
            axis, torch.arange(-reach, length + reach, device=phase.device).clamp(0, length - 1)
        )
        phase = phase * taps[0]
        for away in range(1, reach + 1):
            for start in (reach - away, reach + away):
                phase.add_(padded.narrow(axis, start, length), alpha=taps[away])
    return phase


@dataclass(frozen=True)
class Crosstalk:
    x_px: float = 0.0
    y_px: float = 0.0
    stroke_rad: float = math.tau  # the panel's whole range. What is beyond a turn is room for the wider swing

    @property
    def margin_rad(self) -> float:
        return (self.stroke_rad - math.tau) / 2

    @property
    def inverse_taps(self) -> tuple[Taps, Taps]:
        """Down, and across."""
        return _inverse(_leak(self.y_px)), _inverse(_leak(self.x_px))

    def blurred(self, phase: Tensor) -> Tensor:
        """What the panel makes of a (..., H, W) phase."""
        down, across = ((1 - 2 * _leak(sigma_px), _leak(sigma_px)) for sigma_px in (self.y_px, self.x_px))
        return _filtered(phase, down, across)

    def emphasised(self, radians: Tensor) -> Tensor:
        """The phase to drive, within the stroke, for one from 0 to 2 pi."""
        return _filtered(radians, *self.inverse_taps).add_(self.margin_rad).clamp_(0, self.stroke_rad)

    def realised(self, light: Tensor, added_rad: Tensor | float = 0) -> Tensor:
        """The unit light that results from asking for the phase of `light`. `added_rad` moves its wraps."""
        offset = added_rad + math.pi  # encoders work mid-stroke
        driven = self.emphasised((light.angle() + offset).remainder(math.tau))
        return phasors(self.blurred(driven) - (offset + self.margin_rad))

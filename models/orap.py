"""Optimised random phase: multiply the picture by a mask, transform once, and keep the phase."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from holoserve.models.exposure import sample
from holoserve.models.orap_masks import cached_mask, smooth_mask
from holoserve.models.refinement import refine_far_field
from holoserve.optics.beam import Beam, Shape
from holoserve.optics.far_field import bench_support, paper_support
from holoserve.optics.layers import Layers
from holoserve.optics.levels import Field, Floats, Levels, Quantiser, store_light
from holoserve.optics.pictures import fit

Layout = Literal["bench", "paper"]
Start = Literal["mask", "smooth"]

REFINED_SHARE = 0.9  # of the amplitude; refinement needs the rest, outside the picture, to cancel the speckle
_CARRIER_PHASES = np.array([1, 1j, -1, -1j], np.complex64)


def _share(samples: Field, carrier: float) -> float:
    """The amplitude that a unit-power field retains when a carrier is added and only the phase is kept."""
    light = samples + carrier * _CARRIER_PHASES[np.arange(len(samples)) & 3]
    return float(np.mean((light * samples.conj()).real / np.maximum(np.abs(light), 1e-9)))


def _carrier_for(samples: Field, share: float) -> float:
    """The carrier that leaves the picture just `share`, by bisection."""
    if share < 0.1:
        return 0.5 / share  # the limit for a strong carrier, where the samples would give mostly noise
    weak, strong = 0.0, 8.0
    for _ in range(12):
        middle = (weak + strong) / 2
        weak, strong = (middle, strong) if _share(samples, middle) > share else (weak, middle)
    return weak


class OrapEncoder:
    """A phase-only panel sends out all of each laser, so a dim colour puts its spare light on a carrier.

    The carrier's spot, at (1/4, 1/2) cycles a pixel, and the conjugate picture mirrored in it, miss both layouts.
    """

    def __init__(self, panel: Shape, beams: Sequence[Beam], layout: Layout, start: Start, refine: int) -> None:
        shortest_nm = min(beam.wavelength_nm for beam in beams)
        bench = layout == "bench"
        self.supports = [
            bench_support(panel, shortest_nm / beam.wavelength_nm) if bench else paper_support(panel) for beam in beams
        ]
        self.field_shape: Shape = min(support.shape for support in self.supports)
        self._aspect = panel[1] / panel[0] if bench else None
        self._envelopes = [support.envelope() if bench else None for support in self.supports]
        self._masks = [cached_mask(support) if start == "mask" else None for support in self.supports]
        self._refine = refine
        self._masked = [torch.empty(support.shape, dtype=torch.complex64) for support in self.supports]
        self._fields = torch.from_numpy(np.empty((len(beams), *panel), np.complex64))
        self._carrier = np.resize(_CARRIER_PHASES, panel[1]) * np.array([[1], [-1]], np.complex64)

    def from_picture(self, light: Tensor, layers: Layers) -> list[Tensor]:
        channels = zip(light.expand(len(self.supports), -1, -1), self.supports, strict=True)
        return self._evened([fit(plane[None], support.shape, self._aspect)[0].sqrt() for plane, support in channels])

    def from_field(self, field: Field, peaks: Floats) -> list[Tensor]:
        targets = []
        for plane, support in zip(torch.from_numpy(field), self.supports, strict=True):
            if plane.shape != support.shape:  # a shorter wavelength has more samples in the same angles
                parts = torch.view_as_real(plane).permute(2, 0, 1)[None]
                plane = torch.complex(*functional.interpolate(parts, support.shape, mode="nearest-exact")[0])
            targets.append(plane)
        return self._evened(targets)

    def auto_full_scale(self, target: list[Tensor]) -> float:
        return max(map(_rms, target))

    def encode(self, target: list[Tensor], full_scale: float, quantisers: Sequence[Quantiser], levels: Levels) -> float:
        strengths = [_rms(far) for far in target]
        fields = [self._unit_field(laser, far, strengths[laser]) for laser, far in enumerate(target)]
        samples = [sample(field.numpy()[None])[0] for field in fields]
        # If one colour asks for more light than there is, all are dimmed alike.
        for strength, values in zip(strengths, samples, strict=True):
            if strength:
                full_scale = max(full_scale, strength / min(_share(values, 0), REFINED_SHARE if self._refine else 1))
        for laser, (field, support) in enumerate(zip(fields, self.supports, strict=True)):
            share = strengths[laser] / full_scale
            spare = share < 0.995 * _share(samples[laser], 0) or share == 0
            carrier = self._carrier * np.float32(_carrier_for(samples[laser], max(share, 1e-6)) if spare else 0)
            if self._refine and share:
                field[0::2] += torch.from_numpy(carrier[0])
                field[1::2] += torch.from_numpy(carrier[1])
                gain = support.full_amplitude / full_scale
                light = refine_far_field(field.sgn_(), target[laser].abs() * gain, support, self._refine)
                store_light(light.numpy(), quantisers[laser], levels[laser])
            else:
                store_light(field.numpy(), quantisers[laser], levels[laser], carrier)
        return full_scale

    def _evened(self, targets: list[Tensor]) -> list[Tensor]:
        pairs = zip(targets, self._envelopes, strict=True)
        return [far if envelope is None else far / envelope for far, envelope in pairs]

    def _unit_field(self, laser: int, far: Tensor, strength: float) -> Tensor:
        """The panel's field for the masked target, with a mean power of 1, or 0 for black."""
        support, mask = self.supports[laser], self._masks[laser]
        masked = torch.mul(smooth_mask(far.abs(), support) if mask is None else mask, far, out=self._masked[laser])
        return support.to_panel(masked.mul_(support.full_amplitude / (strength or 1)), self._fields[laser])


def _rms(far: Tensor) -> float:
    values = torch.view_as_real(far).flatten(1) if far.is_complex() else far
    return float(torch.linalg.vector_norm(values, dim=1).double().norm()) / math.sqrt(far.numel())

"""Optimised random phase: multiply the picture by a mask, transform once, and keep the phase."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from holoserve.models.exposure import Reading, body_level, sample
from holoserve.models.mask_optimisation import smooth_mask
from holoserve.models.refinement import refine_far_field_
from holoserve.models.spare_light import carrier_rows, picture_share
from holoserve.optics.beam import phasors
from holoserve.optics.far_field import Support
from holoserve.optics.layers import Layers
from holoserve.optics.levels import Field, Floats, Levels, Quantiser, store_light
from holoserve.optics.pictures import fit

REFINED_SHARE = 0.9  # of the amplitude; refinement needs the rest, outside the picture, to cancel the speckle
REFINED_SMOOTH_SHARE = 0.92  # there is less to cancel
SURE_SHARE = 0.87  # what any picture can get: speckle keeps sqrt(pi) / 2
STEADY_SHARE = 0.86  # a "smooth" stream leaves a speck a little light, which it would otherwise take from the rest


class OrapEncoder:
    """`masks` has, for each refresh of the cycle, radians for each laser; with none, the start is smooth."""

    def __init__(
        self, supports: Sequence[Support], masks: Sequence[Sequence[Tensor]], in_angle: bool, refine: int
    ) -> None:
        rows, columns = panel = supports[0].panel
        self.supports, self._refine = supports, refine
        self.field_shape = min(support.shape for support in supports)
        self.cycle = max(1, len(masks))
        self._masks = [[phasors(radians) for radians in lasers] for lasers in masks]
        self._aspect = columns / rows if in_angle else None
        self._envelopes = [support.envelope() if in_angle else None for support in supports]
        self._masked = [torch.empty(support.shape, dtype=torch.complex64) for support in supports]
        self._fields = torch.from_numpy(np.empty((len(supports), *panel), np.complex64))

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

    def meter(self, target: list[Tensor]) -> Reading:
        amplitudes = [np.abs(sample(far.numpy()[None])) for far in target]
        body = max(_rms(torch.from_numpy(np.minimum(values, body_level(values)))) for values in amplitudes)
        return Reading(max(map(_rms, target)) / STEADY_SHARE, body / SURE_SHARE)

    def encode(
        self, target: list[Tensor], full_scale: float | None, quantisers: Sequence[Quantiser], cycle: Levels
    ) -> float:
        used = full_scale or 0.0
        if full_scale:
            target = [_saturated(far, full_scale) for far in target]
        strengths = [_rms(far) for far in target]
        for refresh, levels in enumerate(cycle):
            for laser, far in enumerate(target):
                self._fill_unit_field(refresh, laser, far, strengths[laser])
            samples = sample(self._fields.numpy())
            if refresh == 0:  # if one colour asks for more light than there is, all are dimmed alike
                lit = [(strength, values) for strength, values in zip(strengths, samples, strict=True) if strength]
                used = max([used, *(rms / self._largest_share(values) for rms, values in lit)]) or 1.0
            for laser, (field, support) in enumerate(zip(self._fields, self.supports, strict=True)):
                carrier = carrier_rows(samples[laser], strengths[laser] / used, support.panel[1])
                if self._refine and strengths[laser]:
                    field[0::2] += torch.from_numpy(carrier[0])
                    field[1::2] += torch.from_numpy(carrier[1])
                    amplitude = target[laser].abs() * (support.full_amplitude / used)
                    refine_far_field_(field.sgn_(), amplitude, support, self._refine)
                    carrier[:] = 0
                store_light(field.numpy(), quantisers[laser], levels[laser], carrier)
        return used

    def _largest_share(self, samples: Field) -> float:
        if not self._refine:
            return picture_share(samples)
        return REFINED_SHARE if self._masks else REFINED_SMOOTH_SHARE

    def _evened(self, targets: list[Tensor]) -> list[Tensor]:
        pairs = zip(targets, self._envelopes, strict=True)
        return [far if envelope is None else far / envelope for far, envelope in pairs]

    def _fill_unit_field(self, refresh: int, laser: int, far: Tensor, strength: float) -> None:
        """The panel's field for the masked target, with a mean power of 1, or 0 for black."""
        support = self.supports[laser]
        mask = self._masks[refresh][laser] if self._masks else smooth_mask(far.abs(), support)
        masked = torch.mul(mask, far, out=self._masked[laser]).mul_(support.full_amplitude / (strength or 1))
        support.to_panel(masked, self._fields[laser])


def _rms(far: Tensor) -> float:
    values = torch.view_as_real(far).flatten(1) if far.is_complex() else far
    return float(torch.linalg.vector_norm(values, dim=1).double().norm()) / math.sqrt(far.numel())


def _saturated(far: Tensor, full_scale: float) -> Tensor:
    """If there is too little light, cut down the brightest parts until there is enough, but not under full scale."""
    if _rms(far) <= SURE_SHARE * full_scale:
        return far
    amplitude = far.abs()
    low, high = full_scale, max(full_scale, float(amplitude.max()))
    while high > 1.02 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if _rms(amplitude.clamp(max=middle)) > SURE_SHARE * full_scale else (middle, high)
    return far / amplitude.div_(low).clamp_(min=1)

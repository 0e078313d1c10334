"""Optimised random phase: multiply the picture by a mask, transform once, and keep the phase."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from holoserve.models.encoder import Laser, Target
from holoserve.models.exposure import body_level, one_if_black, sample
from holoserve.models.kernels.definitions import Kernels
from holoserve.models.mask_optimisation import line_sums, smooth_mask
from holoserve.models.real_panel.far_field import FarFieldDescent
from holoserve.models.refinement import refine_far_field_
from holoserve.models.spare_light import FAINT, Mixer, SpareCarrier, spare_carrier
from holoserve.optics.beam import phasors
from holoserve.optics.depth import Layers
from holoserve.optics.far_field import Support
from holoserve.optics.levels import Output
from holoserve.optics.pictures import fit

REFINED_SHARE = 0.9  # of the amplitude; refinement needs the rest, outside the picture, to cancel the speckle
REFINED_SMOOTH_SHARE = 0.92  # there is less to cancel
SURE_SHARE = 0.87  # what any picture can get: speckle keeps sqrt(pi) / 2
STEADY_SHARE = 0.86  # a "smooth" stream leaves a speck a little light, which it would otherwise take from the rest
SATURATION_STEPS = 4


class OrapEncoder:
    """Its target is each laser's far field, real or complex.

    `masks` has, for each refresh of the cycle, radians for each laser; with none, the start is smooth.
    """

    far_field = True
    white = 1.0

    def __init__(
        self,
        kernels: Kernels,
        lasers: Sequence[Laser],
        supports: Sequence[Support],
        masks: Sequence[Sequence[Tensor]],
        in_angle: bool,
        refine: int,
    ) -> None:
        rows, columns = panel = supports[0].panel
        self.supports, self._kernels, self._refine = supports, kernels, refine
        self.field_shape = min(support.shape for support in supports)
        self.cycle = max(1, len(masks))
        self._masks = [[phasors(radians).to(kernels.device) for radians in lasers] for lasers in masks]
        self._aspect = columns / rows if in_angle else None
        self._envelopes = [
            laser.panel.blazed_amplitude(support).to(kernels.device) if in_angle or laser.panel.has_envelope else None
            for support, laser in zip(supports, lasers, strict=True)
        ]
        self._evenings = [None if one is None else one.reciprocal() for one in self._envelopes]
        self._lasers, self._gains = lasers, torch.tensor([laser.gain for laser in lasers], device=kernels.device)
        self._profiles = [(laser.panel.profile / laser.panel.rms_amplitude).to(kernels.device) for laser in lasers]
        self._beam_sums = [line_sums(profile.expand(panel)) for profile in self._profiles]
        self._polishers = [
            FarFieldDescent(kernels, laser, support, refine) if refine and laser.panel.crosstalk else None
            for laser, support in zip(lasers, supports, strict=True)
        ]
        self._mixer = Mixer(sample(torch.empty(panel, device="meta")).numel(), kernels.device)
        self._usual, self._faint = (_carriers(lasers, supports, faint, kernels.device) for faint in (False, True))
        self._maskers = [kernels.far_field.masker(support) for support in supports]

    def from_picture(self, light: Tensor, layers: Layers) -> Target:
        channels = zip(light.expand(len(self.supports), -1, -1).contiguous(), self.supports, strict=True)
        root_ = self._kernels.preparing.root_
        planes = (root_(fit(plane[None], support.shape, self._aspect))[0] for plane, support in channels)
        return [far if by is None else far.mul_(by) for far, by in zip(planes, self._evenings, strict=True)]

    def from_field(self, field: Tensor, peaks: Tensor) -> Target:
        targets = []
        for plane, support, evening in zip(field, self.supports, self._evenings, strict=True):
            if plane.shape != support.shape:  # a shorter wavelength has more samples in the same angles
                parts = torch.view_as_real(plane).permute(2, 0, 1)[None]
                plane = torch.complex(*functional.interpolate(parts, support.shape, mode="nearest-exact")[0])
            targets.append(plane if evening is None else plane * evening)
        return targets

    def flawless_light(self, target: Target) -> Sequence[Tensor]:
        planes = []
        for far, envelope, laser in zip(target, self._envelopes, self._lasers, strict=True):
            far = far * envelope if envelope is not None and laser.panel.has_envelope else far
            planes.append(far.cpu() * (laser.gain * laser.panel.rms_amplitude))
        return planes

    def aimed_at(self, field: Tensor) -> Sequence[Tensor]:
        return self.flawless_light(self.from_field(field.to(self._kernels.device), field))

    def meter(self, target: Target, before: Tensor) -> Tensor:
        amplitudes, wanted = [sample(far).abs() for far in target], _rms_of_each(target).max() / STEADY_SHARE
        level, lit = body_level(torch.cat(amplitudes), wanted, before)
        bodies = _rms_of_each([values.minimum(level)[None] for values in amplitudes])
        return torch.stack([wanted, bodies.max() / SURE_SHARE, lit])

    def encode(
        self, target: Target, full_scale: Tensor | None, cycle: Tensor, fault: Tensor, least: Tensor | float = 0
    ) -> Tensor:
        if full_scale is not None:
            target = [_saturated(far, full_scale) for far in target]
        strengths = _rms_of_each(target)
        gains = one_if_black(strengths).reciprocal().float()
        for refresh, levels in enumerate(cycle):
            fields = [self._unit_field(refresh, laser, far, gains[laser]) for laser, far in enumerate(target)]
            if refresh == 0:  # the masks differ by less than the samples' noise, so one answer serves the cycle
                retained = self._mixer.retained(torch.stack([sample(field) for field in fields]))
                # If one colour asks for more light than there is, all are dimmed alike.
                used = (strengths / self._largest_shares(retained)).max()
                used = one_if_black(used.clamp(min=least if full_scale is None else full_scale))
                shares = (strengths * self._gains / used).float()
                down, across = map(partial(torch.where, shares[:, None] < FAINT), self._faint, self._usual, strict=True)
                down *= self._mixer.strengths(retained, shares)[:, None]
            for laser, (field, support) in enumerate(zip(fields, self.supports, strict=True)):
                out = Output(levels[laser], self._lasers[laser].quantiser, fault)
                carrier = SpareCarrier(down[laser], across[laser])
                if self._refine:
                    light = carrier.add_to_(field).sgn_()
                    amplitude = target[laser].abs() * (self._lasers[laser].gain * support.full_amplitude / used)
                    refine_far_field_(light, amplitude, support, self._refine, self._profiles[laser])
                    carrier = SpareCarrier(torch.zeros_like(carrier.down), carrier.across)
                self._kernels.far_field.store_light(field, carrier, out)
                if (polish := self._polishers[laser]) and (envelope := self._envelopes[laser]) is not None:
                    polish(amplitude * envelope, out)
        return used

    def _largest_shares(self, retained: Tensor) -> Tensor | float:
        if not self._refine:
            return retained[:, 0].clamp(min=1e-9)
        return REFINED_SHARE if self._masks else REFINED_SMOOTH_SHARE

    def _unit_field(self, refresh: int, laser: int, far: Tensor, gain: Tensor) -> Tensor:
        """The panel's field for the masked target, with a mean power of 1, or 0 for black."""
        mask = (
            self._masks[refresh][laser]
            if self._masks
            else smooth_mask(far.abs(), self.supports[laser], self._beam_sums[laser])
        )
        return self._maskers[laser](far, mask, gain)


def _carriers(lasers: Sequence[Laser], supports: Sequence[Support], faint: bool, device: torch.device) -> SpareCarrier:
    """With a row for each laser."""
    each = (spare_carrier(supports, laser.panel, faint) for laser in lasers)
    return SpareCarrier(*(torch.stack(parts).to(device) for parts in zip(*each, strict=True)))


def _rms(far: Tensor) -> Tensor:
    rows = torch.linalg.vector_norm(torch.view_as_real(far).flatten(1) if far.is_complex() else far, dim=1)
    total: Tensor = torch.linalg.vector_norm(rows, dtype=torch.float64)
    return total / math.sqrt(far.numel())


def _rms_of_each(target: Target) -> Tensor:
    return torch.stack([_rms(far) for far in target])


def _saturated(far: Tensor, full_scale: Tensor) -> Tensor:
    """If there is too little light, cut down the brightest parts until there is enough, but not under full scale."""
    enough = _rms(far) <= SURE_SHARE * full_scale
    if far.is_cpu and enough:  # here asking costs nothing
        return far
    amplitude = far.abs()
    ceiling = one_if_black(full_scale)
    for _ in range(SATURATION_STEPS):  # Newton's, on the square of the ceiling. From below, it never overshoots
        room = ((SURE_SHARE * full_scale).square() - _rms(amplitude.clamp(max=ceiling)).square()).relu()
        ceiling = (ceiling.square() + room * far.numel() / (amplitude > ceiling).sum().clamp(min=1)).sqrt()
    return far / amplitude.div_(ceiling.masked_fill(enough, math.inf)).clamp_(min=1)

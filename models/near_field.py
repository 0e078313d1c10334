"""What the encoders that work through the iris have in common."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from holoserve.models.encoder import Laser, Target
from holoserve.models.exposure import body_level, one_if_black, sample
from holoserve.models.passes.definitions import ChannelEncoder, Passes
from holoserve.optics.beam import Shape
from holoserve.optics.constant_phase import centring_rotation
from holoserve.optics.fourier import fresh_field
from holoserve.optics.layers import Layers, layered_field
from holoserve.optics.levels import Quantiser
from holoserve.optics.pictures import fit
from holoserve.optics.propagation import propagate


class NearFieldEncoder:
    """Its target is the (C, H, W) field, and the peaks of its rows if they are known."""

    supports = None
    cycle = 1

    def __init__(
        self, passes: Passes, panel: Shape, lasers: Sequence[Laser], channels: Sequence[ChannelEncoder], refine: int
    ) -> None:
        self.field_shape = panel
        self._passes, self._lasers, self._channels = passes, lasers, channels
        self._refiners = [passes.refiner(panel, one.beam.iris or 1, refine, one.realise) for one in lasers if refine]
        self._gains = torch.tensor([laser.gain for laser in lasers], device=passes.device)
        self._ideal = Quantiser.ideal(passes.device)
        self._picture_field = passes.workspace((len(lasers), *panel))

    def from_picture(self, light: Tensor, layers: Layers) -> Target:
        amplitudes = fit(light, self.field_shape).sqrt_().expand(len(self._lasers), -1, -1)
        if layers.index is not None:
            layers = replace(layers, index=fit(layers.index[None], self.field_shape, blend=False)[0])
        fields = self._spare_fields()
        for field, amplitude, laser in zip(fields, amplitudes, self._lasers, strict=True):
            trimmed = replace(layers, distances_mm=tuple(one + laser.focus_mm for one in layers.distances_mm))
            field.copy_(layered_field(amplitude, trimmed, laser.beam, self._passes.advance_))
        return [fields]

    def from_field(self, field: Tensor, peaks: Tensor) -> Target:
        moves = [bool(laser.focus_mm or any(laser.beam.offset_px)) for laser in self._lasers]
        if not any(moves):
            return [field, peaks]
        fields = self._spare_fields()
        for moved, plane, laser, move in zip(fields, field, self._lasers, moves, strict=True):
            moved.copy_(propagate(plane, laser.beam, -laser.focus_mm) if move else plane)
        return [fields]

    def meter(self, target: Target) -> Tensor:
        samples = sample(target[0])
        wanted = self._auto_full_scale(target, samples)
        return torch.stack([wanted, wanted.minimum(body_level(samples.abs()))])

    def encode(
        self, target: Target, full_scale: Tensor | None, quantisers: Sequence[Quantiser], cycle: Tensor
    ) -> Tensor:
        samples = sample(target[0])
        full_scale = one_if_black(self._auto_full_scale(target, samples) if full_scale is None else full_scale)
        gains = centring_rotation(samples) * self._gains / full_scale
        for laser, (field, gain, levels) in enumerate(zip(target[0], gains, cycle[0], strict=True)):
            self._channels[laser](field, gain, self._ideal if self._refiners else quantisers[laser], levels)
            if self._refiners:
                self._refiners[laser](field, gain, quantisers[laser], levels)
        return full_scale

    def _spare_fields(self) -> Tensor:
        if self._picture_field is None:
            return fresh_field((len(self._lasers), *self.field_shape), self._passes.device)
        return self._picture_field

    def _auto_full_scale(self, target: Target, samples: Tensor) -> Tensor:
        field, *peaks = target
        return self._passes.auto_full_scale(
            samples, peaks[0] if peaks else self._passes.row_peaks(field), field.numel()
        )

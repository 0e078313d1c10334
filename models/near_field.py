"""What the encoders that work through the iris have in common."""

from collections.abc import Sequence

import torch
from torch import Tensor

from holoserve.models.encoder import Laser, Target
from holoserve.models.exposure import body_level, one_if_black, sample
from holoserve.models.passes.definitions import ChannelEncoder, Passes
from holoserve.optics.beam import Shape
from holoserve.optics.constant_phase import centring_rotation
from holoserve.optics.layers import Layers, layered_field
from holoserve.optics.levels import Quantiser
from holoserve.optics.pictures import fit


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

    def from_picture(self, light: Tensor, layers: Layers) -> Target:
        amplitudes = self._passes.root_(fit(light, self.field_shape)).expand(len(self._lasers), -1, -1)
        index = None if layers.index is None else fit(layers.index[None], self.field_shape, blend=False)[0]
        fields = self._spare_fields()
        for field, amplitude, laser in zip(fields, amplitudes, self._lasers, strict=True):
            distances_mm = [one + laser.focus_mm for one in layers.distances_mm]
            if index is None:
                self._passes.propagate(amplitude, laser.beam, -distances_mm[0], field)
            else:
                layered_field(amplitude, index, distances_mm, laser.beam, self._passes, field)
        return [fields]

    def from_field(self, field: Tensor, peaks: Tensor) -> Target:
        moves = [bool(laser.focus_mm or any(laser.beam.offset_px)) for laser in self._lasers]
        if not any(moves):
            return [field, peaks]
        fields = self._spare_fields()
        for moved, plane, laser, move in zip(fields, field, self._lasers, moves, strict=True):
            if move:
                self._passes.propagate(plane, laser.beam, -laser.focus_mm, moved)
            else:
                moved.copy_(plane)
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
        return self._passes.workspace("fields", (len(self._lasers), *self.field_shape))

    def _auto_full_scale(self, target: Target, samples: Tensor) -> Tensor:
        field, *peaks = target
        return self._passes.auto_full_scale(
            samples, peaks[0] if peaks else self._passes.row_peaks(field), field.numel()
        )

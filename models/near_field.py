"""What the encoders that work through the iris have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from holoserve.models.exposure import BRIGHTEST, Reading, auto_full_scale, body_level, row_peaks, sample
from holoserve.models.refinement import refine_near_field
from holoserve.optics.beam import Beam, Shape
from holoserve.optics.constant_phase import centring_rotation
from holoserve.optics.layers import Layers, layered_field
from holoserve.optics.levels import Field, Floats, Levels, Quantiser, levels_to_light, store_light
from holoserve.optics.pictures import fit

# Encodes one laser's (H, W) field, times a gain, into levels.
ChannelEncoder = Callable[[Field, complex, Quantiser, Levels], None]


@dataclass(frozen=True)
class NearTarget:
    field: Field
    samples: Field
    peaks: Floats | None = None


def _auto_full_scale(target: NearTarget) -> float:
    peaks = row_peaks(target.field) if target.peaks is None else target.peaks
    return auto_full_scale(target.samples, peaks, target.field.size)


class NearFieldEncoder:
    supports = None
    cycle = 1

    def __init__(self, panel: Shape, beams: Sequence[Beam], channels: Sequence[ChannelEncoder], refine: int) -> None:
        self.field_shape = panel
        self._beams, self._channels, self._refine = beams, channels, refine
        self._picture_field = np.empty((len(beams), *panel), np.complex64)

    def from_picture(self, light: Tensor, layers: Layers) -> NearTarget:
        amplitudes = fit(light, self.field_shape).sqrt_().expand(len(self._beams), -1, -1)
        if layers.index is not None:
            layers = replace(layers, index=fit(layers.index[None], self.field_shape, blend=False)[0])
        for field, amplitude, beam in zip(torch.from_numpy(self._picture_field), amplitudes, self._beams, strict=True):
            field.copy_(layered_field(amplitude, layers, beam))
        return NearTarget(self._picture_field, sample(self._picture_field))

    def from_field(self, field: Field, peaks: Floats) -> NearTarget:
        return NearTarget(field, sample(field), peaks)

    def meter(self, target: NearTarget) -> Reading:
        wanted = _auto_full_scale(target)
        return Reading(wanted, min(wanted, body_level(np.abs(target.samples))))

    def encode(
        self, target: NearTarget, full_scale: float | None, quantisers: Sequence[Quantiser], cycle: Levels
    ) -> float:
        full_scale = full_scale or _auto_full_scale(target) or 1.0
        gains, levels = centring_rotation(target.samples) / full_scale, cycle[0]
        for laser, (field, gain, quantiser) in enumerate(zip(target.field, gains, quantisers, strict=True)):
            self._channels[laser](field, gain, Quantiser() if self._refine else quantiser, levels[laser])
            if self._refine:
                wanted = torch.from_numpy(field) * complex(gain)
                wanted /= wanted.abs().div_(BRIGHTEST).clamp_(min=1)
                light = levels_to_light(levels[laser]).neg_()  # back from mid-stroke
                light = refine_near_field(light, wanted, self._beams[laser].iris or 1, self._refine)
                store_light(light.numpy(), quantiser, levels[laser])
        return full_scale

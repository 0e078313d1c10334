"""What the encoders that work through the iris have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from holoserve.models.encoder import Laser, Target
from holoserve.models.exposure import EVEN_SHARE, body_level, centring_rotation, one_if_black, sample
from holoserve.models.kernels.definitions import ChannelEncoder, Kernels
from holoserve.optics.depth import Layers
from holoserve.optics.layers import layered_field
from holoserve.optics.levels import Output, Quantiser
from holoserve.optics.pictures import fit


class Channel(Protocol):
    """One laser's part of the encoder."""

    @property
    def laser(self) -> Laser: ...

    @property
    def white(self) -> float:
        """The largest amplitude that it makes evenly, as a share of the beam's peak."""

    @property
    def left_in(self) -> Tensor:
        """The aberration that it doesn't correct, as unit phasors on the host."""

    def straightened(self, field: Tensor, distance_mm: float) -> Tensor | None:
        """What to ask for in place of `field`, if the light would otherwise be out of place at that distance."""

    def in_focus(self, amplitude: Tensor, distance_mm: float) -> list[Tensor]:
        """What `encode` can use of a flat picture, beyond its field."""

    def encode(self, field: Tensor, gain: Tensor, focus: Iterator[Tensor], levels: Tensor, fault: Tensor) -> None:
        """It takes from `focus` what `in_focus` gave, if the frame is a flat picture."""


@dataclass(frozen=True)
class IdealChannel:
    laser: Laser
    start: ChannelEncoder
    refiner: ChannelEncoder | None
    white = 1.0
    left_in = torch.ones(())

    def straightened(self, field: Tensor, distance_mm: float) -> None:
        return None

    def in_focus(self, amplitude: Tensor, distance_mm: float) -> list[Tensor]:
        return []

    def encode(self, field: Tensor, gain: Tensor, focus: Iterator[Tensor], levels: Tensor, fault: Tensor) -> None:
        table, wavefront = quantiser = self.laser.quantiser
        if self.refiner:
            self.start(field, gain, Output(levels, Quantiser(table[:0], wavefront[:0, :0]), fault))
        (self.refiner or self.start)(field, gain, Output(levels, quantiser, fault))


class NearFieldEncoder:
    """Its target is the (C, H, W) field, the peaks of its rows or an empty tensor, and what its channels add.

    `viewed_mm` is the distance at which a field is taken to be looked at.
    """

    cycle = 1
    far_field = False
    supports = None

    def __init__(self, kernels: Kernels, channels: Sequence[Channel], viewed_mm: float) -> None:
        self.field_shape = channels[0].laser.panel.shape
        self.white = min(channel.white for channel in channels)  # one for all, which keeps the colours' balance
        self._kernels, self._channels, self._viewed_mm = kernels, channels, viewed_mm
        self._gains = torch.tensor([channel.laser.gain * self.white for channel in channels], device=kernels.device)
        self._no_peaks = torch.empty(0, device=kernels.device)

    def from_picture(self, light: Tensor, layers: Layers) -> Target:
        preparing = self._kernels.preparing
        amplitudes = preparing.root_(fit(light, self.field_shape)).expand(len(self._channels), -1, -1)
        index = None if layers.index is None else fit(layers.index[None], self.field_shape, blend=False)[0]
        fields, focus = preparing.new_field(amplitudes.shape), list[Tensor]()
        for field, amplitude, channel in zip(fields, amplitudes, self._channels, strict=True):
            distances_mm = [one + channel.laser.focus_mm for one in layers.distances_mm]
            if index is None:
                preparing.propagate(amplitude, channel.laser.beam, -distances_mm[0], field)
                focus += channel.in_focus(amplitude, distances_mm[0])
            else:
                layered_field(amplitude, index, distances_mm, channel.laser.beam, preparing, field)
            if (straightened := channel.straightened(field, sum(distances_mm) / len(distances_mm))) is not None:
                field.copy_(straightened)
        return [fields, self._no_peaks, *focus]

    def from_field(self, field: Tensor, peaks: Tensor) -> Target:
        changed = [self._trimmed(plane, channel) for plane, channel in zip(field, self._channels, strict=True)]
        if all(plane is None for plane in changed):
            return [field, peaks]
        planes = [plane if other is None else other for plane, other in zip(field, changed, strict=True)]
        return [torch.stack(planes, out=self._kernels.preparing.new_field(field.shape)), self._no_peaks]

    def flawless_light(self, target: Target) -> Sequence[Tensor]:
        planes = zip(target[0].cpu(), self._channels, self._gains.cpu(), strict=True)
        return [plane * (channel.left_in * gain) for plane, channel, gain in planes]

    def aimed_at(self, field: Tensor) -> Sequence[Tensor]:
        return self.flawless_light(self.from_field(field.to(self._kernels.device), self._no_peaks))

    def meter(self, target: Target, before: Tensor) -> Tensor:
        samples = sample(target[0])
        wanted = self._auto_full_scale(target, samples)
        level, lit = body_level(samples.abs(), wanted, before)
        return torch.stack([wanted, EVEN_SHARE * level, lit])

    def encode(
        self, target: Target, full_scale: Tensor | None, cycle: Tensor, fault: Tensor, least: Tensor | float = 0
    ) -> Tensor:
        fields, _, *focus = target
        samples = sample(fields)
        if full_scale is None:
            full_scale = self._auto_full_scale(target, samples).clamp(min=least)
        full_scale = one_if_black(full_scale)
        gains = centring_rotation(samples) * self._gains / full_scale
        rest = iter(focus)
        for channel, field, gain, levels in zip(self._channels, fields, gains, cycle[0], strict=True):
            channel.encode(field, gain, rest, levels, fault)
        return full_scale

    def _trimmed(self, plane: Tensor, channel: Channel) -> Tensor | None:
        laser, moved = channel.laser, None
        if laser.focus_mm or any(laser.offset_px):
            moved = self._kernels.preparing.new_field(plane.shape)
            self._kernels.preparing.propagate(plane, laser.beam, -laser.focus_mm, moved)
        straightened = channel.straightened(plane if moved is None else moved, self._viewed_mm + laser.focus_mm)
        return moved if straightened is None else straightened

    def _auto_full_scale(self, target: Target, samples: Tensor) -> Tensor:
        field, peaks = target[:2]
        peaks = peaks if len(peaks) else self._kernels.checking.row_peaks(field)
        return self._kernels.near_field.auto_full_scale(samples, peaks, field.numel())

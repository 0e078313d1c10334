"""The light that a set of grey levels makes."""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from holoserve.optics.beam import Beam
from holoserve.optics.far_field import Support
from holoserve.optics.fourier import transform_
from holoserve.optics.levels import Levels
from holoserve.optics.pictures import linear_to_picture
from holoserve.optics.propagation import propagate
from holoserve.protocol.messages import DEFAULT_DISTANCE_MM


@dataclass(frozen=True)
class Light:
    """Simulated light.

    Attributes:
        intensity: A (C, h, w) tensor of linear intensity, with white at 1.
        efficiency: The light that passes the iris, or that lands in ORAP's picture. It is a share of an even beam at
            the laser's peak intensity.
    """

    intensity: Tensor
    efficiency: float

    def picture(self) -> NDArray[np.uint8]:
        """The intensity as an 8-bit sRGB picture, with its colours last."""
        return linear_to_picture(self.intensity)


class Panel(Protocol):
    """As one laser meets it: a PanelModel, or a simulated bench's."""

    @property
    def beam(self) -> Beam:
        """With the real iris."""

    @property
    def response(self) -> Sized: ...

    @property
    def has_envelope(self) -> bool: ...

    def light_of(self, levels: Levels) -> Tensor:
        """For (..., H, W) levels, seen along the steered beam."""


@dataclass(frozen=True)
class Simulator:
    """Gives the light of grey levels, on a panel with the faults that the rig states. Use a pipeline's `simulator`."""

    beams: Sequence[Beam]  # as the rig states them
    panels: Sequence[Panel]
    supports: Sequence[Support] | None
    flipped_axes: tuple[int, ...] = ()  # between the levels and the panels
    white: float = 1.0  # a picture's, as an amplitude where the beam's peak is 1

    def eight_bits(self, levels: Levels) -> NDArray[np.uint8]:
        return (levels // (len(self.panels[0].response) // 256)).astype(np.uint8)

    def leaving(self, levels: Levels) -> list[Tensor]:
        """Each laser's (N, H, W) fields at the panel, for (C, H, W) levels or a cycle of N of them."""
        lasers = np.flip(levels, self.flipped_axes).reshape(-1, *levels.shape[-3:]).swapaxes(0, 1)
        return [panel.light_of(planes) for panel, planes in zip(self.panels, lasers, strict=True)]

    def __call__(self, levels: Levels, focus_mm: float = DEFAULT_DISTANCE_MM) -> Light:
        """The `Light` behind the iris. For ORAP it is the far field, on a square of angles.

        Args:
            levels: (C, H, W) levels, or a cycle of (N, C, H, W), which is averaged as by an eye.
            focus_mm: The distance from the panel's image. ORAP ignores it.
        """
        lights = self.leaving(levels)
        if self.supports is not None:
            return self._far_field(lights, self.supports)
        fields = [propagate(light, panel.beam, focus_mm) for light, panel in zip(lights, self.panels, strict=True)]
        intensity = torch.stack([_intensity(field) for field in fields])
        return Light(intensity / self.white**2, float(intensity.mean()))

    def _far_field(self, lights: list[Tensor], supports: Sequence[Support]) -> Light:
        panel = rows, columns = supports[0].panel
        side, shortest_nm = min(panel), min(beam.wavelength_nm for beam in self.beams)
        planes, insides = [], []
        for light, own, support in zip(lights, self.panels, supports, strict=True):
            beam, far = own.beam, _intensity(torch.fft.fftshift(transform_(light), (-2, -1))) / (rows * columns)
            if not own.has_envelope:
                far *= Support.whole(panel).envelope(beam.steering).square()
            insides.append(far[support.within(Support.whole(panel))])
            # The square spans the shortest wavelength's Nyquist angle, which is less than this one's.
            top, left = (round(length * (1 - shortest_nm / beam.wavelength_nm) / 2) for length in panel)
            seen = far[None, None, top : rows - top, left : columns - left]
            seen = functional.interpolate(seen, (side, side), mode="bilinear", antialias=True)[0, 0]
            # A longer wavelength spreads each sample over more angle.
            planes.append(seen * (shortest_nm / beam.wavelength_nm) ** 2)
        white, efficiency = orap_exposure(insides, supports)
        return Light(torch.stack(planes) / white, efficiency)


def orap_exposure(insides: Sequence[Tensor], supports: Sequence[Support]) -> tuple[float, float]:
    """The intensity to show as white, and the efficiency, from each laser's far field within its support."""
    pairs = zip(insides, supports, strict=True)
    # Exposed like a camera, but not so far that black turns grey.
    white = max(0.25, *(float(np.quantile(far.numpy(), 0.99)) / own.full_amplitude**2 for far, own in pairs))
    efficiency = np.mean([float(far.sum()) for far in insides]) / math.prod(supports[0].panel)
    return white * min(own.full_amplitude**2 for own in supports), float(efficiency)


def _intensity(fields: Tensor) -> Tensor:
    """Of (N, H, W) fields, averaged."""
    return (fields.real.square() + fields.imag.square()).mean(0)

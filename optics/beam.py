"""One laser's view of the panel and the iris."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

Shape = tuple[int, int]  # rows, columns
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Beam:
    wavelength_nm: float
    pitch_um: float
    iris: float | None = None  # radius as a share of Nyquist at this wavelength; None passes everything
    steering: tuple[float, float] = (0, 0)  # cycles a pixel, down and to the right. The iris is centred on it
    iris_centre: tuple[float, float] = (0, 0)  # cycles a pixel by which a real iris misses that, likewise
    offset_px: tuple[float, float] = (0, 0)  # down and to the right, by which propagating moves the light

    @property
    def wavelength_px(self) -> float:
        return self.wavelength_nm * 1e-3 / self.pitch_um

    def to_cycles(self, angle_deg: float) -> float:
        return math.sin(math.radians(angle_deg)) / self.wavelength_px

    def to_degrees(self, cycles: float) -> float:
        return math.degrees(math.asin(max(-1, min(1, cycles * self.wavelength_px))))

    def flipped(self, axes: tuple[int, ...]) -> Beam:
        """As it lies with these axes, of -2 and -1, reversed."""
        down, across = (-1 if axis in axes else 1 for axis in (-2, -1))
        steering, centre = ((down * y, across * x) for y, x in (self.steering, self.iris_centre))
        return replace(self, steering=steering, iris_centre=centre)

    def to_pixels(self, distance_mm: float) -> float:
        return distance_mm * 1e3 / self.pitch_um


def phasors(radians: Tensor) -> Tensor:
    """exp(i radians)."""
    return torch.complex(radians.cos(), radians.sin())


def frequencies(shape: Shape, device: torch.device = CPU) -> tuple[Tensor, Tensor]:
    """Cycles a pixel in FFT order and double precision: a column for y and a row for x."""
    fy, fx = (torch.fft.fftfreq(length, dtype=torch.float64, device=device) for length in shape)
    return fy[:, None], fx[None, :]

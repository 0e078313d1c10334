"""One laser's view of the panel and the iris."""

from dataclasses import dataclass

import torch
from torch import Tensor

Shape = tuple[int, int]  # rows, columns
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Beam:
    wavelength_nm: float
    pitch_um: float
    iris: float | None = None  # radius as a share of Nyquist at this wavelength; None passes everything

    @property
    def wavelength_px(self) -> float:
        return self.wavelength_nm * 1e-3 / self.pitch_um

    def to_pixels(self, distance_mm: float) -> float:
        return distance_mm * 1e3 / self.pitch_um


def phasors(radians: Tensor) -> Tensor:
    """exp(i radians)."""
    return torch.complex(radians.cos(), radians.sin())


def frequencies(shape: Shape, device: torch.device = CPU) -> tuple[Tensor, Tensor]:
    """Cycles a pixel in FFT order and double precision: a column for y and a row for x."""
    fy, fx = (torch.fft.fftfreq(length, dtype=torch.float64, device=device) for length in shape)
    return fy[:, None], fx[None, :]

"""The simulated bench's panel. Its faults take other forms than PanelModel's, so that no fit of them is exact."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from scipy.fft import next_fast_len
from scipy.optimize import brentq
from torch import Tensor
from torch.nn import functional

from holoserve.optics.beam import Beam, phasors
from holoserve.optics.levels import Floats, Levels

SUBSAMPLES = 5  # across a pixel
REACH = 2  # pixels to each side whose phase is felt
GUARD_PX = 8  # of darkness, so that one edge doesn't ring into the other
SAMPLES_A_BAND = 100_000  # stays in the CPU's cache


@dataclass(frozen=True)
class Fringing:
    """On one axis, the phase crosses from pixel to pixel along a power of the logistic curve."""

    rms_px: float  # at mid-stroke
    power: float = 1  # 1 is symmetric, and more gives one side a longer tail
    side: int = 1  # of that tail
    widening: float = 0  # the share by which it is wider at the top of the stroke, and narrower at the bottom

    @property
    def _scale_px(self) -> float:
        return self.rms_px / math.sqrt(special.polygamma(1, [1, self.power]).sum())

    @property
    def gaussian_px(self) -> float:
        """The width of the Gaussian that leaves the same RMS swing of one-pixel stripes."""
        odd = np.arange(1, 400, 2)
        turns = 1j * math.pi * odd * self._scale_px
        logs = special.loggamma(self.power + turns) + special.loggamma(1 - turns) - special.loggamma(self.power)
        kept = np.exp(2 * logs.real)
        return float(brentq(lambda rms_px: (np.exp(-((math.pi * odd * rms_px) ** 2)) - kept) @ odd**-2.0, 0, 2))

    def _shares(self, subsamples: int, stretch: float) -> NDArray[np.float64]:
        """(subsamples, pixels in reach): how much of each pixel's phase each subsample takes."""
        borders = np.r_[-np.inf, np.arange(-REACH, REACH) + 0.5, np.inf]
        past = (np.arange(subsamples)[:, None] + 0.5) / subsamples - 0.5 - borders
        mean = special.digamma(self.power) - special.digamma(1)
        crossed = special.expit(self.side * past / (self._scale_px * stretch) + mean) ** self.power
        return np.asarray(-self.side * np.diff(crossed))

    @lru_cache(maxsize=32)  # noqa: B019  it keeps only a few numbers alive
    def weights(self, subsamples: int, stroke: float) -> Tensor:
        """Of each pixel's phase and of its square. A step in the square is the step times twice the level there."""
        wider = (self._shares(subsamples, 1 + self.widening) - self._shares(subsamples, 1 - self.widening)) / 2
        both = np.stack([self._shares(subsamples, 1) - wider, wider / stroke], -1)
        return torch.from_numpy(both).float().flatten(1)


def enough_subsamples(phase: Floats) -> int:
    """Three take half the time, and do for coarse patterns. With many steep steps, their harmonics would alias."""
    return SUBSAMPLES if any(np.mean(np.abs(np.diff(phase, axis=axis)) > 1) > 0.2 for axis in (0, 1)) else 3


def _blurred_down(phase: Tensor, weights: Tensor) -> Tensor:
    """A row for each subsample, from pixels with REACH rows to spare above and below."""
    powers = torch.stack([phase, phase.square()], 1).flatten(0, 1)
    windows = powers.unfold(0, weights.shape[1], 2).mT
    return torch.bmm(weights.expand(len(windows), -1, -1), windows).flatten(0, 1)


def _ramp(length: int, cycles: float, subsamples: int = 1) -> Tensor:
    """The phase at each subsample of a wave of these cycles a pixel, from the panel's centre."""
    places = (torch.arange(length * subsamples, dtype=torch.float64) + 0.5) / subsamples - length / 2
    return (places * cycles).frac().float() * math.tau


@lru_cache(maxsize=32)
def _centring(grid: int, subsamples: int) -> Tensor:
    return phasors(torch.fft.fftfreq(grid) * (math.pi * (1 - 1 / subsamples))) / subsamples


def _to_pixels(light: Tensor, subsamples: int) -> Tensor:
    """The frequencies of each row that pixels can hold, at the pixels' centres."""
    length = light.shape[1] // subsamples
    grid = next_fast_len(length + GUARD_PX, real=True)
    spectrum = torch.fft.fft(light, grid * subsamples)
    kept = torch.cat([spectrum[:, : (grid + 1) // 2], spectrum[:, -(grid // 2) :]], 1)
    pixels: Tensor = torch.fft.ifft(kept.mul_(_centring(grid, subsamples)))[:, :length]
    return pixels


@dataclass(frozen=True, eq=False)
class FaultyPanel:
    """As one laser meets it. Each map is (H, W)."""

    response: NDArray[np.float64]  # where the cell has its mean thickness
    thickness: Floats  # as a share of that mean
    fringing: tuple[Fringing, Fringing]  # down and across
    aberration: Floats
    profile: Floats  # the beam's amplitude, with a peak of 1
    unmodulated: complex  # the amplitude that the cover glass reflects
    glass_tilt: tuple[float, float]  # of that light, in cycles a pixel
    beam: Beam  # with the iris as it really is

    has_envelope: ClassVar[bool] = True

    @property
    def crosstalk_px(self) -> tuple[float, float]:
        """In x and in y."""
        return self.fringing[1].gaussian_px, self.fringing[0].gaussian_px

    def phase(self, levels: Levels) -> Floats:
        return self.response.astype(np.float32).take(levels) * self.thickness

    def _modulation(self, phase: Tensor, subsamples: int) -> Tensor:
        (rows, columns), steering = phase.shape, self.beam.steering
        down, across = (one.weights(subsamples, float(self.response.max())) for one in self.fringing)
        ramp_down, ramp_across = _ramp(rows, steering[0], subsamples), _ramp(columns, steering[1], subsamples)
        padded = functional.pad(phase[None], (REACH,) * 4, mode="replicate")[0]
        wide = _blurred_down(padded.T, across).T.contiguous()
        height, bands = max(4, SAMPLES_A_BAND // (columns * subsamples**2)), []
        for top, ramp in zip(range(0, rows, height), ramp_down.split(height * subsamples), strict=True):
            fine = _blurred_down(wide[top : top + height + 2 * REACH], down)
            if any(steering):
                fine.sub_(ramp[:, None]).sub_(ramp_across)
            bands.append(_to_pixels(phasors(fine), subsamples))
        strips = torch.cat(bands).T.split(max(16, SAMPLES_A_BAND // (rows * subsamples)))
        return torch.cat([_to_pixels(strip, subsamples).T for strip in strips], 1)

    def reflected(self, phase: Floats, subsamples: int = SUBSAMPLES) -> Tensor:
        """For an (H, W) phase, seen along the steered beam."""
        light = self._modulation(torch.from_numpy(phase), subsamples)
        light.mul_(phasors(torch.from_numpy(self.aberration))).mul_(math.sqrt(1 - abs(self.unmodulated) ** 2))
        axes = zip(phase.shape, self.glass_tilt, self.beam.steering, strict=True)
        down, across = (phasors(_ramp(length, tilt - steering)) for length, tilt, steering in axes)
        return light.addr_(down, across * self.unmodulated).mul_(torch.from_numpy(self.profile))

    def light_of(self, levels: Levels) -> Tensor:
        """For (..., H, W) levels, seen along the steered beam, before the iris."""
        planes = levels.reshape(-1, *levels.shape[-2:])
        return torch.stack([self.reflected(self.phase(plane)) for plane in planes]).view(levels.shape)

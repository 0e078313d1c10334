"""A simulated bench to rehearse on. It shares no model of a fault with the code that measures or corrects it."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from holoserve.calibration.bench_camera import BenchCamera
from holoserve.optics.beam import Beam, Shape, phasors
from holoserve.optics.levels import Floats, Levels
from holoserve.optics.patterns import grating
from holoserve.optics.propagation import propagate
from holoserve.protocol.messages import DEFAULT_DISTANCE_MM, Plane

REMEMBERED_SWAPS = 32

Moment = list[tuple[float, Levels]]  # the frames that the liquid crystal is part of the way through, and their shares


@dataclass(frozen=True, eq=False)
class FaultyPanel:
    """As one laser meets it."""

    response: NDArray[np.float64]
    aberration: Floats
    crosstalk_px: float
    unmodulated: complex  # the amplitude that the cover glass reflects
    steering: tuple[float, float] = (0, 0)

    def phase(self, levels: Levels) -> Floats:
        return self.response.astype(np.float32).take(levels)

    def reflected(self, phase: Floats) -> Tensor:
        blurred = ndimage.gaussian_filter(phase, self.crosstalk_px, mode="nearest", axes=(-2, -1))
        light = phasors(torch.from_numpy(blurred + self.aberration)).mul_(math.sqrt(1 - abs(self.unmodulated) ** 2))
        light.add_(self.unmodulated)
        return light.mul_(phasors(-grating(self.aberration.shape, self.steering))) if any(self.steering) else light

    def light(self, levels: Levels) -> Tensor:
        return self.reflected(self.phase(levels))


def _aberration(shape: Shape, random: np.random.Generator) -> Floats:
    """A bowed backplane with a slight ripple, in radians, with no mean tilt."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij", sparse=True)
    degrees = np.add.outer(np.arange(5), np.arange(5))
    weights = random.normal(size=(5, 5)) * (degrees >= 2) * (degrees <= 4) / np.maximum(degrees - 1, 1)
    vander = np.polynomial.legendre.legvander
    bow = vander(y[:, 0], 4) @ weights @ vander(x[0], 4).T
    ripple = np.cos(random.normal(0, 3) * y + random.normal(0, 3) * x + random.uniform(0, math.tau))
    phase = bow * (random.uniform(1.7, 2.3) / bow.std()) + 0.1 * ripple
    for axis in (y, x):
        phase -= axis * (phase * axis).mean() / (axis**2).mean()
    return np.asarray(phase - phase.mean(), np.float32)


class Bench:
    """The seed sets every fault. A shorter wavelength gets more phase from the same panel."""

    def __init__(self, shape: Shape, wavelengths_nm: Sequence[float], level_count: int, seed: int) -> None:
        random, drive = np.random.default_rng(seed), np.linspace(0, 1, level_count)
        bent = drive ** random.uniform(1, 1.4)
        curve = bent - random.uniform(0.2, 0.7) * np.sin(math.tau * bent) / math.tau
        stroke, aberration = random.uniform(2.3, 2.8) * math.pi, _aberration(shape, random)
        unmodulated = complex(random.uniform(0.08, 0.14) * np.exp(1j * random.uniform(0, math.tau)))
        scales = [max(wavelengths_nm) / own for own in wavelengths_nm]
        self.panels = [FaultyPanel(stroke * scale * curve, aberration * scale, 0.4, unmodulated) for scale in scales]
        self.latency_s, self.relaxation_s = random.uniform(0.008, 0.02), random.uniform(0.003, 0.006)
        self.camera = BenchCamera(shape, max(wavelengths_nm), random)
        self._swaps: deque[tuple[float, Levels]] = deque(maxlen=REMEMBERED_SWAPS)

    def show(self, levels: Levels) -> None:
        """(1 or C, H, W) levels, which it keeps."""
        self._swaps.append((time.perf_counter(), levels))

    def moment(self, at_s: float) -> Moment:
        moment, left, swaps = [], 1.0, list(self._swaps)
        for place, (swapped_s, levels) in reversed(list(enumerate(swaps))):
            before = math.exp(-max(0, at_s - swapped_s - self.latency_s) / self.relaxation_s) if place else 0
            moment += [(left - before, levels)] if left - before > 1e-5 else []
            left = before
        return moment

    def seen_along(self, beams: Sequence[Beam]) -> list[FaultyPanel]:
        return [replace(panel, steering=beam.steering) for panel, beam in zip(self.panels, beams, strict=True)]

    def capture(self, moment: Moment, laser: int, beam: Beam, exposure: float, plane: Plane) -> NDArray[np.uint8]:
        """In the lens's focal plane with no iris, or behind the iris where a picture is in focus by default."""
        panel = self.panels[laser]
        phase = np.sum([np.float32(share) * panel.phase(levels[laser % len(levels)]) for share, levels in moment], 0)
        if plane == "fourier":
            return self.camera.expose(self.camera.far_field(panel.reflected(phase), beam.wavelength_nm) * exposure)
        light = replace(panel, steering=beam.steering).reflected(phase)
        return self.camera.expose(propagate(light, beam, DEFAULT_DISTANCE_MM).abs().square() * exposure)

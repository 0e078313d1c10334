"""A simulated bench to rehearse on. It shares no model of a fault with the code that measures or corrects it."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from holoserve.calibration.bench_camera import FocalCamera, ImageCamera, digitise
from holoserve.calibration.bench_panel import FaultyPanel, Fringing, enough_subsamples
from holoserve.optics.beam import Beam, Shape
from holoserve.optics.levels import Floats, Levels
from holoserve.protocol.messages import Plane

REMEMBERED_SWAPS = 32
FLICKER = 0.01  # RMS, of the laser's power from one capture to the next
DUST_SPECKS = 4
LATENCY_S, RELAXATION_S = (0.008, 0.02), (0.003, 0.006)  # of the display and of the liquid crystal: least and most

Moment = list[tuple[float, Levels]]  # the frames that the liquid crystal is part of the way through, and their shares


def _axes(shape: Shape) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A column and a row, from -1 to 1."""
    return np.linspace(-1, 1, shape[0])[:, None], np.linspace(-1, 1, shape[1])[None]


def _direction(random: np.random.Generator) -> NDArray[np.float64]:
    angle = random.uniform(0, math.tau)
    return np.array([math.sin(angle), math.cos(angle)])


def _aberration(shape: Shape, random: np.random.Generator) -> Floats:
    """A bowed backplane with a slight ripple, in radians, with no mean tilt."""
    y, x = _axes(shape)
    degrees = np.add.outer(np.arange(5), np.arange(5))
    weights = random.normal(size=(5, 5)) * (degrees >= 2) * (degrees <= 4) / np.maximum(degrees - 1, 1)
    vander = np.polynomial.legendre.legvander
    bow = vander(y[:, 0], 4) @ weights @ vander(x[0], 4).T
    ripple = np.cos(random.normal(0, 3) * y + random.normal(0, 3) * x + random.uniform(0, math.tau))
    phase = bow * (random.uniform(1.7, 2.3) / bow.std()) + 0.1 * ripple
    for axis in (y, x):
        phase -= axis * (phase * axis).mean() / (axis**2).mean()
    return np.asarray(phase - phase.mean(), np.float32)


def _profile(shape: Shape, random: np.random.Generator) -> Floats:
    """A round Gaussian beam, off centre, with the rings that dust diffracts."""
    y, x = (axis * length / math.hypot(*shape) for axis, length in zip(_axes(shape), shape, strict=True))
    down, across = _direction(random) * random.uniform(0.05, 0.12)
    amplitude = random.uniform(0.73, 0.77) ** ((y - down) ** 2 + (x - across) ** 2)
    for _ in range(DUST_SPECKS):
        squared = (y - random.choice(y[:, 0])) ** 2 + (x - random.choice(x[0])) ** 2
        zones = squared / random.uniform(0.04, 0.08) ** 2
        amplitude *= 1 - random.uniform(0.01, 0.02) * np.cos(math.pi * zones) * np.exp(-zones / 4)
    return np.asarray(amplitude / amplitude.max(), np.float32)


def _thickness(shape: Shape, random: np.random.Generator) -> Floats:
    """A wedge and a bulge."""
    (y, x), (down, across) = _axes(shape), _direction(random)
    change = down * y + across * x + random.uniform(-1, 1) * (y**2 + x**2)
    change -= change.mean()
    return np.asarray(1 + change * (random.uniform(0.008, 0.012) / np.abs(change).max()), np.float32)


def _fringing(random: np.random.Generator) -> tuple[Fringing, Fringing]:
    down, across = (
        Fringing(float(rms_px), random.uniform(1.5, 3), int(random.choice((-1, 1))), random.uniform(0.02, 0.04))
        for rms_px in random.permutation([random.uniform(0.24, 0.275), random.uniform(0.295, 0.33)])
    )
    return down, across


class Bench:
    """The seed sets every fault. A shorter wavelength gets more phase from the same panel."""

    def __init__(self, shape: Shape, wavelengths_nm: Sequence[float], level_count: int, seed: int) -> None:
        random, drive = np.random.default_rng(seed), np.linspace(0, 1, level_count)
        bent = drive ** random.uniform(1, 1.4)
        curve = bent - random.uniform(0.2, 0.7) * np.sin(math.tau * bent) / math.tau
        stroke, aberration = random.uniform(2.3, 2.8) * math.pi, _aberration(shape, random)
        unmodulated = complex(random.uniform(0.08, 0.14) * np.exp(1j * random.uniform(0, math.tau)))
        self.latency_s, self.relaxation_s = random.uniform(*LATENCY_S), random.uniform(*RELAXATION_S)
        self.camera = FocalCamera(shape, max(wavelengths_nm), random)
        self.image_camera = ImageCamera(shape, seed, random)
        thickness, fringing, profile = _thickness(shape, random), _fringing(random), _profile(shape, random)
        glass_tilt = _direction(random) * random.uniform(1, 2) / shape
        iris_centre = _direction(random) * random.uniform(0.003, 0.008) * min(wavelengths_nm) / max(wavelengths_nm)
        self._iris_size, self._random = random.uniform(0.95, 1.02), random
        self.panels: list[FaultyPanel] = []
        for own_nm in wavelengths_nm:
            scale = max(wavelengths_nm) / own_nm
            beam = Beam(own_nm, math.nan, iris_centre=tuple((iris_centre * scale).tolist()))  # the rig has the pitch
            response, tilt = stroke * scale * curve, tuple((glass_tilt * scale).tolist())
            self.panels.append(
                FaultyPanel(response, thickness, fringing, aberration * scale, profile, unmodulated, tilt, beam)
            )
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

    def _along(self, panel: FaultyPanel, beam: Beam) -> FaultyPanel:
        iris = beam.iris and beam.iris * self._iris_size
        return replace(panel, beam=replace(panel.beam, pitch_um=beam.pitch_um, iris=iris, steering=beam.steering))

    def seen_along(self, beams: Sequence[Beam]) -> list[FaultyPanel]:
        """Each with an iris that was meant to be its beam's."""
        return [self._along(panel, beam) for panel, beam in zip(self.panels, beams, strict=True)]

    def capture(self, moment: Moment, laser: int, beam: Beam, exposure: float, plane: Plane) -> NDArray[np.uint8]:
        """In the lens's focal plane with no iris, or behind the iris near where a picture is in focus by default."""
        panel = self.panels[laser]
        phase = np.sum([np.float32(share) * panel.phase(levels[laser % len(levels)]) for share, levels in moment], 0)
        if plane == "fourier":
            intensity = self.camera.intensity(panel.reflected(phase, enough_subsamples(phase)), beam.wavelength_nm)
        else:
            panel = self._along(panel, beam)
            intensity = self.image_camera.intensity(panel.reflected(phase), panel.beam)
        return digitise(intensity * (exposure * self._random.normal(1, FLICKER)), self._random)

"""The simulated bench's camera: shifted, turned, noisy and 8-bit."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from holoserve.optics.beam import Shape, phasors
from holoserve.optics.far_field import paper_support
from holoserve.optics.patterns import grating
from holoserve.optics.propagation import pad

FIELD_OF_VIEW = (0.3, 0.36)  # cycles a pixel at the longest wavelength, down and across
FULL_WELL, READ_NOISE, DARK_LEVEL = 10_000, 25, 4  # electrons, electrons, and grey levels


class BenchCamera:
    def __init__(self, panel: Shape, longest_nm: float, random: np.random.Generator) -> None:
        self._random, self._longest_nm = random, longest_nm
        scale, turn = random.uniform(2.1, 2.5) * max(panel), math.radians(random.uniform(-8, 8))
        self.shape = round(scale * FIELD_OF_VIEW[0]), round(scale * FIELD_OF_VIEW[1])
        self._matrix = scale * np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
        self._zero_order = np.array(self.shape) / 2 + scale * random.uniform(-0.015, 0.015, 2)

    def position(self, tilts: NDArray[np.float64], wavelength_nm: float) -> NDArray[np.float64]:
        """The rows and columns where light of these (n, 2) cycles a pixel, down and across, comes to a focus."""
        return np.asarray(tilts @ self._matrix.T * (wavelength_nm / self._longest_nm) + self._zero_order)

    def far_field(self, light: Tensor, wavelength_nm: float) -> Tensor:
        """The intensity at each pixel, with 1 for the whole laser in a perfect spot."""
        grid = 2 * light.shape[0], 2 * light.shape[1]
        seen = paper_support(grid, (round(0.7 * grid[0]), round(0.7 * grid[1])))
        far = seen.from_panel_(pad(light, grid)) * (2 / math.sqrt(light.numel()))
        # Seen from the panel's centre, the far field is smooth enough to interpolate.
        centring = phasors(
            grating(seen.shape, ((light.shape[0] - 1) / 2 / grid[0], (light.shape[1] - 1) / 2 / grid[1]))
        )
        pixels = np.indices(self.shape).transpose(1, 2, 0) - self._zero_order
        samples = pixels @ np.linalg.inv(self._matrix).T * (self._longest_nm / wavelength_nm) * grid
        places = torch.from_numpy((samples - (seen.top, seen.left)) * 2 / (np.array(seen.shape) - 1) - 1).float()
        parts = torch.view_as_real(far.mul_(centring)).permute(2, 0, 1)[None]
        sampled = functional.grid_sample(parts, places.flip(-1)[None], "bicubic", align_corners=True)
        return sampled[0].square().sum(0)

    def expose(self, intensity: Tensor) -> NDArray[np.uint8]:
        electrons = intensity.numpy().clip(0, 2) * FULL_WELL
        electrons += np.sqrt(electrons + READ_NOISE**2) * self._random.standard_normal(electrons.shape, np.float32)
        return np.asarray(np.rint(electrons * (255 / FULL_WELL) + DARK_LEVEL).clip(0, 255), np.uint8)

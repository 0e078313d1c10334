"""A picture with depth as a field: a stack of layers, each hiding what is behind it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.optics.beam import Beam, Shape
from holoserve.optics.propagation import PropagationPlan, pad, padded_shape

Taps = NDArray[np.complex64]  # of a symmetric filter, from its centre outwards. It serves each axis in turn

MOST_REACH = 24  # pixels. A wider gap is quicker by FFT
MOST_ERROR = 0.01  # of a coarse wave's amplitude on each axis, after any number of gaps
FINE_CYCLES = 0.1  # a pixel. Above this a picture has less light, and the error may grow with the frequency squared
MOST_GAIN = 2  # outside the iris, through any run of gaps
CYCLES = np.linspace(0, 0.5, 65)
NO_GAP: Taps = np.ones(1, np.complex64)


class LayerKernels(Protocol):
    def propagate_into(self, field: Tensor, plan: PropagationPlan, out: Tensor) -> None: ...

    def through_layers(
        self, behind: Tensor | Shape, amplitude: Tensor, index: Tensor, layer: int, gaps: Sequence[Taps]
    ) -> Tensor: ...


@lru_cache(maxsize=256)
def _filter_fit(reach: int, iris: float) -> tuple[NDArray[np.float64], ...]:
    """From taps to their response at CYCLES; the way back, by least squares; and the weights inside the iris."""
    cosines = np.cos(math.tau * np.outer(CYCLES, range(reach + 1))) * np.minimum(np.arange(1, reach + 2), 2)
    inside = (iris / 2 + CYCLES[1] / 2 >= CYCLES) / (1 + (CYCLES / FINE_CYCLES) ** 2)
    weights = np.maximum(inside, 3e-3)
    return cosines, np.linalg.pinv(cosines * weights[:, None]) * weights, inside


@lru_cache(maxsize=64)
def gap_filters(beam: Beam, distances_mm: tuple[float, ...]) -> list[Taps | None]:
    """The shortest filter that takes the light inside the iris from each layer to the next, or None if there is none.

    Each makes up for the error of those before it. Outside the iris, its phase levels off and it dims the light.
    """
    iris = min(beam.iris or 1, 1)
    edge, sine = iris / 2, min(iris / 2 * beam.wavelength_px, 1)
    beyond = np.clip((CYCLES - edge) / max(0.5 - edge, 1e-9), 0, 1)
    squares = np.minimum(CYCLES, edge) ** 2 + edge * (0.5 - edge) * beyond * (2 - beyond)
    turns_a_wave = np.sqrt(np.maximum(0, 1 - squares * beam.wavelength_px**2)) - 1
    waves_a_mm, filters = beam.to_pixels(1) / beam.wavelength_px, list[Taps | None]()
    # A wave's phase is not quite the sum of what each axis gives it. The worst is on the iris's diagonal.
    spare = MOST_ERROR * (1 + (edge / FINE_CYCLES) ** 2) / (math.tau * waves_a_mm * sine**4 / 16)
    owed, gain = np.ones(len(CYCLES), complex), np.ones(len(CYCLES))
    for gap_mm in np.diff(distances_mm):
        wanted = owed * np.exp(1j * math.tau * gap_mm * waves_a_mm * turns_a_wave)
        wanted *= 1 - 0.3 * np.sin(beyond * math.pi / 2) ** 2
        filters.append(None)
        for reach in range(1 + int(beam.to_pixels(gap_mm) * sine), MOST_REACH + 1 if gap_mm <= spare else 0):
            cosines, fit, inside = _filter_fit(reach, iris)
            response = cosines @ (taps := fit @ wanted)
            if (inside * abs(response - wanted)).max() <= MOST_ERROR and (gain * abs(response)).max() <= MOST_GAIN:
                owed, gain = np.where(inside > 0, wanted / response, 1), np.maximum(1, gain * abs(response))
                filters[-1], spare = taps.astype(np.complex64), spare - gap_mm
                break
    return filters


def through_layers(
    behind: Tensor | Shape, amplitude: Tensor, index: Tensor, layer: int, gaps: Sequence[Taps]
) -> Tensor:
    """The light that leaves the last of some layers.

    A layer also fills in behind the nearer ones. A hole there would diffract into a dark seam.

    Args:
        behind: The light that reaches the first of them, on a periodic grid, or that grid's shape if there is none.
        amplitude: The (H, W) picture, which lies in the grid's corner.
        index: Each pixel's layer.
        layer: The number of the first.
        gaps: The filters that lead to each of the rest.
    """
    field, (rows, columns) = behind.clone() if isinstance(behind, Tensor) else pad(amplitude, behind), amplitude.shape
    for number, taps in enumerate([NO_GAP, *gaps], layer):
        for axis in (0, 1):
            field, source = field * complex(taps[0]), field
            for away, tap in enumerate(taps[1:], 1):
                field.add_(source.roll(away, axis).add_(source.roll(-away, axis)), alpha=complex(tap))
        field[:rows, :columns] = torch.where(index >= number, amplitude, field[:rows, :columns])
    return field


def layered_field(
    amplitude: Tensor, index: Tensor, distances_mm: Sequence[float], beam: Beam, kernels: LayerKernels, out: Tensor
) -> None:
    """The field on the panel that brings each pixel of an (H, W) amplitude into focus at its layer."""
    shape, unmoved = (amplitude.shape[0], amplitude.shape[1]), replace(beam, offset_px=(0, 0))
    grid = padded_shape(shape, beam, max(distances_mm[-1], 0) - min(distances_mm[0], 0))
    behind: Tensor | Shape = grid
    first, filters = 0, list[Taps]()
    for layer, taps in enumerate(gap_filters(unmoved, tuple(distances_mm)), start=1):
        if taps is not None:
            filters.append(taps)
        else:
            gap_mm = distances_mm[layer] - distances_mm[layer - 1]
            behind = kernels.through_layers(behind, amplitude, index, first, filters)
            kernels.propagate_into(behind, PropagationPlan(grid, shape, unmoved, gap_mm), behind)
            first, filters = layer, []
    field = kernels.through_layers(behind, amplitude, index, first, filters)
    kernels.propagate_into(field, PropagationPlan(grid, shape, beam, -distances_mm[-1]), out)

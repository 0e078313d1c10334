"""For figures: the complex field that a set of grey levels makes, and its intensity through focus."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from holoserve.optics.far_field import Support
from holoserve.optics.levels import Levels
from holoserve.optics.propagation import propagate
from holoserve.pipeline.pipeline import Pipeline
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import DEFAULT_DISTANCE_MM, MAX_DISTANCE_MM


def _leaving(pipeline: Pipeline, levels: Levels) -> list[Tensor]:
    shape, top = pipeline.rig.shape, pipeline.rig.level_count - 1
    if levels.shape[-3:] != shape or levels.ndim > 4 or not levels.size or levels.dtype.kind not in "iu":
        message = f"The rig's levels are integers of shape {shape}, and these are {levels.dtype} {levels.shape}."
        raise HoloserveError("wrong_shape", message)
    if levels.min() < 0 or levels.max() > top:
        raise HoloserveError("out_of_range", f"The rig's levels are from 0 to {top}, and these go beyond that.")
    return pipeline.simulator.leaving(levels)


def _near_fields(pipeline: Pipeline, levels: Levels, distances_mm: Iterable[float]) -> Iterator[Tensor]:
    """(N, C, H, W) at each distance."""
    simulator = pipeline.simulator
    if simulator.supports is not None:
        raise HoloserveError("bad_request", "ORAP's picture is in the far field, which has no distance to focus on.")
    lasers = list(zip(_leaving(pipeline, levels), simulator.panels, strict=True))
    for distance_mm in map(float, distances_mm):
        if not abs(distance_mm) <= MAX_DISTANCE_MM:
            raise HoloserveError("out_of_range", f"A distance of {distance_mm} mm is not within {MAX_DISTANCE_MM} mm.")
        yield torch.stack([propagate(light, panel.beam, distance_mm) for light, panel in lasers], 1) / simulator.white


def complex_field(pipeline: Pipeline, levels: Levels, focus_mm: float | None = None) -> Tensor:
    """The field behind the iris, through the rig's panel, with white at an amplitude of 1. It has the levels' shape.

    For ORAP it is the whole far field, with the zero order in the centre and the panel's energy.

    Args:
        pipeline: Its rig gives the lasers, the iris, the flips and the panel.
        levels: (C, H, W), or a cycle of (N, C, H, W).
        focus_mm: From the panel's image; 10 by default. ORAP takes none.
    """
    simulator = pipeline.simulator
    if simulator.supports is None or focus_mm is not None:
        distance_mm = DEFAULT_DISTANCE_MM if focus_mm is None else focus_mm
        return next(_near_fields(pipeline, levels, [distance_mm])).reshape(levels.shape)
    far: Tensor = torch.fft.fftshift(torch.fft.fft2(torch.stack(_leaving(pipeline, levels), 1), norm="ortho"), (-2, -1))
    for laser, panel in enumerate(simulator.panels):
        if not panel.has_envelope:
            far[:, laser] *= Support.whole(pipeline.rig.panel).envelope(panel.beam.steering)
    return far.reshape(levels.shape)


def focal_stack(pipeline: Pipeline, levels: Levels, distances_mm: Iterable[float]) -> Iterator[Tensor]:
    """Yield the (C, H, W) linear intensity at each distance in turn, with white at 1.

    Args:
        pipeline: Its rig gives the lasers, the iris, the flips and the panel.
        levels: (C, H, W), or a cycle of (N, C, H, W), which is averaged as by an eye.
        distances_mm: The distances from the panel's image.
    """
    return (field.abs().square_().mean(0) for field in _near_fields(pipeline, levels, distances_mm))

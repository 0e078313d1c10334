"""A picture with depth as a field: a stack of layers, each hiding what is behind it."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from holoserve.optics.beam import Beam
from holoserve.optics.fourier import transform_
from holoserve.optics.propagation import Advance, advance_, pad, padded_shape, propagate, travel_


@dataclass(frozen=True)
class Layers:
    distances_mm: tuple[float, ...]  # ascending: along the beam, so towards the viewer
    index: Tensor | None = None  # (H, W): each pixel's layer, where there are several


def slice_depth(depth_mm: Tensor, most_layers: int) -> Layers:
    """Cut the range of an (H, W) depth map into equal slices. Each one in use is a layer at its pixels' mean depth."""
    least, most = torch.stack(depth_mm.aminmax()).tolist()
    slices = ((depth_mm - least) * ((most_layers - 1) / max(most - least, 0.1))).round_().long()
    counts = slices.flatten().bincount()
    means = (slices.flatten().bincount(depth_mm.flatten().double()) / counts)[counts > 0]
    distances_mm = tuple(round(mean, 2) for mean in means.tolist())
    return Layers(distances_mm, ((counts > 0).cumsum(0) - 1).float()[slices] if len(distances_mm) > 1 else None)


def layered_field(amplitude: Tensor, layers: Layers, beam: Beam, advance: Advance = advance_) -> Tensor:
    """The field on the panel that brings each pixel of an (H, W) amplitude into focus at its layer."""
    distances_mm = layers.distances_mm
    if layers.index is None:
        return propagate(amplitude, beam, -distances_mm[0])
    shape = rows, columns = amplitude.shape[0], amplitude.shape[1]
    grid = padded_shape(shape, beam, max(distances_mm[-1], 0) - min(distances_mm[0], 0))
    # Each layer also fills in behind the nearer ones. A hole there would diffract into a dark seam.
    field = pad(amplitude, grid)
    source, unmoved = field[:rows, :columns].clone(), replace(beam, offset_px=(0, 0))

    def step(field: Tensor, beam: Beam, distance_mm: float) -> Tensor:  # uncached, as depths change when a scene moves
        return transform_(travel_(transform_(field), shape, beam, distance_mm, advance), inverse=True, scaled=True)

    for layer, (behind_mm, here_mm) in enumerate(pairwise(distances_mm), start=1):
        field = step(field, unmoved, here_mm - behind_mm)
        window = field[:rows, :columns]
        torch.where(layers.index >= layer, source, window, out=window)
    return step(field, beam, -distances_mm[-1])[:rows, :columns]

"""Where to put the layers of a picture with depth, and which of them each pixel lies in."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Depths = NDArray[np.float64]  # in mm, ascending

# Depths are counted in bins that are the leading bits of the single |depth| + BIN_SCALE_MM: 1/64 mm wide near the
# panel, and 1 mm at 10 m.
BIN_SCALE_MM, DROPPED_BITS, LAST_BIN = 128, 10, 7 * 2**13 - 1
FIRST_BITS = int(np.float32(BIN_SCALE_MM).view(np.int32))
HOLE = 2 * LAST_BIN + 1  # the bin after those of all depths
DARK = 0.02  # of white's code, at or under which a pixel gives no light to speak of

NEIGHBOURHOOD_MM = 0.25  # over which a depth's pixels are counted together
STRAY_SHARE, STRAY_PIXELS = 5e-5, 16  # of the lit pixels: a depth with more than both is part of the scene
THIN = 0.01  # and so is one with this much of what the typical pixel's depth has
NEAR_MM = 25  # from the scene, within which strays may have the layers that it doesn't need
SHARP_MM = 0.05  # of defocus, which can't be seen
WIDEST_HOLE = 1 / 16  # of the picture. A wider one is background


@dataclass(frozen=True)
class Layers:
    distances_mm: tuple[float, ...]  # ascending: along the beam, so towards the viewer
    index: Tensor | None = None  # (H, W): each pixel's layer, where there are several


def depth_bins(depth_mm: Tensor) -> Tensor:
    bits = (depth_mm.abs() + BIN_SCALE_MM).view(torch.int32)
    steps = ((bits - FIRST_BITS + 2 ** (DROPPED_BITS - 1)) >> DROPPED_BITS).clamp_(max=LAST_BIN)
    bins: Tensor = torch.where(depth_mm.isfinite(), LAST_BIN + torch.where(depth_mm < 0, -steps, steps), HOLE)
    return bins


def is_lit(picture: Tensor, white: float) -> Tensor:
    codes = torch.atleast_3d(picture.int() if picture.dtype == torch.uint16 else picture)  # torch can't compare those
    lit: Tensor = (codes[..., :3].amax(2) > DARK * white) & (codes[..., 3:] > 0).all(2)
    return lit


def depth_counts(depth_mm: Tensor, picture: Tensor, white: float) -> Tensor:
    """(HOLE + 1, 2): how many dark pixels and how many lit ones each bin has."""
    places = (2 * depth_bins(depth_mm) + is_lit(picture, white)).flatten()
    return places.new_zeros(2 * HOLE + 2).index_add_(0, places, places.new_ones(1).expand(len(places))).view(-1, 2)


def layer_index(depth_mm: Tensor, borders_mm: Tensor, has_holes: bool) -> Tensor:
    """A narrow hole takes the farther of the layers to its left and its right. Any other takes the farthest of all."""
    index = torch.bucketize(depth_mm, borders_mm).float()
    if not has_holes:
        return index
    known, width = functional.pad(depth_mm.isfinite(), (1, 1), value=True), index.shape[1]
    index, columns = functional.pad(index, (1, 1)), torch.arange(width + 2, device=index.device)
    left, right = (
        (columns * known).cummax(1).values,
        torch.where(known, columns, width + 1).flip(1).cummin(1).values.flip(1),
    )
    narrow = right - left - 1 <= int(WIDEST_HOLE * width)
    return (index.gather(1, left).minimum(index.gather(1, right)) * narrow)[:, 1:-1].contiguous()


@dataclass(frozen=True)
class Surfaces:
    """The depths that a picture's layers must serve, and how many pixels each has."""

    depths_mm: Depths
    pixels: NDArray[np.int64]

    def placed(self, most_layers: int) -> Depths:
        """Cut them into equal slices, passing over empty space. Each slice's layer is at its pixels' mean depth."""
        gaps, width = np.diff(self.depths_mm, prepend=self.depths_mm[0]), np.inf
        for _ in range(200 * (most_layers > 1)):  # empty space counts as one slice at most, which narrows the slices
            width, last = max(np.minimum(gaps, width).sum() / (most_layers - 1), SHARP_MM), width
            if width > 0.999 * last:
                break
        slices = np.floor(np.minimum(gaps / width, 1).cumsum() + 0.5).astype(int).clip(max=most_layers - 1)
        pixels, moments = (np.bincount(slices, one) for one in (self.pixels, self.pixels * self.depths_mm))
        return np.unique((moments[pixels > 0] / pixels[pixels > 0]).round(2))

    def defocus_mm(self, layers: Depths) -> NDArray[np.float64]:
        """The RMS over their pixels, and the worst."""
        off = self.depths_mm - layers[np.searchsorted(borders(layers), self.depths_mm)]
        return np.array([np.sqrt(np.average(off**2, weights=self.pixels)), abs(off).max()])


def borders(layers: Depths) -> Depths:
    return (layers[1:] + layers[:-1]) / 2


@dataclass(frozen=True)
class Census:
    """What a depth map holds. Strays are the few pixels at depths where there is next to nothing."""

    scene: Surfaces | None  # None if it is all holes
    with_near_strays: Surfaces | None
    has_holes: bool

    @classmethod
    def of(cls, counts: NDArray[np.int32]) -> Self:
        """From `depth_counts`."""
        bins, has_holes = np.flatnonzero(counts[:HOLE].view(np.int64)), bool(counts[HOLE].any())
        if not len(bins):
            return cls(None, None, has_holes)
        bits = (FIRST_BITS + (abs(bins - LAST_BIN) << DROPPED_BITS)).astype(np.int32)
        depths_mm = np.sign(bins - LAST_BIN) * (bits.view(np.float32).astype(float) - BIN_SCALE_MM)
        pixels = counts[bins].sum(1)
        lit = counts[bins, 1] if counts[bins, 1].any() else pixels
        neighbourhoods = np.unique(np.round(depths_mm / NEIGHBOURHOOD_MM), return_inverse=True)[1]
        around, lit_around = (np.bincount(neighbourhoods, one)[neighbourhoods] for one in (pixels, lit))
        typical = np.quantile(lit_around, 0.5, weights=lit, method="inverted_cdf")
        least = min(THIN * typical, max(STRAY_PIXELS, STRAY_SHARE * lit.sum()))
        # What is dark matters only where it has light behind it to hide.
        scene = (around >= least) & (depths_mm >= depths_mm[lit_around >= least].min())
        near = (lit > 0) & (depths_mm >= depths_mm[scene][0] - NEAR_MM) & (depths_mm <= depths_mm[scene][-1] + NEAR_MM)
        body, whole = (Surfaces(depths_mm[kept], pixels[kept]) for kept in (scene, scene | near))
        return cls(body, whole, has_holes)


class SteadyLayers:
    """Keeps one client's layers in place while they suit its frames, so that its focus doesn't shimmer."""

    WORSE = np.array([1.15, 1.5])  # than fresh layers would be: in RMS defocus, and in the worst

    def __init__(self) -> None:
        self._layers: Depths | None = None

    def follow(self, census: Census, most_layers: int, default_mm: float) -> Depths:
        """The layers for the next frame."""
        if census.scene is None or census.with_near_strays is None:
            return np.array([default_mm]) if self._layers is None else self._layers[:1]
        served, fresh = census.with_near_strays, census.with_near_strays.placed(most_layers)
        if len(served.pixels) > len(census.scene.pixels) and census.scene.defocus_mm(fresh)[0] > SHARP_MM:
            served, fresh = census.scene, census.scene.placed(most_layers)
        last = self._layers
        if last is None or len(last) > most_layers or not self._suits(last, served, fresh):
            self._layers = last = fresh
        return last

    def _suits(self, layers: Depths, served: Surfaces, fresh: Depths) -> bool:
        # One that the scene has left far behind would cost time and padding for nothing.
        idle = max(served.depths_mm[0] - layers[0], layers[-1] - served.depths_mm[-1])
        allowed = self.WORSE * served.defocus_mm(fresh) + SHARP_MM / 2
        return bool(idle <= allowed[1] and (served.defocus_mm(layers) <= allowed).all())

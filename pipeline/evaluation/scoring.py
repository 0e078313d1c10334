"""Scores for the light of one hologram."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from holoserve.optics import metrics
from holoserve.optics.beam import Beam
from holoserve.optics.far_field import Support
from holoserve.optics.iris import through_iris_
from holoserve.optics.pictures import linear_to_srgb
from holoserve.optics.propagation import pad, propagate
from holoserve.protocol.errors import HoloserveError

EDGE = 8  # pixels that the field's scores leave out
OVERSAMPLING = 3  # points across each far-field sample; odd, so that one falls on it
FINEST_STEP_MM, MOST_PLANES = 0.25, 64  # of the planes in which a scene is judged

Scores = dict[str, float]


@dataclass(frozen=True)
class Outcome:
    scores: Scores
    intensity: Tensor  # (C, h, w), scaled to match the picture


def behind_iris(field: Tensor, beams: Sequence[Beam]) -> Tensor:
    return torch.stack([through_iris_(plane.clone(), beam.iris or 1) for plane, beam in zip(field, beams, strict=True)])


def field_scores(light: Tensor, field: Tensor, beams: Sequence[Beam]) -> Scores:
    """Against the part of a (C, H, W) field of peak 1 that the iris can pass. Stray light earns no efficiency."""
    actual, wanted = (behind_iris(part, beams)[:, EDGE:-EDGE, EDGE:-EDGE] for part in (light, field))
    overlap = (actual.conj() * wanted).mean((1, 2)).abs().mean()
    return {
        "field_psnr_db": float(metrics.psnr(metrics.fitted(actual, wanted), wanted)),
        "efficiency": float(overlap**2 / wanted.abs().square().mean()),
    }


def picture_outcome(intensity: Tensor, picture: Tensor, others: Scores) -> Outcome:
    """Against a picture's linear light, after one gain for all colours."""
    intensity = metrics.fitted(intensity, picture)
    # As pictures, in which the eye's weighting of dark noise counts, and as linear light, in which it doesn't.
    seen, meant = linear_to_srgb(intensity), linear_to_srgb(picture)
    scores = {
        "intensity_psnr_db": metrics.psnr(seen, meant),
        "linear_psnr_db": metrics.psnr(intensity, picture),
        "ssim": metrics.ssim(seen, meant),
        "correlation": metrics.correlation(seen, meant),
        "speckle_contrast": metrics.speckle_contrast(intensity, picture),
    }
    return Outcome({name: float(score) for name, score in scores.items()} | others, intensity)


def in_focus(light: Tensor, beams: Sequence[Beam], distance_mm: float) -> Tensor:
    planes = [propagate(plane, beam, distance_mm) for plane, beam in zip(light, beams, strict=True)]
    return torch.stack(planes).abs().square()


def without_holes(depth_mm: NDArray[Any]) -> Tensor:
    """Each takes the depth of the nearest pixel that has one."""
    if (holes := ~np.isfinite(depth_mm)).all():
        raise HoloserveError("bad_request", "The depth map holds only holes.")
    nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
    return torch.from_numpy(depth_mm[tuple(nearest)].astype(np.float32))


def focal_planes(depth_mm: Tensor) -> tuple[list[float], Tensor]:
    """Distances that follow a scene closely, whatever layers an encoder gave it, and the nearest one for each pixel."""
    low_mm, high_mm = np.percentile(depth_mm.numpy(), (1, 99)).tolist()
    step_mm = max(FINEST_STEP_MM, (high_mm - low_mm) / (0.75 * MOST_PLANES))  # the other planes are for outliers
    steps, counts = ((depth_mm - low_mm) / step_mm).round().unique(return_counts=True)
    planes_mm = low_mm + step_mm * steps[counts.argsort(descending=True)[:MOST_PLANES]].sort().values
    return planes_mm.tolist(), torch.bucketize(depth_mm.contiguous(), (planes_mm[1:] + planes_mm[:-1]) / 2)


def far_intensity(light: Tensor, support: Support, oversampling: int = OVERSAMPLING) -> Tensor:
    """(C, h, w) shares of each laser in the support's pixels, for the (C, N, H, W) light of a cycle, averaged.

    Oversampled, it includes the speckle between the FFT's samples, as a camera does.
    """
    grid, shape = ((oversampling * rows, oversampling * columns) for rows, columns in (support.panel, support.shape))
    top, left = (oversampling * edge - oversampling // 2 for edge in (support.top, support.left))
    fine = Support(grid, shape, top, left)
    planes = light.flatten(0, 1)
    far = torch.stack([fine.from_panel_(pad(plane, grid)).abs().square() for plane in planes])
    pixels = functional.avg_pool2d(far, oversampling, divisor_override=1) / planes[0].numel()
    return pixels.view(len(light), -1, *support.shape).mean(1)

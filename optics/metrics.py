"""Measures of picture quality. Pictures are real (C, H, W) with a peak of 1. Mask optimisation differentiates them."""

import torch
from torch import Tensor
from torch.nn import functional

PATCH = 16


def psnr(actual: Tensor, wanted: Tensor) -> Tensor:
    return -10 * (actual - wanted).abs().square().mean().clamp(min=1e-12).log10()


def fitted(actual: Tensor, wanted: Tensor) -> Tensor:
    """`actual` times the best single gain and, if it is complex, the best constant phase for each colour."""
    overlap = (actual.conj() * wanted).sum((-2, -1), keepdim=True)
    return actual * overlap.sgn() * (overlap.abs().sum() / actual.abs().square().sum().clamp(min=1e-20))


def correlation(actual: Tensor, wanted: Tensor) -> Tensor:
    actual, wanted = actual - actual.mean(), wanted - wanted.mean()
    return (actual * wanted).mean() / (actual.square().mean() * wanted.square().mean()).clamp(min=1e-20).sqrt()


def ssim(actual: Tensor, wanted: Tensor) -> Tensor:
    from torchmetrics.functional.image import structural_similarity_index_measure  # in the evaluate extra

    return torch.as_tensor(structural_similarity_index_measure(actual[None], wanted[None], data_range=1.0))


def speckle_contrast(intensity: Tensor, wanted: Tensor) -> Tensor:
    """Deviation over mean of the intensity, in the flattest tenth of the picture's brighter patches."""
    seen, meant = (
        functional.unfold(part[:, None], PATCH, stride=PATCH).mT.flatten(0, 1) for part in (intensity, wanted)
    )
    bright = meant.mean(1) >= meant.mean(1).mean() * 0.999
    seen_contrast, own_contrast = (part[bright].std(1) / part[bright].mean(1).clamp(min=1e-9) for part in (seen, meant))
    return seen_contrast[own_contrast <= own_contrast.quantile(0.1)].mean()

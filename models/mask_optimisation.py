"""Making the phases that ORAP puts on its picture: optimised random masks, or a smooth one."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from holoserve.optics import metrics
from holoserve.optics.beam import phasors
from holoserve.optics.far_field import Support
from holoserve.optics.fourier import transform_

DEFAULT_METHOD, ITERATIONS = "pictures", 50
LEARNING_RATE, PICTURE_RATE = 0.3, 0.2
PICTURE_SHARE = 0.95  # of the amplitude, which is about what a hologram gets into its support

# Each compares the far field's amplitude with an evenly lit support.
LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": lambda actual, wanted: (actual - wanted).square().mean(),
    "psnr": lambda actual, wanted: 100 - metrics.psnr(actual, wanted),
    "correlation": lambda actual, wanted: 1 - metrics.correlation(actual, wanted),
    "ssim": lambda actual, wanted: 1 - metrics.ssim(actual[None], wanted[None]),
}
PAPER_METHODS = ("gs", *LOSSES)
METHODS = (DEFAULT_METHOD, *PAPER_METHODS)


class _Transform(torch.autograd.Function):
    """To the far field or back, differentiably. Each way is the other's adjoint."""

    @staticmethod
    def forward(context: Any, field: Tensor, support: Support, outwards: bool) -> Tensor:
        context.back = support, not outwards
        return support.from_panel_(field.detach().clone()) if outwards else support.to_panel(field.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _transformed(gradients[0].resolve_conj(), *context.back), None, None


def _transformed(field: Tensor, support: Support, outwards: bool) -> Tensor:
    result: Tensor = _Transform.apply(field, support, outwards)
    return result


def optimise_mask(
    support: Support, method: str = DEFAULT_METHOD, iterations: int = ITERATIONS, seed: int = 0
) -> Tensor:
    """In radians. In the paper's methods, it is the far-field phase of a hologram that lights the support evenly."""
    random = torch.Generator().manual_seed(seed)
    if method == "pictures":
        return _fit_to_pictures(optimise_mask(support, "mse", iterations * 2 // 5, seed), support, iterations, random)
    mask = torch.rand(support.shape, generator=random) * math.tau
    if iterations == 0:
        return mask
    light = support.to_panel(phasors(mask)).sgn_()
    if method == "gs":
        for _ in range(iterations - 1):
            light = support.to_panel(support.from_panel_(light).sgn_(), light).sgn_()
    else:
        light = _light_evenly(light.angle(), support, method, iterations)
    return support.from_panel_(light).angle()


def _descend(radians: Tensor, loss: Callable[[Tensor], Tensor], rates: Iterable[float]) -> Tensor:
    optimiser = torch.optim.Adam([radians.requires_grad_()])
    for rate in rates:
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        # Scaled up from a mean, or on a large panel the gradients would sink under Adam's epsilon.
        (loss(phasors(radians)) * radians.numel()).backward()
        optimiser.step()
    return radians.detach()


def _far_amplitude(light: Tensor, seen: Support, support: Support) -> Tensor:
    return _transformed(light, seen, outwards=True).abs() / support.full_amplitude


def _light_evenly(radians: Tensor, support: Support, method: str, iterations: int) -> Tensor:
    # Correlation with a constant means nothing, so that loss also sees the dark around the support.
    seen = Support.whole(support.panel) if method == "correlation" else support
    wanted = torch.zeros(seen.shape)
    wanted[support.within(seen)] = 1

    def loss(light: Tensor) -> Tensor:
        return LOSSES[method](_far_amplitude(light, seen, support), wanted)

    return phasors(_descend(radians, loss, [LEARNING_RATE] * iterations))


def _fit_to_pictures(mask: Tensor, support: Support, iterations: int, random: torch.Generator) -> Tensor:
    """Go on through the whole encoder, with a new random shading each step: real pictures aren't even."""

    def loss(turned: Tensor) -> Tensor:
        shading = functional.interpolate(torch.rand(1, 1, 4, 4, generator=random), support.shape, mode="bilinear")[0, 0]
        shading *= PICTURE_SHARE / shading.square().mean().sqrt()
        light = _transformed(turned * shading, support, outwards=False).sgn()
        return LOSSES["mse"](_far_amplitude(light, support, support), shading)

    return _descend(mask, loss, (PICTURE_RATE * (1 - step / iterations) for step in range(iterations)))


def line_sums(amplitude: Tensor) -> tuple[Tensor, Tensor]:
    """The power in each row, and in each column."""
    power = amplitude.square()
    return power.sum(1).double() + 1e-12, power.sum(0).double() + 1e-12


def spreading_lens(shares: Tensor, samples: Tensor, beam: Tensor) -> Tensor:
    """Along one axis, the phasors of a lens that spreads the beam's power over `samples` in these shares."""
    ends, length = shares.cumsum(0), len(beam)
    sent = (beam.cumsum(0) - beam / 2) * (ends[-1] / beam.sum())
    sample = torch.searchsorted(ends, sent).clamp_(max=len(ends) - 1)
    aim = samples[sample] + 0.5 - (ends[sample] - sent) / shares[sample]
    return phasors((aim.cumsum(0) / length).frac().float() * math.tau)


def _matched_lens(shares: Tensor, samples: Tensor, beam: Tensor) -> Tensor:
    """Its phasors in the far field."""
    return transform_(spreading_lens(shares, samples, beam) * beam.sqrt().float(), (0,))[samples % len(beam)].sgn()


def smooth_mask(amplitude: Tensor, support: Support, beam_sums: tuple[Tensor, Tensor]) -> Tensor:
    """Unit phasors with no speckle of their own, which match the `line_sums` of the beam to those of this picture."""
    return torch.outer(
        *map(_matched_lens, line_sums(amplitude), support.indices(amplitude.device), beam_sums, strict=True)
    )

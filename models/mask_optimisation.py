"""Making the phases that ORAP puts on its picture: optimised random masks, or a smooth one."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from holoserve.optics import metrics
from holoserve.optics.far_field import Support
from holoserve.optics.fourier import transform_

ITERATIONS, LEARNING_RATE = 50, 0.3

# Each compares the far field's amplitude with an evenly lit support.
LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": lambda actual, wanted: (actual - wanted).square().mean(),
    "psnr": lambda actual, wanted: 100 - metrics.psnr(actual, wanted),
    "correlation": lambda actual, wanted: 1 - metrics.correlation(actual, wanted),
    "ssim": lambda actual, wanted: 1 - metrics.ssim(actual[None], wanted[None]),
}
METHODS = ("gs", *LOSSES)


def optimise_mask(support: Support, method: str = "mse", iterations: int = ITERATIONS, seed: int = 0) -> Tensor:
    """Find a hologram that lights the support evenly. Its far-field phase, in radians, is the mask."""
    mask = torch.rand(support.shape, generator=torch.Generator().manual_seed(seed)) * math.tau
    if iterations == 0:
        return mask
    light = support.to_panel(torch.polar(torch.ones(support.shape), mask)).sgn_()
    if method == "gs":
        for _ in range(iterations - 1):
            light = support.to_panel(support.from_panel_(light).sgn_(), light).sgn_()
    else:
        light = _descend(light.angle(), support, method, iterations)
    return support.from_panel_(light).angle()


def _descend(phase: Tensor, support: Support, method: str, iterations: int) -> Tensor:
    # Correlation with a constant means nothing, so that loss also sees the dark around the support.
    seen = Support.whole(support.panel) if method == "correlation" else support
    wanted = torch.zeros(seen.shape)
    wanted[support.within(seen)] = 1
    optimiser = torch.optim.Adam([phase], LEARNING_RATE)
    for _ in range(iterations):
        light = torch.complex(phase.cos(), phase.sin())
        far = seen.from_panel_(light.clone()).requires_grad_()
        loss = LOSSES[method](far.abs() / support.full_amplitude, wanted)
        # Scaled up from a mean, or on a large panel the gradients would sink under Adam's epsilon.
        (gradient,) = torch.autograd.grad(loss * phase.numel(), far)
        # The transform is unitary, so going back to the panel carries the gradient there.
        phase.grad = seen.to_panel(gradient).mul_(light.conj()).imag.contiguous()
        optimiser.step()
    return torch.complex(phase.cos(), phase.sin())


def _matched_lens(power: Tensor, samples: Tensor, length: int) -> Tensor:
    """Along one axis, the far-field phasors of a lens that spreads even light over `samples` as `power` asks."""
    edges = np.concatenate([[0], np.cumsum(power.double().numpy() + 1e-12)])
    aim = np.interp((np.arange(length) + 0.5) / length, edges / edges[-1], np.arange(len(edges)) - 0.5)
    lens = torch.from_numpy(np.exp(1j * math.tau * np.cumsum(aim + int(samples[0])) / length))
    return transform_(lens, (0,))[samples % length].sgn().to(torch.complex64)


def smooth_mask(amplitude: Tensor, support: Support) -> Tensor:
    """Unit phasors with no speckle of their own, matched to this picture's row and column sums."""
    power, (rows, columns) = amplitude.square(), support.indices()
    down = _matched_lens(power.sum(1), rows, support.panel[0])
    return torch.outer(down, _matched_lens(power.sum(0), columns, support.panel[1]))

"""The phases that ORAP puts on its picture: an optimised random mask, or a smooth one."""

import contextlib
import logging
import math
import os
import zipfile
from functools import lru_cache
from pathlib import Path

import numpy as np
import platformdirs
import torch
from torch import Tensor

from holoserve.optics.far_field import Support
from holoserve.protocol.files import replacing

FORMAT_VERSION = 1
ITERATIONS, LEARNING_RATE = 50, 0.3

log = logging.getLogger(__name__)


def optimise_mask(support: Support) -> Tensor:
    """Find a hologram that lights the support evenly, by gradient descent; its far-field phase is the mask."""
    start = torch.rand(support.shape, generator=torch.Generator().manual_seed(0)) * math.tau
    phase = support.to_panel(torch.polar(torch.ones(support.shape), start)).angle()
    optimiser = torch.optim.Adam([phase], LEARNING_RATE)
    for _ in range(ITERATIONS):
        light = torch.complex(phase.cos(), phase.sin())
        far = support.from_panel_(light.clone()).requires_grad_()
        (gradient,) = torch.autograd.grad((far.abs() - support.full_amplitude).square().sum(), far)
        # The transform is unitary, so going back to the panel carries the gradient there.
        phase.grad = support.to_panel(gradient).mul_(light.conj()).imag.contiguous()
        optimiser.step()
    return far.detach().angle()


@lru_cache(maxsize=6)
def cached_mask(support: Support) -> Tensor:
    """The support's mask as unit phasors. It is optimised once and kept on disk; a damaged file is made again."""
    folder = Path(os.environ.get("HOLOSERVE_CACHE") or platformdirs.user_cache_dir("holoserve"))
    key = (*support.panel, *support.shape, support.top, support.left)
    path = folder / f"orap-v{FORMAT_VERSION}_{'_'.join(map(str, key))}.npz"
    try:
        with np.load(path) as saved:
            phase = torch.from_numpy(saved["phase"]).reshape(support.shape)
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        log.info("Optimising the ORAP mask for %d x %d samples. This is done once.", *support.shape[::-1])
        phase = optimise_mask(support)
        with contextlib.suppress(OSError), replacing(path) as scratch:  # a full disk costs only the next start's time
            np.savez(scratch, version=FORMAT_VERSION, phase=phase.numpy())
    return torch.polar(torch.ones(support.shape), phase)


def _matched_lens(power: Tensor, samples: Tensor, length: int) -> Tensor:
    """Along one axis, the far-field phasors of a lens that spreads even light over `samples` as `power` asks."""
    edges = np.concatenate([[0], np.cumsum(power.double().numpy() + 1e-12)])
    aim = np.interp((np.arange(length) + 0.5) / length, edges / edges[-1], np.arange(len(edges)) - 0.5)
    lens = np.exp(1j * math.tau * np.cumsum(aim + int(samples[0])) / length)
    return torch.from_numpy(np.fft.fft(lens))[samples % length].sgn().to(torch.complex64)


def smooth_mask(amplitude: Tensor, support: Support) -> Tensor:
    """A mask with no speckle of its own, matched to this picture's row and column sums."""
    power, (rows, columns) = amplitude.square(), support.indices()
    down = _matched_lens(power.sum(1), rows, support.panel[0])
    return torch.outer(down, _matched_lens(power.sum(0), columns, support.panel[1]))

"""Training: minimise the error of the light behind the iris."""

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from holoserve.models.network import ShuffleResnet
from holoserve.models.training.checkpoint import Recipe
from holoserve.models.training.scenes import SIZE, generate_field
from holoserve.optics.constant_phase import centring_rotation
from holoserve.optics.iris import through_iris_

SCENES, BATCH, CROP, EDGE = 1500, 8, 64, 6
LEARNING_RATE = 6e-3
ERROR_FLOOR = 3e-5  # near the noise of 8-bit levels, so that easy scenes stop pulling


def _scene_bank(recipe: Recipe) -> Tensor:
    random = np.random.default_rng(recipe.seed)
    count = min(SCENES, recipe.steps)
    fields = torch.stack([generate_field(random) for _ in tqdm(range(count), "scenes", disable=None)])
    rotation = centring_rotation(fields.flatten(1).numpy()[:, ::7])
    return fields.mul_(torch.from_numpy(rotation)[:, None, None])


def _batch(bank: Tensor, random: np.random.Generator) -> Tensor:
    corners = random.integers(0, (len(bank), SIZE - CROP, SIZE - CROP), (BATCH, 3))
    return torch.stack([bank[scene, top : top + CROP, left : left + CROP] for scene, top, left in corners])


def in_band_error_db(network: ShuffleResnet, fields: Tensor, iris: float) -> Tensor:
    """The mean over (N, H, W) fields of each one's squared error behind the iris, in dB."""
    light = torch.complex(*network(torch.stack([fields.real, fields.imag], 1)).unbind(1)).sgn()
    error = through_iris_(light - fields, iris)[:, EDGE:-EDGE, EDGE:-EDGE]
    return 10 * (2 * torch.view_as_real(error).square().mean((1, 2, 3)) + ERROR_FLOOR).log10().mean()


def train(recipe: Recipe) -> ShuffleResnet:
    bank, network = _scene_bank(recipe), ShuffleResnet(recipe.iris)
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, betas=(0.9, 0.99))
    progress = tqdm(range(recipe.steps), "training", disable=None)
    for step in progress:
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 100, 1 - step / recipe.steps)
        loss = in_band_error_db(network, _batch(bank, np.random.default_rng([recipe.seed, step])), recipe.iris)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        progress.set_postfix(error_db=f"{loss.item():.1f}", refresh=False)
    return network

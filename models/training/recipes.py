"""The ways to train: each is a network, the fields that it sees, and a loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from holoserve.models.double_phase import textbook_phase
from holoserve.models.networks.network import ShuffleResnet
from holoserve.models.networks.panel_network import STAGES, PanelNetwork
from holoserve.models.networks.paper_networks import PaperResnet, UNet
from holoserve.models.training.scenes import Photograph, any_field, paper_field
from holoserve.optics.iris import through_iris_

EDGE = 6  # pixels of each crop that our loss leaves out; the paper's covers the whole frame
ERROR_FLOOR = 3e-5  # near the noise of 8-bit levels, so that easy scenes stop pulling
EPOCHS, SUPERVISED_EPOCHS, DECAY = 400, 10, 0.95  # the paper's schedule, stretched over a run; it gives no decay


@dataclass(frozen=True)
class Recipe:
    """All that decides a run's result. A model file records it."""

    name: str
    iris: float
    seed: int
    steps: int
    efficiency_weight: float = 0.2  # the paper's beta
    reconstruction_weight: float = 1.0  # its gamma
    pictures: int = 0  # how many were trained on; 0 means generated ones
    processes: int = 1
    batch: int = 8  # crops a step, for each process
    stages: int = 6  # of our network
    checkered: bool = False  # whether its filters differ between the checkerboard's colours
    panel: tuple[float, float, float, float, float] | None = None  # crosstalk in x and y, stroke, and steering
    from_shipped: bool = False  # whether it began with the shipped weights
    extended_at: tuple[int, ...] = ()  # the steps at which it had finished before


def _power(field: Tensor) -> Tensor:
    """The mean over each of (N, H, W) fields."""
    return 2 * torch.view_as_real(field).square().mean((1, 2, 3))


def in_band_loss(recipe: Recipe, light: Tensor, fields: Tensor, progress: float) -> Tensor:
    """The squared error behind the iris, in dB for each field so that dark and bright scenes count alike."""
    error = through_iris_(light - fields, recipe.iris)[:, EDGE:-EDGE, EDGE:-EDGE]
    return 10 * (_power(error) + ERROR_FLOOR).log10().mean()


def supervised_share(progress: float) -> float:
    return float(DECAY ** max(0, progress * EPOCHS - SUPERVISED_EPOCHS))


def paper_loss(recipe: Recipe, light: Tensor, fields: Tensor, progress: float) -> Tensor:
    """Copy double phase at first; then, more and more, reconstruct the field and pass more light."""
    supervised = _power(light - torch.exp(1j * textbook_phase(fields)))
    passed = through_iris_(light.clone(), recipe.iris)
    own = recipe.reconstruction_weight * _power(passed - fields) - recipe.efficiency_weight * _power(passed)
    return own.lerp(supervised, supervised_share(progress)).mean()


@dataclass(frozen=True)
class Method:
    network: Callable[[Recipe], nn.Module]
    field: Callable[[np.random.Generator, Photograph], Tensor] = paper_field
    loss: Callable[[Recipe, Tensor, Tensor, float], Tensor] = paper_loss
    steps: int = 3000
    stages: int = 6

    @property
    def rewards_light(self) -> bool:
        return self.loss is paper_loss


METHODS = {
    "ours": Method(
        lambda recipe: ShuffleResnet(recipe.iris, recipe.stages, recipe.checkered), any_field, in_band_loss, 12_000
    ),
    "panel": Method(lambda recipe: PanelNetwork(recipe.stages), any_field, in_band_loss, 2000, STAGES),
    "paper": Method(lambda recipe: PaperResnet()),
    "paper-no-shuffle": Method(lambda recipe: PaperResnet(shuffle=1)),
    "paper-unet": Method(lambda recipe: UNet()),
}

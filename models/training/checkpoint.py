"""A training run's state, and the file that holds it."""

import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import torch

from holoserve.models.training.recipes import METHODS, Recipe
from holoserve.models.training.shipped import load_shipped_weights
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

FORMAT_VERSION = 4
RECIPE_OF_VERSION_1 = {"stages": 4, "checkered": True}  # what those files leave unsaid
DROPPED_AFTER_VERSION_2 = "crosstalk", "wraps"  # they described a blur of whole pixels, which no panel has


@dataclass
class TrainingRun:
    recipe: Recipe
    network: torch.nn.Module
    optimiser: torch.optim.Optimizer
    steps_done: int = 0
    gain: float = 1.0  # the light's amplitude over the field's; the paper's loss rewards more than 1

    @classmethod
    def _untrained(cls, recipe: Recipe, device: str) -> Self:
        torch.manual_seed(recipe.seed)
        network = METHODS[recipe.name].network(recipe).to(device)
        return cls(recipe, network, torch.optim.Adam(network.parameters(), betas=(0.9, 0.99)))

    @classmethod
    def start(cls, recipe: Recipe, device: str = "cpu") -> Self:
        run = cls._untrained(recipe, device)
        if recipe.from_shipped:
            load_shipped_weights(shipped := METHODS[recipe.name].network(recipe), recipe.iris)
            run.network.load_state_dict(shipped.state_dict())
        return run

    @classmethod
    def load(cls, path: Path, device: str = "cpu") -> Self:
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            if saved["version"] > FORMAT_VERSION:
                raise HoloserveError("bad_file", f"{path} is from a newer holoserve. Upgrade to open it.")
            recipe = saved["recipe"] | (RECIPE_OF_VERSION_1 if saved["version"] == 1 else {})
            run = cls._untrained(
                Recipe(**{key: recipe[key] for key in recipe if key not in DROPPED_AFTER_VERSION_2}), device
            )
            run.network.load_state_dict(saved["network"])
            run.optimiser.load_state_dict(saved["optimiser"])
            run.steps_done, run.gain = saved["steps_done"], saved["gain"]
        except pickle.UnpicklingError, EOFError, RuntimeError, LookupError, TypeError, ValueError:
            raise HoloserveError("bad_file", f"{path} is not a checkpoint that `holoserve train` made.") from None
        return run

    def save(self, path: Path) -> None:
        state = {
            "version": FORMAT_VERSION,
            "recipe": asdict(self.recipe),
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "steps_done": self.steps_done,
            "gain": self.gain,
        }
        with replacing(path) as scratch:
            torch.save(state, scratch)

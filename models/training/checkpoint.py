"""What a training run was asked to do, and the file that holds its result."""

import pickle
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from holoserve.models.network import ShuffleResnet
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    iris: float
    seed: int = 0
    steps: int = 12_000


def save_checkpoint(path: Path, recipe: Recipe, network: ShuffleResnet) -> None:
    with replacing(path) as scratch:
        torch.save({"version": FORMAT_VERSION, "recipe": asdict(recipe), "network": network.state_dict()}, scratch)


def load_checkpoint(path: Path) -> tuple[Recipe, ShuffleResnet]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if saved["version"] > FORMAT_VERSION:
            raise HoloserveError("bad_file", f"{path} is from a newer holoserve. Upgrade to open it.")
        recipe = Recipe(**saved["recipe"])
        network = ShuffleResnet(recipe.iris)
        network.load_state_dict(saved["network"])
    except (pickle.UnpicklingError, EOFError, RuntimeError, LookupError, TypeError):
        raise HoloserveError("bad_file", f"{path} is not a checkpoint. Make one with `holoserve train`.") from None
    return recipe, network

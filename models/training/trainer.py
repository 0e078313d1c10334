"""The training loop, on one process or several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm

from holoserve.models.exposure import centring_rotation
from holoserve.models.training.checkpoint import TrainingRun
from holoserve.models.training.panels import training_panels
from holoserve.models.training.recipes import METHODS, Recipe
from holoserve.models.training.scenes import SIZE, PictureReader, photographs
from holoserve.optics.iris import through_iris_
from holoserve.protocol.errors import HoloserveError

SCENES, CROP = 1500, 64  # for each process
LEARNING_RATE, WARM_UP_STEPS = 3e-3, 100
FINE_TUNING = 0.1  # of that rate, from the shipped weights
SAVE_EVERY_STEPS = 200


def _scene_bank(recipe: Recipe, pictures: Sequence[PictureReader], rank: int) -> Tensor:
    random, make_field = np.random.default_rng([recipe.seed, rank]), METHODS[recipe.name].field
    count = min(SCENES, recipe.steps)
    sources = tqdm(photographs(pictures, count, random), "scenes", count, disable=rank > 0, mininterval=1)
    fields = torch.stack([make_field(random, source) for source in sources])
    return fields.mul_(centring_rotation(fields.flatten(1)[:, ::7])[:, None, None])


def _batch(bank: Tensor, count: int, random: np.random.Generator) -> Tensor:
    corners = torch.from_numpy(random.integers(0, (len(bank), SIZE - CROP, SIZE - CROP), (count, 3)).T)
    return bank.unfold(1, CROP, 1).unfold(2, CROP, 1)[tuple(corners.to(bank.device))]


def _learning_rate(recipe: Recipe, step: int) -> float:
    """An extended run warms up again, to the rate that a run of its new length would have there."""
    share = min((step + 1 - max(recipe.extended_at, default=0)) / WARM_UP_STEPS, 1 - step / recipe.steps)
    return LEARNING_RATE * share * (FINE_TUNING if recipe.from_shipped else 1)


def _light(network: nn.Module, fields: Tensor) -> Tensor:
    return torch.complex(*network(torch.stack([fields.real, fields.imag], 1)).unbind(1)).sgn()


@torch.no_grad()
def _gain(run: TrainingRun, bank: Tensor) -> float:
    fields = through_iris_(bank[:32].clone(), run.recipe.iris)
    light = _light(run.network.eval(), bank[:32])
    return float((light * fields.conj()).sum().abs() / fields.abs().square().sum())


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Black scenes make them, and they are slow. But SciPy's KDTree, which designs a panel's carrier, needs them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def train(run: TrainingRun, checkpoint: Path, pictures: Sequence[PictureReader] = ()) -> None:
    """Take `run` to its last step, saving as it goes. Each step has its own seed, so resuming changes nothing."""
    recipe, method = run.recipe, METHODS[run.recipe.name]
    rank = distributed.get_rank() if distributed.is_initialized() else 0
    bank = _scene_bank(recipe, pictures, rank).to(next(run.network.parameters()).device)
    panels = training_panels(recipe, (CROP, CROP), bank.device) if recipe.name == "panel" else []
    network = nn.parallel.DistributedDataParallel(run.network) if distributed.is_initialized() else run.network
    steps = range(run.steps_done, recipe.steps)
    first_length = min(recipe.extended_at, default=recipe.steps)  # so the paper's loss never returns to copying
    progress = tqdm(steps, "training", recipe.steps, initial=run.steps_done, disable=rank > 0, mininterval=1)
    with progress, _without_denormals():
        for step in progress:
            run.optimiser.param_groups[0]["lr"] = _learning_rate(recipe, step)
            fields = _batch(bank, recipe.batch, random := np.random.default_rng([recipe.seed, rank, step, 1]))
            if panels:
                panel = panels[random.integers(len(panels))]
                loss = method.loss(
                    replace(recipe, iris=panel.model.beam.iris or 1), panel.light(network, fields), fields, 0
                )
            else:
                loss = method.loss(recipe, _light(network, fields), fields, step / first_length)
            run.optimiser.zero_grad()
            loss.backward()
            if not nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
                raise HoloserveError("failed", f"Training diverged at step {step}. Try another --seed.")
            run.optimiser.step()
            run.steps_done = step + 1
            progress.set_postfix(loss=f"{loss.item():.4g}", refresh=False)
            if rank == 0 and run.steps_done % SAVE_EVERY_STEPS == 0 and run.steps_done < recipe.steps:
                run.save(checkpoint)
    if rank == 0:
        run.gain = _gain(run, bank) if method.rewards_light else 1.0
        run.save(checkpoint)

"""holoserve train and holoserve export."""

import os
from argparse import Namespace
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import distributed

from holoserve.cli.lasers import laser_index
from holoserve.cli.outputs import check_suffix
from holoserve.files import list_pictures, read_picture
from holoserve.models.networks.network import MOST_STAGES
from holoserve.models.training import trainer
from holoserve.models.training.checkpoint import TrainingRun
from holoserve.models.training.recipes import METHODS, Recipe
from holoserve.pipeline import load_rig
from holoserve.pipeline.calibrations import Calibrations
from holoserve.pipeline.sections import WIDEST_IRIS
from holoserve.protocol.errors import HoloserveError


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}


def _optics(options: Namespace) -> dict[str, Any]:
    if options.rig is None:
        return {"iris": options.iris}
    rig = load_rig(options.rig)
    panel = Calibrations.read(rig).panels(rig)[laser_index(rig, options.laser)]
    faults = panel.crosstalk and (*panel.crosstalk.rms_px, 2 * panel.half_stroke, *panel.beam.steering)
    return {"iris": panel.beam.iris, "panel": faults}


def _recipe(options: Namespace, resumed: Recipe | None, pictures: int, processes: int) -> Recipe:
    weights, optics = _given(options, "efficiency_weight", "reconstruction_weight"), _optics(options)
    name = options.recipe or ("panel" if optics.get("panel") and (not resumed or resumed.panel) else "ours")
    if name not in METHODS:
        fault = f"There is no recipe {name!r}. Use one of: {', '.join(METHODS)}."
    elif not 0.01 <= options.iris <= WIDEST_IRIS:
        fault = f"--iris is {options.iris}. Give a share of Nyquist, from 0.01 to {WIDEST_IRIS}."
    elif weights and not METHODS[name].rewards_light:
        fault = "Only the paper's loss has weights. Add --recipe paper."
    elif options.stages and (METHODS[name].rewards_light or options.stages > MOST_STAGES):
        fault = f"--stages is for the recipes 'ours' and 'panel', and up to {MOST_STAGES}."
    elif options.from_shipped and (METHODS[name].rewards_light or options.stages not in (None, METHODS[name].stages)):
        fault = "Weights ship only for the recipes 'ours' and 'panel', with their own number of stages."
    elif not all(0 <= number < 2**32 for number in (options.seed, *weights.values())):
        fault = "The seed and the weights must be from 0 to 2^32."
    else:
        chosen: dict[str, Any] = (
            weights | _given(options, "batch") | optics | ({} if name == "panel" else {"panel": None})
        )
        chosen |= {"steps": options.steps or METHODS[name].steps, "pictures": pictures, "processes": processes}
        chosen |= {"from_shipped": options.from_shipped, "extended_at": resumed.extended_at if resumed else ()}
        stages = options.stages or (resumed or METHODS[name]).stages
        return Recipe(name, seed=options.seed, stages=stages, checkered=bool(resumed and resumed.checkered), **chosen)
    raise HoloserveError("bad_request", fault)


def _start_or_resume(options: Namespace, pictures: int, processes: int, device: str) -> TrainingRun:
    if not options.output.exists():
        return TrainingRun.start(_recipe(options, None, pictures, processes), device)
    run = TrainingRun.load(options.output, device)
    if run.steps_done == run.recipe.steps < (options.steps or 0):
        run.recipe = replace(run.recipe, steps=options.steps, extended_at=(*run.recipe.extended_at, run.steps_done))
    if run.recipe != (recipe := _recipe(options, run.recipe, pictures, processes)):
        other = ", ".join(
            f"{key} {value}" for key, value in asdict(run.recipe).items() if value != getattr(recipe, key)
        )
        raise HoloserveError("bad_file", f"{options.output} holds a run with {other}. Match it, or give another -o.")
    return run


def train(options: Namespace) -> None:
    pictures = [partial(read_picture, path) for path in list_pictures(options.folder)] if options.folder else []
    processes, on_gpu = int(os.environ.get("WORLD_SIZE", 1)), torch.cuda.is_available()  # torchrun sets these
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpu else "cpu"
    run = _start_or_resume(options, len(pictures), processes, device)
    if on_gpu:
        torch.cuda.set_device(device)
    if processes > 1:
        distributed.init_process_group("nccl" if on_gpu and distributed.is_nccl_available() else "gloo")
    speaks = processes == 1 or distributed.get_rank() == 0
    if speaks:
        print(f"Training on {processes} x {device.partition(':')[0]}, from step {run.steps_done}.", flush=True)
    trainer.train(run, options.output, pictures)
    if processes > 1:
        distributed.barrier()
        distributed.destroy_process_group()
    if speaks:
        print(f"Wrote {options.output}. `holoserve export` makes it a model.")


def export(options: Namespace) -> None:
    check_suffix(options.output, ".onnx")
    from holoserve.models.training.export import export  # training alone needs no extra

    export(options.checkpoint, options.output)

"""holoserve train and holoserve export."""

from argparse import Namespace

import torch

from holoserve.models.training import export as exporting
from holoserve.models.training import trainer
from holoserve.models.training.checkpoint import Recipe, save_checkpoint
from holoserve.protocol.errors import HoloserveError


def train(options: Namespace) -> None:
    if not 0.01 <= options.iris <= 1.001 or options.seed < 0:
        raise HoloserveError("bad_request", "Give an iris from 0.01 to 1, and a seed of 0 or more.")
    torch.set_flush_denormal(True)  # black scenes make denormals, which are slow
    recipe = Recipe(options.iris, options.seed, options.steps)
    save_checkpoint(options.output, recipe, trainer.train(recipe))
    print(f"Wrote {options.output}. Next: holoserve export {options.output} -o {options.output.with_suffix('.onnx')}")


def export(options: Namespace) -> None:
    if options.output.suffix != ".onnx":
        raise HoloserveError("bad_file", f"Can't write {options.output}. End it in .onnx.")
    exporting.export(options.checkpoint, options.output)

"""A trained network as an ONNX file that any backend runs."""

import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import msgspec
import onnx
import onnxscript  # noqa: F401  torch's exporter would miss it only after the slow part
import torch
from torch.nn.utils import parametrize

from holoserve.models.networks.onnx_model import FORMAT_VERSION
from holoserve.models.training.checkpoint import Run
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing


def export(checkpoint: Path, path: Path) -> None:
    run = Run.load(checkpoint)
    recipe, network = run.recipe, run.network
    if run.steps_done < recipe.steps:
        message = f"{checkpoint} stops at step {run.steps_done} of {recipe.steps}. Repeat its train command to finish."
        raise HoloserveError("bad_file", message)
    for module in list(network.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    rows, columns = (network.multiple * torch.export.Dim(name, min=2) for name in ("rows", "columns"))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (torch.zeros(1, 2, 32, 48),),
            input_names=["field"],
            output_names=["light"],
            dynamic_shapes=({2: rows, 3: columns},),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter's notes hold stack traces, with the paths of this machine.
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        del part.metadata_props[:]
    facts = {
        "holoserve_format": FORMAT_VERSION,
        "iris": recipe.iris,
        "multiple": network.multiple,
        "reach_px": network.reach_px,
        "gain": run.gain,
        "recipe": asdict(recipe),
        "filters": network.filters(),
    }
    onnx.helper.set_model_props(model, {key: msgspec.json.encode(fact).decode() for key, fact in facts.items()})
    with replacing(path) as scratch:
        scratch.write_bytes(model.SerializeToString())

"""A trained network as an ONNX file that any backend runs."""

import copy
import logging
import warnings
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import onnx
import onnxscript  # noqa: F401  torch's exporter would miss it only after the slow part
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from holoserve.models.networks.network import Network
from holoserve.models.networks.onnx_model import (
    FORMAT_VERSION,
    IDEAL_FORMAT_VERSION,
    ModelFacts,
    OnnxModel,
    example_inputs,
)
from holoserve.models.networks.panel_network import PanelNetwork
from holoserve.models.training.checkpoint import TrainingRun
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

LEAST_AGREEING = 0.999  # of the pixels. At the others, a threshold or a wrap may fall on the other side
TOLERANCE_RAD = 0.02  # under one level of 256


def _traced(network: nn.Module, inputs: dict[str, Tensor], output: str, multiple: int, planes: int) -> onnx.ModelProto:
    """The first few inputs are `planes` of any size, and the network takes the others as one list."""
    rows, columns = (torch.export.Dim(name, min=2) for name in ("rows", "columns"))
    sides = {2: rows, 3: columns} if multiple == 1 else {2: multiple * rows, 3: multiple * columns}
    tensors = list(inputs.values())
    rest = [tensors[planes:]] if tensors[planes:] else []
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (*tensors[:planes], *rest),
            input_names=list(inputs),
            output_names=[output],
            dynamic_shapes=(*[sides] * planes, *([None] * len(others) for others in rest)),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model


def _serialised(model: onnx.ModelProto, facts: dict[str, Any]) -> bytes:
    # The exporter's notes hold stack traces, with the paths of this machine.
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        del part.metadata_props[:]
    stated = {key: msgspec.json.encode(fact).decode() for key, fact in facts.items() if fact is not None}
    onnx.helper.set_model_props(model, stated)
    content: bytes = model.SerializeToString()
    return content


class _GivingLight(nn.Module):
    """Re and Im of the light, from a module that gives either those or a phase."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, field: Tensor) -> Tensor:
        result: Tensor = self.module(field)
        return torch.cat([result.cos(), result.sin()], 1) if result.shape[1] == 1 else result


def _unfit(cause: str) -> HoloserveError:
    return HoloserveError("bad_model", f"Can't export this module: {cause}")


def _trial_field(facts: ModelFacts, rows_px: int, columns_px: int) -> Tensor:
    """At least that large. Its sides are odd multiples, to find a module that needs more than it says."""
    rows, columns = ((-(-length // facts.multiple) | 1) * facts.multiple for length in (rows_px, columns_px))
    return torch.rand((1, 2, rows, columns), generator=torch.Generator().manual_seed(0)) - 0.5


@torch.no_grad()
def _light_of(network: nn.Module, field: Tensor) -> Tensor:
    remedy = "It must give (1, 2, H, W) Re and Im, or a (1, 1, H, W) phase. If it needs round sides, give `multiple`."
    try:
        light: Tensor = network(field)
    except Exception as error:
        raise _unfit(f"it fails on a field of shape {tuple(field.shape)}, with {error!r}. {remedy}") from error
    if light.shape != field.shape or light.dtype != field.dtype:
        raise _unfit(f"it gives {light.dtype} {tuple(light.shape)} for a field of {tuple(field.shape)}. {remedy}")
    return light


def _same_phases(first: Tensor, second: Tensor) -> bool:
    apart = (torch.complex(*first[0]) * torch.complex(*second[0]).conj()).angle().abs()
    return float((apart < TOLERANCE_RAD).float().mean()) >= LEAST_AGREEING


def _check_reach(network: nn.Module, facts: ModelFacts, reach_px: int) -> None:
    """A tile's light must not depend on what lies beyond its margin, or seams would show."""
    field = _trial_field(facts, *[4 * reach_px + 48] * 2)
    kept, seen = slice(2 * reach_px + 16, 2 * reach_px + 32), slice(reach_px + 16, 3 * reach_px + 32)
    tile = torch.zeros_like(field)
    tile[..., seen, seen] = field[..., seen, seen]
    if not _same_phases(_light_of(network, field)[..., kept, kept], _light_of(network, tile)[..., kept, kept]):
        raise _unfit(f"its light depends on pixels over {reach_px} away. Raise `reach_px`, or leave it out.")


def export_encoder(
    module: nn.Module,
    path: str | PathLike[str],
    *,
    iris: float,
    multiple: int = 1,
    reach_px: int | None = None,
    gain: float = 1.0,
) -> None:
    """Write any module as an encoder for an ideal panel, once the file is seen to give the module's own light.

    Args:
        module: From (1, 2, H, W) Re and Im of a field, to those of the light or to a (1, 1, H, W) phase in radians.
            A copy of it is exported, in `eval` mode and single precision.
        path: The ONNX file to write.
        iris: The widest that it serves, as a share of Nyquist.
        multiple: H and W are padded to a multiple of this.
        reach_px: How far an output pixel looks. With it, a CPU runs frames as tiles on all its cores.
        gain: The amplitude that it makes behind the iris, for each unit that goes in.
    """
    stated = {"holoserve_format": IDEAL_FORMAT_VERSION, "iris": float(iris), "gain": float(gain)}
    stated |= {"multiple": multiple} | ({} if reach_px is None else {"reach_px": reach_px})
    try:
        facts = msgspec.convert(stated, ModelFacts)
    except msgspec.ValidationError as error:
        raise _unfit(f"{error}.") from None
    network = _GivingLight(copy.deepcopy(module)).to("cpu", torch.float32).eval()
    traced, unseen = (
        _trial_field(facts, 8 * multiple + 32, 8 * multiple + 48),
        _trial_field(facts, 16 * multiple + 70, 40),
    )
    expected = _light_of(network, unseen)
    if reach_px is not None:
        _check_reach(network, facts, reach_px)
    try:
        content = _serialised(_traced(network, {"field": traced}, "light", multiple, planes=1), stated)
    except torch.onnx.OnnxExporterError as error:
        raise _unfit(f"torch can't write it as ONNX for panels of any size. {error.__cause__ or error}") from error
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(content)
        if not _same_phases(torch.from_numpy(OnnxModel(scratch).run(unseen.numpy())), expected):
            raise _unfit("the file gives other light than the module. Is it random, or does it branch on its input?")


def export(checkpoint: Path, path: Path) -> None:
    run = TrainingRun.load(checkpoint)
    recipe, network = run.recipe, run.network
    if run.steps_done < recipe.steps:
        message = f"{checkpoint} stops at step {run.steps_done} of {recipe.steps}. Repeat its train command to finish."
        raise HoloserveError("bad_file", message)
    for module in list(network.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    facts: dict[str, Any]
    if isinstance(network, PanelNetwork):
        facts = {"holoserve_format": FORMAT_VERSION, "stages": network.stages()}
        model = _traced(network, example_inputs(), "drive", 1, planes=3)
    else:
        assert isinstance(network, Network)
        facts = {"holoserve_format": IDEAL_FORMAT_VERSION, "iris": recipe.iris, "gain": run.gain}
        facts |= {"multiple": network.multiple, "reach_px": network.reach_px, "filters": network.filters()}
        model = _traced(network, {"field": torch.zeros(1, 2, 32, 48)}, "light", network.multiple, planes=1)
    with replacing(path) as scratch:
        scratch.write_bytes(_serialised(model, facts | {"recipe": asdict(recipe)}))

"""An encoder network in an ONNX file, and the choice of one for an iris. docs/own-model.md has the contract."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import onnx
import onnxruntime
import torch
from msgspec import Meta

from holoserve.models.networks.network import Filters
from holoserve.models.networks.panel_network import PanelInputs, PanelStages, stage_weights, unrolled
from holoserve.optics.beam import Beam
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.levels import IDEAL_RESPONSE, Floats
from holoserve.optics.panel_model import PanelModel
from holoserve.protocol.errors import HoloserveError

FORMAT_VERSION = 2
IDEAL_FORMAT_VERSION = 1  # a model for an ideal panel needs nothing newer
WEIGHTS = Path(__file__).parents[1] / "weights"
IRIS_TOLERANCE = 1e-6


class _Versioned(msgspec.Struct):
    holoserve_format: Annotated[int, Meta(ge=1, le=FORMAT_VERSION)]


class ModelFacts(_Versioned):
    iris: Annotated[float, Meta(gt=0)]
    multiple: Annotated[int, Meta(ge=1, le=256)] = 1  # of which the input's sides must be
    gain: Annotated[float, Meta(gt=0)] = 1.0  # the amplitude that comes out for each unit that goes in
    reach_px: Annotated[int, Meta(ge=0)] | None = None  # how far an output pixel looks; None forbids tiling
    filters: Filters | None = None  # lets the fused kernels stand in for the graph


class _PanelFacts(_Versioned):
    stages: PanelStages


class Graph:
    """A checked ONNX file. Its `content` has planes for inputs and one output, each (1, channels, H, W)."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # tiles run side by side instead, each within the cache
        options.log_severity_level = 4  # errors are raised, and needn't be printed as well
        with _blamed_on(path):
            self.content = path.read_bytes()
            self._session = onnxruntime.InferenceSession(self.content, options, ["CPUExecutionProvider"])
            self._check(self._session.get_modelmeta().custom_metadata_map)

    def _check(self, metadata: dict[str, str]) -> None:
        raise NotImplementedError


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        message = f"Can't use the model {path}: {error}. Make one with `holoserve export`, or see docs/own-model.md."
        raise HoloserveError("bad_model", message) from None


def example_inputs() -> dict[str, torch.Tensor]:
    """For a real panel's network, by their names in ONNX."""
    panel = PanelModel((16, 24), Beam(520, 8, 0.6, (0.1, 0.2)), IDEAL_RESPONSE, Crosstalk.gaussian(0.3, 0.2))
    planes = torch.rand((1, 4, *panel.shape), generator=torch.Generator().manual_seed(0)).split([2, 1, 1], 1)
    named = dict(zip(("field", "start", "ramp"), map(torch.clone, planes), strict=True))
    return named | PanelInputs.of(panel, torch.tensor([[0.5, 0]]))._asdict()


class PanelOnnxModel(Graph):
    """For a real panel. Its weights are in its metadata too, for the kernels that stand in for the graph."""

    def _check(self, metadata: dict[str, str]) -> None:
        facts = metadata | {"stages": msgspec.json.decode(metadata["stages"])}
        self.stages = msgspec.convert(facts, _PanelFacts, strict=False).stages
        inputs = example_inputs()
        (drive,) = self._session.run(["drive"], {name: one.numpy() for name, one in inputs.items()})
        field, start, ramp, *panel = inputs.values()
        expected = unrolled(stage_weights(self.stages), field, start, ramp, PanelInputs(*panel))
        if not np.abs(drive - expected.numpy()).max() < 1e-3:
            raise ValueError("its graph and the weights in its metadata disagree")

    def given(self, inputs: PanelInputs) -> Graph:
        """With the panel's constants as weights, as TensorRT wants a convolution's."""
        model, fixed = onnx.load_from_string(self.content), copy.copy(self)
        planes = [one for one in model.graph.input if one.name not in PanelInputs._fields]
        del model.graph.input[:]
        model.graph.input.extend(planes)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(one.numpy(), name) for name, one in inputs._asdict().items()
        )
        fixed.content = model.SerializeToString()
        return fixed


class OnnxModel(Graph):
    """For an ideal panel."""

    def _check(self, metadata: dict[str, str]) -> None:
        filters = msgspec.json.decode(metadata.get("filters", "null"))
        self.facts = msgspec.convert(metadata | {"filters": filters}, ModelFacts, strict=False)
        self.run(np.zeros((1, 2, 8 * self.facts.multiple, 16 * self.facts.multiple), np.float32))

    @property
    def provider(self) -> str:
        return str(self._session.get_providers()[0])

    def padded(self, length: int) -> int:
        return self.facts.multiple * math.ceil(length / self.facts.multiple)

    def run(self, field: Floats) -> Floats:
        light: Floats = self._session.run(["light"], {"field": field})[0]
        if light.shape != field.shape or light.dtype != np.float32:
            raise HoloserveError("bad_model", f"{self.name} gave {light.dtype} {light.shape} for {field.shape}")
        if not np.isfinite(light).all():
            raise HoloserveError("bad_model", f"{self.name} gave NaN or infinity. Try another model or encoder")
        return light


def read_model(path: Path) -> OnnxModel | PanelOnnxModel:
    with _blamed_on(path):
        for_real_panel = any(entry.key == "stages" for entry in onnx.load_from_string(path.read_bytes()).metadata_props)
    return PanelOnnxModel(path) if for_real_panel else OnnxModel(path)


@cache
def shipped_panel_model() -> PanelOnnxModel:
    return PanelOnnxModel(WEIGHTS / "real-panel.onnx")


@cache
def _shipped(path: Path) -> OnnxModel:
    return OnnxModel(path)


def choose_model(iris: float, own_models: Sequence[OnnxModel]) -> OnnxModel:
    """The model made for the smallest iris that is at least this one: a larger hole than that would pass its noise."""
    if own_models:
        fitting = [model for model in own_models if model.facts.iris >= iris - IRIS_TOLERANCE]
        if fitting:
            return min(fitting, key=lambda model: model.facts.iris)
    else:
        for path in sorted(WEIGHTS.glob("iris-*.onnx")):
            if float(path.stem.removeprefix("iris-")) >= iris - IRIS_TOLERANCE:
                return _shipped(path)
    widened = math.ceil(iris * 1e3 - 1e-3) / 1e3
    raise HoloserveError(
        "no_model",
        f"No model is made for an iris as wide as {widened:g}. Run `holoserve train --iris {widened:g} -o my.pt` "
        "and `holoserve export my.pt -o my.onnx`, then list my.onnx under `models` in the rig's [encoder].",
    )

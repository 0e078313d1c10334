"""An encoder network in an ONNX file, and the choice of one for an iris. docs/encoders.md has the contract."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import onnxruntime
from msgspec import Meta

from holoserve.models.networks.network import Filters
from holoserve.optics.levels import Floats
from holoserve.protocol.errors import HoloserveError

FORMAT_VERSION = 1
WEIGHTS = Path(__file__).parents[1] / "weights"
IRIS_TOLERANCE = 1e-6


class ModelFacts(msgspec.Struct):
    holoserve_format: Annotated[int, Meta(ge=1, le=FORMAT_VERSION)]
    iris: Annotated[float, Meta(gt=0)]
    multiple: Annotated[int, Meta(ge=1, le=256)] = 1  # of which the input's sides must be
    gain: Annotated[float, Meta(gt=0)] = 1.0  # the amplitude that comes out for each unit that goes in
    reach_px: Annotated[int, Meta(ge=0)] | None = None  # how far an output pixel looks; None forbids tiling
    filters: Filters | None = None  # lets the fused kernels stand in for the graph


class OnnxModel:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # tiles run side by side instead, each within the cache
        options.log_severity_level = 4  # errors are raised, and needn't be printed as well
        try:
            self.content = path.read_bytes()
            self._session = onnxruntime.InferenceSession(self.content, options, ["CPUExecutionProvider"])
            metadata = self._session.get_modelmeta().custom_metadata_map
            filters = msgspec.json.decode(metadata.get("filters", "null"))
            self.facts = msgspec.convert(metadata | {"filters": filters}, ModelFacts, strict=False)
            self.run(np.zeros((1, 2, 8 * self.facts.multiple, 16 * self.facts.multiple), np.float32))
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            message = f"Can't use the model {path}: {error}. Make one with `holoserve export`, or see docs/encoders.md."
            raise HoloserveError("bad_model", message) from None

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

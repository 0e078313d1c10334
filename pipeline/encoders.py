"""The table of encoders."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from holoserve.models.double_phase import encode_double_phase
from holoserve.models.encoder import Encoder
from holoserve.models.near_field import NearFieldEncoder
from holoserve.models.onnx_model import OnnxModel, choose_model
from holoserve.models.orap import OrapEncoder
from holoserve.models.shuffleresnet import encode_with_network
from holoserve.pipeline.rig import Rig

# An encoder, and what it really runs on, for status.
Built = tuple[Encoder[Any], dict[str, Any]]


def _shuffleresnet(rig: Rig, own_models: Sequence[OnnxModel]) -> Built:
    models = [choose_model(beam.iris or 1, own_models) for beam in rig.beams]
    channels = [partial(encode_with_network, model) for model in models]
    runtime = {"runtime": f"onnxruntime {models[0].provider}", "models": [model.name for model in models]}
    return NearFieldEncoder(rig.panel, rig.beams, channels, rig.encoder.refine), runtime


def _double_phase(rig: Rig, own_models: Sequence[OnnxModel]) -> Built:
    channels = [encode_double_phase] * len(rig.beams)
    return NearFieldEncoder(rig.panel, rig.beams, channels, rig.encoder.refine), {"runtime": "numba"}


def _orap(rig: Rig, own_models: Sequence[OnnxModel]) -> Built:
    settings = rig.encoder
    return OrapEncoder(rig.panel, rig.beams, settings.layout, settings.start, settings.refine), {"runtime": "torch"}


ENCODERS: dict[str, Callable[[Rig, Sequence[OnnxModel]], Built]] = {
    "shuffleresnet": _shuffleresnet,
    "dpm": _double_phase,
    "orap": _orap,
}

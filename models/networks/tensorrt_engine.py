"""A model as a half-precision TensorRT engine. TensorRT-RTX has TensorRT's names, and a few more."""

import hashlib
import logging
import platform
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from holoserve.models.caches import cache_folder, note_use, read_cached, write_cached
from holoserve.models.networks.half_precision import CHANNELS, in_half_precision
from holoserve.models.networks.onnx_model import Graph
from holoserve.optics.beam import Shape
from holoserve.protocol.errors import HoloserveError

LIBRARIES = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}
CAPTURE_FLAG = "REQUIRE_USER_ALLOCATION"  # without it, TensorRT-RTX allocates as it runs, which no graph can record


log = logging.getLogger(__name__)


class TensorRt:
    def __init__(self, module: str) -> None:
        self._api: Any = import_module(module)
        self.name = f"{LIBRARIES[module]} {self._api.__version__}"
        self._logger = self._api.Logger(self._api.Logger.ERROR)

    def load(self, model: Graph, shape: Shape, device: torch.device) -> Callable[..., Tensor]:
        runtime, gpu = self._api.Runtime(self._logger), torch.cuda.get_device_name(device)
        engine = self.cached(model, shape, gpu, runtime.deserialize_cuda_engine)
        context = engine.create_execution_context()
        if context is None:
            raise self._failure(f"can't run {model.name} on the {gpu}")
        stream = torch.cuda.current_stream().cuda_stream
        if hasattr(context, "is_stream_capturable") and not context.is_stream_capturable(stream):
            raise self._failure(f"can't record {model.name} as a CUDA graph on the {gpu}")
        graph = in_half_precision(model, shape).graph
        names = [end.name for end in (*graph.input, graph.output[0])]
        result = torch.empty((1, CHANNELS[names[-1]], *shape), dtype=torch.float16, device=device)

        def run(*planes: Tensor, owners: object = (engine, runtime)) -> Tensor:
            for name, tensor in zip(names, (*planes, result), strict=True):
                context.set_tensor_address(name, tensor.data_ptr())
            if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
                raise self._failure(f"failed to run {model.name} on the {gpu}")
            return result

        return run

    def cached[Loaded](self, model: Graph, shape: Shape, gpu: str, load: Callable[[bytes], Loaded | None]) -> Loaded:
        """What `load` makes of the engine's bytes. They are built again if they are damaged, or if it refuses them."""
        graph = in_half_precision(model, shape).SerializeToString()
        key = hashlib.sha256(graph + f"{gpu} {self.name} {platform.system()} {CAPTURE_FLAG}".encode()).hexdigest()
        path = cache_folder() / f"engine_{key[:32]}.bin"
        if (plan := read_cached(path)) and (loaded := load(plan)) is not None:
            note_use(path)
            return loaded
        log.info("Building a %s engine for %s at %d x %d. This is done once.", self.name, model.name, *shape[::-1])
        plan = self._build(graph, model.name)
        if (loaded := load(plan)) is None:
            raise self._failure(f"can't load its engine on the {gpu}")
        write_cached(path, plan)
        note_use(path)
        return loaded

    def _build(self, graph: bytes, name: str) -> bytes:
        api = self._api
        builder = api.Builder(self._logger)
        network = builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = api.OnnxParser(network, self._logger)
        if not parser.parse(graph):
            raise self._failure(f"can't read {name}: {parser.get_error(0).desc()}")
        config = builder.create_builder_config()
        if hasattr(api.BuilderFlag, CAPTURE_FLAG):
            config.set_flag(getattr(api.BuilderFlag, CAPTURE_FLAG))
        if hasattr(api, "ComputeCapability") and torch.cuda.is_available():  # RTX's default leaves out some cards
            config.num_compute_capabilities = 1
            config.set_compute_capability(api.ComputeCapability.CURRENT, 0)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise self._failure(f"can't build an engine from {name}")
        return bytes(plan)

    def _failure(self, what: str) -> HoloserveError:
        return HoloserveError("no_backend", f"{self.name} {what}. Use --backend cuda.")


def installed_module() -> str | None:
    return next((module for module in LIBRARIES if find_spec(module)), None)


@cache  # the library keeps the first logger that it is given
def installed_library() -> TensorRt:
    module = installed_module()
    if module is None:
        remedy = 'In the checkout, run: pip install ".[tensorrt-rtx]" for an RTX card, or ".[tensorrt]" for another'
        raise HoloserveError("no_backend", f"TensorRT is not installed. {remedy}.")
    return TensorRt(module)

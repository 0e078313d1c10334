"""Running a model's ONNX graph with torch alone, in half precision, on any device.

It lets users' own models run on a GPU with no TensorRT, inside the frame's CUDA graph. ONNX Runtime's GPU build can't
be installed beside its CPU build, and onnx2torch is no longer kept up.
"""

from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from holoserve.models.networks.half_precision import in_half_precision
from holoserve.models.networks.onnx_model import Graph
from holoserve.models.networks.torch_operators import OPERATORS
from holoserve.optics.beam import Shape
from holoserve.protocol.errors import HoloserveError


def _in_torch(value: Any, device: torch.device) -> Any:
    if not isinstance(value, onnx.TensorProto):
        return value
    tensor = torch.tensor(numpy_helper.to_array(value))
    layout = torch.channels_last if tensor.ndim == 4 else torch.preserve_format
    return tensor.to(device, memory_format=layout) if tensor.is_floating_point() else tensor


class TorchGraph:
    def __init__(self, model: Graph, shape: Shape, device: torch.device) -> None:
        self._name, graph = model.name, in_half_precision(model, shape).graph
        self._inputs, self._output = [one.name for one in graph.input], graph.output[0].name
        self._weights = {tensor.name: _in_torch(tensor, device) for tensor in graph.initializer}
        self._nodes = [
            (node, {one.name: _in_torch(onnx.helper.get_attribute_value(one), device) for one in node.attribute})
            for node in graph.node
        ]
        self._last_reader = {name: node for node, _ in self._nodes for name in node.input if name != self._output}

    def __call__(self, *planes: Tensor) -> Tensor:
        values = self._weights | dict(zip(self._inputs, planes, strict=True))
        for node, attributes in self._nodes:
            try:
                results = OPERATORS[node.op_type](*map(values.get, node.input), **attributes)
                values.update(zip(node.output, [results] if isinstance(results, Tensor) else results, strict=True))
            except (LookupError, TypeError, ValueError) as error:
                message = f"The cuda backend can't run the {node.op_type} step of {self._name} ({error!r})."
                raise HoloserveError("bad_model", f"{message} Use --backend tensorrt or --backend cpu.") from None
            for name in node.input:
                if self._last_reader.get(name) is node:
                    values.pop(name, None)
        result: Tensor = values[self._output]
        return result

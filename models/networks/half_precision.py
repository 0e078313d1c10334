"""A model's graph in half precision at one size, as the GPU backends run it.

ONNX Runtime's converter would save little: by default it keeps some operators in single precision, which TensorRT
refuses, and it doesn't fix the size.
"""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from holoserve.models.networks.onnx_model import Graph
from holoserve.optics.beam import Shape

CHANNELS = {"field": 2, "start": 1, "ramp": 1, "light": 2, "drive": 1}  # of the inputs and outputs
LARGEST = float(np.finfo(np.float16).max)


def _halve(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.FLOAT:
        halves = numpy_helper.to_array(tensor).clip(-LARGEST, LARGEST).astype(np.float16)
        tensor.CopyFrom(numpy_helper.from_array(halves, tensor.name))


def in_half_precision(model: Graph, shape: Shape) -> onnx.ModelProto:
    """Every float becomes a half, since TensorRT refuses mixed widths."""
    halved = onnx.load_from_string(model.content)
    graph = halved.graph
    for tensor in graph.initializer:
        _halve(tensor)
    for node in graph.node:
        for attribute in node.attribute:
            _halve(attribute.t)
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.FLOAT16
    del graph.value_info[:]
    weights = {tensor.name for tensor in graph.initializer}
    for ends in (graph.input, graph.output):
        names = [end.name for end in ends if end.name not in weights and end.name in CHANNELS]
        del ends[:]
        ends.extend(
            onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT16, (1, CHANNELS[name], *shape)) for name in names
        )
    return halved

"""Small models, written from the manual's contract."""

import onnx
from onnx import helper


def tiny_model(path, nodes, **constants):
    """`nodes` holds each step's operator, inputs, outputs and perhaps attributes."""
    field, light = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 2, "rows", "columns"])
        for name in ("field", "light")
    )
    steps = [helper.make_node(*node[:3], **dict(*node[3:])) for node in nodes]
    weights = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(steps, "tiny", [field], [light], weights)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {"holoserve_format": "1", "iris": "1.2"})
    onnx.save(model, path)
    return path

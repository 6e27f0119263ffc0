"""A canonical node as an ONNX model again, so that a float runtime can run it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from intone.frontend.graph import Node, Step

_OPSET, _IR_VERSION = 21, 10


def node_model(node: Node) -> bytes:
    """Its inputs, constants too, are named "0", "1" and so on, so that equal layers give equal models."""
    names = [str(position) for position in range(len(node.inputs))]
    attributes = dict(node.attributes)
    parameters = [numpy_helper.from_array(x, f"p{i}") for i, x in enumerate(_parameters(node, attributes))]
    if node.op == "Function":
        nodes = list(_function(node.attributes["steps"]))
    elif node.op == "Dense":
        nodes = [helper.make_node("MatMul", names[:2], ["xw"]), helper.make_node("Add", ["xw", "2"], ["y"])]
    else:
        nodes = [helper.make_node(node.op, names + [p.name for p in parameters], ["y"], **attributes)]
    inputs = [
        helper.make_tensor_value_info(
            name,
            TensorProto.INT64 if node.op == "Gather" and name == "1" else TensorProto.FLOAT,
            tensor.shape,
        )
        for name, tensor in zip(names, node.inputs, strict=True)
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "node", inputs, [output], parameters)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    return bytes(model.SerializeToString())


def _function(steps: Sequence[Step]) -> Iterator[NodeProto]:
    for number, step in enumerate(steps, 1):
        names = [str(x) if isinstance(x, int) else f"{number}.{i}" for i, x in enumerate(step.arguments)]
        for name, argument in zip(names, step.arguments, strict=True):
            if isinstance(argument, float):
                yield helper.make_node("Constant", [], [name], value_float=argument)
        yield helper.make_node(
            step.op, names, ["y" if number == len(steps) else str(number)], **step.attributes
        )


def _parameters(node: Node, attributes: dict[str, Any]) -> list[np.ndarray[Any, Any]]:
    """What ONNX takes as inputs, which is taken out of `attributes`."""
    shape = np.array(node.output.shape, np.int64)
    match node.op:
        case "Reshape" | "Expand":
            return [shape]
        case "Clip":
            return [np.array(attributes.pop(name), np.float32) for name in ("min", "max")]
        case "Pad":
            return [np.array(attributes.pop("pads"), np.int64), np.array(attributes.pop("value"), np.float32)]
        case "Slice":
            starts, steps = (np.array(attributes.pop(name), np.int64) for name in ("starts", "steps"))
            ends = starts + steps * shape
            return [starts, np.where(ends < 0, np.iinfo(np.int64).min, ends), np.arange(len(shape)), steps]
    return [np.array(attributes.pop("axes"), np.int64)] if "axes" in attributes else []

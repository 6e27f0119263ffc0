"""A QONNX model in standard operators, which is the only form in which the peers can time it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intone.core.channels import Array
from intone.importers.onnx.operators.qonnx import code_range

_OPSET = 13  # with Round, and Clip's limits as inputs
_SPELLED = ("Quant", "IntQuant", "BipolarQuant")


def has_qonnx(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _SPELLED for node in model.graph.node)


def in_standard_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    """Other rounding modes and other QONNX operators stay, and the peers then refuse the model."""
    own = {entry.domain: entry.version for entry in model.opset_import}
    model.opset_import.extend(
        helper.make_opsetid(x, 1) for x in {n.domain for n in model.graph.node} - {*own}
    )
    if own[""] < _OPSET:
        model = onnx.version_converter.convert_version(model, _OPSET)
    constants = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    nodes = [part for node in model.graph.node for part in list(_spelled(node, constants)) or [node]]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def _spelled(node: onnx.NodeProto, constants: Mapping[str, Array]) -> Iterator[onnx.NodeProto]:
    given = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    if node.op_type not in _SPELLED or given.get("rounding_mode", b"ROUND").upper() != b"ROUND":
        return
    (y,) = node.output

    def step(result: str, op: str, *inputs: str, **attributes: Any) -> onnx.NodeProto:
        names = [f"{y}/{name}" for name in inputs]
        return helper.make_node(op, names, [f"{y}/{result}" if result else y], **attributes)

    for own, name in zip(("x", "scale", "zero point"), node.input, strict=False):
        yield helper.make_node("Cast", [name], [f"{y}/{own}"], to=onnx.TensorProto.FLOAT)
    bits = 1 if node.op_type == "BipolarQuant" else int(np.max(constants[node.input[3]]))
    if bits == 1 and given.get("signed", 1):
        yield from (step("zero", "Constant", value_float=0.0), step("is below", "Less", "x", "zero"))
        yield from (step("minus", "Neg", "scale"), step("", "Where", "is below", "minus", "scale"))
        return
    low, high = map(float, code_range(bits, given.get("signed", 1), given.get("narrow", 1)))
    yield from (step("low", "Constant", value_float=low), step("high", "Constant", value_float=high))
    yield from (step("steps", "Div", "x", "scale"), step("moved", "Add", "steps", "zero point"))
    yield from (step("whole", "Round", "moved"), step("code", "Clip", "whole", "low", "high"))
    yield from (step("centred", "Sub", "code", "zero point"), step("", "Mul", "centred", "scale"))

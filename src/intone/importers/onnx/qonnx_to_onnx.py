"""A QONNX model in standard operators, step by step as QONNX defines its own, for ONNX Runtime to run."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intone.core.channels import Array
from intone.errors import IntoneError

_OPSET = 13  # with Round, and with limits and axes as inputs
_OPERATORS = ("Quant", "IntQuant", "BipolarQuant", "Trunc", "MultiThreshold")


def code_range(bits: int, signed: int, narrow: int) -> tuple[int, int]:
    return (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)


def has_qonnx(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _OPERATORS for node in model.graph.node)


def in_standard_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    for node in model.graph.node:  # ONNX knows no such operator in its own domain
        node.domain = node.domain or ("qonnx.custom_op.general" if node.op_type in _OPERATORS else "")
    model.opset_import.extend(
        helper.make_opsetid(x, 1) for x in {n.domain for n in model.graph.node} - {*opsets}
    )
    constants = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    for node in (node for node in model.graph.node if node.op_type == "Constant"):
        value = helper.get_attribute_value(node.attribute[0])
        constants[node.output[0]] = (
            numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.array(value)
        )
    try:
        model = onnx.version_converter.convert_version(model, _OPSET) if opsets[""] < _OPSET else model
        shapes = _shapes(model) if any(node.op_type == "MultiThreshold" for node in model.graph.node) else {}
        nodes = [
            step
            for node in model.graph.node
            for step in (_Steps(node, constants, shapes).nodes if node.op_type in _OPERATORS else [node])
        ]
    except (RuntimeError, LookupError, onnx.version_converter.ConvertError) as error:
        raise IntoneError(f"cannot write the QONNX model in standard operators: {error!r}") from None
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def _shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """A quantizer keeps the shape of its input. An open size is 0."""
    plain = copy.deepcopy(model)
    for node in (node for node in plain.graph.node if node.op_type in _OPERATORS):
        node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
    graph = onnx.shape_inference.infer_shapes(plain).graph
    return {
        x.name: [n.dim_value for n in x.type.tensor_type.shape.dim] for x in (*graph.input, *graph.value_info)
    }


class _Steps:
    def __init__(
        self, node: onnx.NodeProto, constants: Mapping[str, Array], shapes: Mapping[str, list[int]]
    ) -> None:
        self.nodes, self._node, self._constants = list[onnx.NodeProto](), node, constants
        self._given = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        x = self._apply("Cast", node.input[0], to=onnx.TensorProto.FLOAT)
        if node.op_type == "MultiThreshold":
            self._counted(x, shapes.get(node.input[0], []))
        elif node.op_type == "BipolarQuant":
            self._apply("Mul", self._sign(x), self._input(1))
        else:
            steps = self._shifted(self._apply("Div", x, self._input(1)), "Add")
            (self._truncated if node.op_type == "Trunc" else self._quantized)(steps)
        self.nodes[-1].output[0] = node.output[0]

    def _apply(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or a constant. A list is one of integers."""
        arrays = (
            x if isinstance(x, str) else np.asarray(x, "i8" if isinstance(x, list) else "f4") for x in inputs
        )
        names = [
            x if isinstance(x, str) else self._apply("Constant", value=numpy_helper.from_array(x))
            for x in arrays
        ]
        self.nodes.append(
            helper.make_node(op, names, [f"{self._node.output[0]}/{len(self.nodes)}"], **attributes)
        )
        return str(self.nodes[-1].output[0])

    def _input(self, position: int) -> Array:
        return self._constants[self._node.input[position]]

    def _shifted(self, x: str, op: str, divisor: Any = 1) -> str:
        return self._apply(op, x, self._input(2) / divisor) if self._input(2).any() else x

    def _sign(self, x: str) -> str:
        return self._apply("Where", self._apply("Less", x, 0), -1, 1)

    def _clipped(self, x: str, bits: Array, narrow: int) -> str:
        limits = code_range(int(bits.max()), self._given.get("signed", 1), self._given.get("narrow", narrow))
        return self._apply("Clip", x, *limits)

    def _rounded(self, x: str, default: bytes) -> str:
        mode = self._given.get("rounding_mode", default).decode().upper()
        if op := {"ROUND": "Round", "HALF_EVEN": "Round", "FLOOR": "Floor", "CEIL": "Ceil"}.get(mode):
            return self._apply(op, x)
        op, addend = {
            "UP": ("Ceil", 0),
            "DOWN": ("Floor", 0),
            "HALF_UP": ("Floor", 0.5),
            "HALF_DOWN": ("Ceil", -0.5),
        }[mode]
        size = self._apply(op, self._apply("Add", self._apply("Abs", x), addend))
        return self._apply("Mul", self._apply("Sign", x), size)

    def _quantized(self, steps: str) -> None:
        is_bipolar = self._input(3).max() == 1 and self._given.get("signed", 1)
        codes = (
            self._sign(steps)
            if is_bipolar
            else self._rounded(self._clipped(steps, self._input(3), 1), b"ROUND")
        )
        self._apply("Mul", self._shifted(codes, "Sub"), self._input(1))

    def _truncated(self, steps: str) -> None:
        """Its second version has a sixth input, and clamps."""
        is_first, whole = len(self._node.input) < 6, self._apply("Round", steps)
        bits = (
            self._input(3) - self._input(4) if is_first else np.rint(np.log2(self._input(4) / self._input(1)))
        )
        fewer = self._apply("Div", whole, 2.0**bits)
        codes = self._rounded(fewer if is_first else self._clipped(fewer, self._input(5), 0), b"FLOOR")
        self._apply(
            "Mul",
            self._shifted(codes, "Sub", 1 if is_first else 2.0**bits),
            self._input(1 if is_first else 4),
        )

    def _counted(self, x: str, shape: list[int]) -> None:
        limits, layout = self._input(1), self._given.get("data_layout", b"")
        is_last = layout.endswith(b"C") if layout else shape[2:] == [len(limits)]
        rows = self._apply(
            "Reshape", x, [-1, len(limits), 1, 1] if is_last or len(limits) == 1 else [0, 0, -1, 1]
        )
        reached = self._apply(
            "Cast", self._apply("GreaterOrEqual", rows, limits[:, None]), to=onnx.TensorProto.FLOAT
        )
        count = self._apply("Reshape", self._apply("ReduceSum", reached, [-1]), self._apply("Shape", x))
        self._apply(
            "Add", self._apply("Mul", count, self._given.get("out_scale", 1)), self._given.get("out_bias", 0)
        )

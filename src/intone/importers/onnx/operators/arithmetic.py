"""Elementwise arithmetic."""

import functools
import math

import numpy as np

from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import Item, OnnxNode, imports

_TRAINING = "it is in training mode; export the model in evaluation mode"


@imports("Add", "Sum", integers="wide")
def add(node: OnnxNode) -> Operand:
    return functools.reduce(node.add, node.operands)


@imports("Sub", integers="wide")
def subtract(node: OnnxNode) -> Operand:
    return node.subtract(*node.operands)


@imports("Mul", integers="wide")
def multiply(node: OnnxNode) -> Operand:
    return node.multiply(*node.operands)


@imports("Mean")
def mean(node: OnnxNode) -> Operand:
    return node.multiply(add(node), 1 / len(node.inputs))


@imports("Reciprocal", limits="Saturates near 0.")
def reciprocal(node: OnnxNode) -> Operand:
    return node.emit(ops.Div(), constant(1.0), node.input(0))


@imports("Neg", integers="wide")
def negate(node: OnnxNode) -> Operand:
    return node.multiply(node.input(0), -1)


@imports("Relu", integers="any")
def relu(node: OnnxNode) -> Operand:
    return node.clip(node.input(0), low=0.0)


@imports("Clip", integers="any")
def clip(node: OnnxNode) -> Operand:
    x, limits = node.input(0), [node.optional(1), node.optional(2)]
    if any(limit and limit.data is None for limit in limits):
        for op, limit in zip((ops.Max(), ops.Min()), limits, strict=True):
            x = _extreme(node, op, x, node.reshape(limit, ())) if limit else x
        return x
    low, high = float(node.number("min", -math.inf, 1)), float(node.number("max", math.inf, 2))
    return node.clip(x, min(low, high), high)


@imports("Max", "Min", integers="any")
def extreme(node: OnnxNode) -> Operand:
    op = ops.Max() if node.op_type == "Max" else ops.Min()
    return functools.reduce(
        functools.partial(_extreme, node, op), sorted(node.operands, key=lambda x: x.data is not None)
    )


def _extreme(node: OnnxNode, op: ops.Op, a: Operand, b: Operand) -> Operand:
    if b.number is None or a.data is not None:
        return node.emit(op, a, b)
    return node.expand(
        node.clip(a, low=b.number) if isinstance(op, ops.Max) else node.clip(a, high=b.number), b.shape
    )


@imports("BatchNormalization", limits="Constant statistics; no training mode.")
def batch_norm(node: OnnxNode) -> Operand:
    if node.get("training_mode", 0):
        raise UnsupportedError(_TRAINING)
    x = node.input(0)
    gain, offset, mean, variance = (node.constant(i, "statistics").astype(np.float64) for i in range(1, 5))
    factor = gain / np.sqrt(variance + node.get("epsilon", 1e-5))
    shape = (*factor.shape, *[1] * (x.rank - 1 - factor.ndim))
    return node.add(
        node.multiply(x, constant(factor.reshape(shape))), constant((offset - mean * factor).reshape(shape))
    )


@imports("Identity", moves=True)
def identity(node: OnnxNode) -> list[Item | None]:
    return list(node.inputs)


@imports("Dropout", moves=True, limits="No training mode.")
def dropout(node: OnnxNode) -> list[Operand]:
    if node.get("training_mode", False, 2) and node.get("ratio", 0.5, 1):
        raise UnsupportedError(_TRAINING)
    return [node.input(0), node.expand(constant(True), node.input(0).shape)]

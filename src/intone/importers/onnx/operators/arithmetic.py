"""Elementwise arithmetic."""

import functools
import math

import numpy as np

from intone.importers.onnx.loops import MOST_STEPS
from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, constant, imports, operand
from intone.importers.onnx.operators.norms import quotient


@imports("Add", "Sub", "Sum", integers="wide")
def add(node: OnnxNode) -> Operand:
    op = "Add" if node.source.op_type == "Sum" else node.source.op_type
    return functools.reduce(functools.partial(node.binary, op), map(node.input, range(len(node.inputs))))


@imports("Mul", integers="wide")
def multiply(node: OnnxNode) -> Operand:
    a, b = node.input(0), node.input(1)
    for x, factor in ((a, b), (b, a)):
        division = node.producer(factor.tensor, "Div")
        dividend = division.inputs[0].data if division else None
        if division and x.data is None and dividend is not None and np.array_equal(dividend.ravel(), [1]):
            return quotient(node, x, operand(division.inputs[1]))
    return node.binary("Mul", a, b)


@imports("Mean")
def mean(node: OnnxNode) -> Operand:
    return node.binary(
        "Mul", node.decompose("Sum", *filter(None, node.inputs)), constant(1 / len(node.inputs))
    )


@imports("Reciprocal", limits="Saturates near 0.")
def reciprocal(node: OnnxNode) -> Operand:
    return quotient(node, constant(1.0), node.input(0))


@imports("Neg", integers="wide")
def negate(node: OnnxNode) -> Operand:
    return node.binary("Mul", node.input(0), constant(-1.0))


@imports("Relu", integers="any")
@imports("Clip", integers="any", limits="Constant limits.")
def clip(node: OnnxNode) -> Operand:
    x, floor = node.input(0), 0.0 if node.source.op_type == "Relu" else -math.inf
    low, high = (
        float(np.ravel(limit)[0]) for limit in (node.get("min", floor, 1), node.get("max", math.inf, 2))
    )
    return node.emit("Clip", [x], x.shape, min=min(low, high), max=high)


@imports("BatchNormalization", limits="Constant statistics; no training mode.")
def batch_norm(node: OnnxNode) -> Operand:
    if node.get("training_mode", 0):
        raise RefusedError("it is in training mode; export the model in evaluation mode")
    x = node.input(0)
    gain, offset, mean, variance = (node.constant(i, "statistics").astype(np.float64) for i in range(1, 5))
    factor = gain / np.sqrt(variance + node.get("epsilon", 1e-5))
    shape = (*factor.shape, *[1] * (x.rank - 1 - factor.ndim))
    scaled = node.binary("Mul", x, constant(factor.reshape(shape)))
    return node.binary("Add", scaled, constant((offset - mean * factor).reshape(shape)))


@imports("Identity", integers="any")
@imports("Dropout", integers="any", limits="No training mode, and no mask as an output.")
def identity(node: OnnxNode) -> Operand:
    if node.get("training_mode", False, 2):
        raise RefusedError("it is in training mode; export the model in evaluation mode")
    return node.input(0)


@imports("Max", "Min", integers="any")
def extreme(node: OnnxNode) -> Operand:
    op = node.source.op_type

    def of_two(a: Operand, b: Operand) -> Operand:
        if b.data is None or b.data.min() != b.data.max():
            return node.elementwise(op, a, b)
        limit = float(b.data.flat[0])
        return node.expand(node.clip(a, low=limit) if op == "Max" else node.clip(a, high=limit), b.shape)

    return functools.reduce(of_two, sorted(filter(None, node.inputs), key=lambda x: x.data is not None))


@imports("If", integers="any", limits="Constants and shapes must decide its condition.")
def branch(node: OnnxNode) -> Operand:
    """One that they decide is gone by now."""
    raise RefusedError("its condition depends on the data, so compute both branches and choose with Where")


@imports(
    "Loop",
    "Scan",
    integers="any",
    limits=f"Unrolled: a constant length of 1 to {MOST_STEPS}, and no early exit. Scan needs opset 9.",
)
def loop(node: OnnxNode) -> Operand:
    """One that can be unrolled is gone by now."""
    raise RefusedError(f"it must run for a constant number of steps, from 1 to {MOST_STEPS}")

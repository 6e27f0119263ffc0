"""Elementwise arithmetic."""

import functools
import math

import numpy as np
import onnx_ir

from intone.frontend.readers.norms import quotient
from intone.frontend.reading import Operand, Reading, RefusedError, constant, operand, reads


@reads("Add", "Sub", "Sum", integers="wide")
def add(node: Reading) -> Operand:
    op = "Add" if node.source.op_type == "Sum" else node.source.op_type
    return functools.reduce(functools.partial(node.binary, op), map(node.input, range(len(node.inputs))))


@reads("Mul", integers="wide")
def multiply(node: Reading) -> Operand:
    a, b = node.input(0), node.input(1)
    for x, factor in ((a, b), (b, a)):
        division = node.producer(factor.tensor, "Div")
        dividend = division.inputs[0].data if division else None
        if division and x.data is None and dividend is not None and np.array_equal(dividend.ravel(), [1]):
            return quotient(node, x, operand(division.inputs[1]))
    return node.binary("Mul", a, b)


@reads("Div")
def divide(node: Reading) -> Operand:
    x, divisor = node.input(0), node.input(1)
    if divisor.data is None:
        return quotient(node, x, divisor)
    if not divisor.data.all():
        raise RefusedError("it divides by zero")
    return node.binary("Mul", x, constant(1 / divisor.data.astype(np.float64)))


@reads("Reciprocal")
def reciprocal(node: Reading) -> Operand:
    return quotient(node, constant(1.0), node.input(0))


@reads("Neg", integers="wide")
def negate(node: Reading) -> Operand:
    return node.binary("Mul", node.input(0), constant(-1.0))


@reads("Relu", "Clip", integers="any")
def clip(node: Reading) -> Operand:
    x, floor = node.input(0), 0.0 if node.source.op_type == "Relu" else -math.inf
    low, high = (
        float(np.ravel(limit)[0]) for limit in (node.get("min", floor, 1), node.get("max", math.inf, 2))
    )
    return node.emit("Clip", [x], x.shape, min=min(low, high), max=high)


@reads("BatchNormalization")
def batch_norm(node: Reading) -> Operand:
    if node.get("training_mode", 0):
        raise RefusedError("it is in training mode; export the model in evaluation mode")
    x = node.input(0)
    gain, offset, mean, variance = (node.constant(i, "statistics").astype(np.float64) for i in range(1, 5))
    factor = gain / np.sqrt(variance + node.get("epsilon", 1e-5))
    shape = (*factor.shape, *[1] * (x.rank - 1 - factor.ndim))
    scaled = node.binary("Mul", x, constant(factor.reshape(shape)))
    return node.binary("Add", scaled, constant((offset - mean * factor).reshape(shape)))


@reads("Identity", "Dropout", integers="any")
def identity(node: Reading) -> Operand:
    if node.get("training_mode", False, 2):
        raise RefusedError("it is in training mode; export the model in evaluation mode")
    return node.input(0)


@reads("Max", "Min", integers="any")
def limit(node: Reading) -> Operand:
    variables = [x for x in node.inputs if x and x.data is None]
    numbers = [x.data for x in node.inputs if x and x.data is not None]
    if len(variables) != 1 or any(x.min() != x.max() for x in numbers):
        raise RefusedError("all of its inputs but one must be single constant numbers")
    x, limits = variables[0], [float(x.flat[0]) for x in numbers]
    low = max(limits, default=-math.inf) if node.source.op_type == "Max" else -math.inf
    high = min(limits, default=math.inf) if node.source.op_type == "Min" else math.inf
    shape = np.broadcast_shapes(*(own.shape for own in numbers))
    return node.expand(node.emit("Clip", [x], x.shape, min=low, max=high), shape)


@reads("Cast", integers="any")
def cast(node: Reading) -> Operand:
    x, to, given = node.input(0), onnx_ir.DataType(node.get("to")), node.source.inputs[0]
    own = given.dtype if given else None
    if to == onnx_ir.DataType.BOOL:
        return x if own == to else node.negated(node.negated(x))
    if to.is_floating_point() and to.bitwidth >= 16:
        return Operand(x.tensor, x.shape)
    if to.is_integer() and x.is_integer and (to.bitwidth >= 32 or own in (to, onnx_ir.DataType.BOOL)):
        return x
    raise RefusedError("it must give a float of 16 bits or more, a bool, or from integers, 32 bits or more")

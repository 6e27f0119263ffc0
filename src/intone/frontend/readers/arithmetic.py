"""Elementwise operators, and Softmax."""

import functools
import math

import numpy as np
import onnx_ir

from intone.frontend.reading import Operand, Reading, RefusedError, axis_in, constant, reads


@reads("Add", "Sub", "Mul", "Sum")
def binary(node: Reading) -> Operand:
    op = "Add" if node.source.op_type == "Sum" else node.source.op_type
    return functools.reduce(functools.partial(node.binary, op), map(node.input, range(len(node.inputs))))


@reads("Div")
def divide(node: Reading) -> Operand:
    divisor = node.constant(1, "divisor")
    if not divisor.all():
        raise RefusedError("it divides by zero")
    return node.binary("Mul", node.input(0), constant(1 / divisor.astype(np.float64)))


@reads("Neg")
def negate(node: Reading) -> Operand:
    return node.binary("Mul", node.input(0), constant(-1.0))


@reads("Relu", "Clip")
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


@reads("Identity", "Dropout", integers=True)
def identity(node: Reading) -> Operand:
    if node.get("training_mode", False, 2):
        raise RefusedError("it is in training mode; export the model in evaluation mode")
    return node.input(0)


@reads("Cast", integers=True)
def cast(node: Reading) -> Operand:
    x = node.input(0)
    if (
        not onnx_ir.DataType(node.get("to")).is_floating_point()
        or onnx_ir.DataType(node.get("to")).bitwidth < 16
    ):
        raise RefusedError("only casts to a float of 16 bits or more are supported")
    return Operand(x.tensor, x.shape)


@reads("Softmax")
def softmax(node: Reading) -> Operand:
    x = node.input(0)
    axis = axis_in(node.get("axis", -1 if node.opset >= 13 else 1), x.rank)
    # Before opset 13, the axis and all after it count as one.
    rows = x if node.opset >= 13 else node.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return node.reshape(node.emit("Softmax", [rows], rows.shape, axis=axis), x.shape)

"""Whole numbers: rounding to them, dividing them, and Cast."""

import dataclasses

import numpy as np
import onnx_ir

from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, constant, imports
from intone.importers.onnx.operators.norms import quotient


@imports("Floor", "Round")
def rounded(node: OnnxNode) -> Operand:
    return node.elementwise(node.source.op_type, node.input(0))


@imports("Ceil")
def ceil(node: OnnxNode) -> Operand:
    return _negative(node, node.elementwise("Floor", _negative(node, node.input(0))))


def _negative(node: OnnxNode, x: Operand) -> Operand:
    return node.binary("Mul", x, constant(-1.0))


def _truncated(node: OnnxNode, x: Operand) -> Operand:
    parts = (node.elementwise("Floor", node.clip(own, low=0.0)) for own in (x, _negative(node, x)))
    return node.binary("Sub", *parts)


@imports("Sign", integers="any")
def sign(node: OnnxNode) -> Operand:
    x, zero = node.input(0), constant(0)
    y = node.binary("Sub", node.elementwise("Less", zero, x), node.elementwise("Less", x, zero))
    return dataclasses.replace(y, is_integer=x.is_integer)


@imports("Div", integers="any", limits="A divisor of 0 saturates, or gives 0 if it is a whole number.")
def divide(node: OnnxNode) -> Operand:
    x, divisor = _dividend_and_divisor(node)
    if not x.is_integer:
        return _ratio(node, x, divisor)
    return node.emit("Quotient", *_broadcasting(node, x, divisor), truncates=True)


@imports("Mod", integers="any", limits="An integer modulo 0 is that integer.")
def remainder(node: OnnxNode) -> Operand:
    (x, divisor), truncates = _dividend_and_divisor(node), bool(node.get("fmod", 0))
    if x.is_integer:
        return node.emit("Remainder", *_broadcasting(node, x, divisor), truncates=truncates)
    ratio = _ratio(node, x, divisor)
    times = _truncated(node, ratio) if truncates else node.elementwise("Floor", ratio)
    return node.binary("Sub", x, node.binary("Mul", times, divisor))


def _dividend_and_divisor(node: OnnxNode) -> tuple[Operand, Operand]:
    x, divisor = node.input(0), node.input(1)
    if divisor.data is not None and not divisor.data.all():
        raise RefusedError("it divides by zero")
    return x, divisor


def _broadcasting(node: OnnxNode, *operands: Operand) -> tuple[list[Operand], tuple[int, ...]]:
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return [node.with_rank(x, len(shape)) for x in operands], shape


def _ratio(node: OnnxNode, x: Operand, divisor: Operand) -> Operand:
    if divisor.data is None:
        return quotient(node, x, divisor)
    return node.binary("Mul", x, constant(1 / divisor.data.astype(np.float64)))


@imports(
    "Cast",
    "CastLike",
    integers="any",
    limits="To floats of 16 bits or more, bool, and integers of 8 bits "
    "or more. An integer wraps around; a float outside the range saturates.",
)
def cast(node: OnnxNode) -> Operand:
    x, (given, *like) = node.input(0), node.source.inputs
    to = like[0].dtype if like and like[0] else onnx_ir.DataType(node.get("to"))
    own = given.dtype if given else None
    if to == onnx_ir.DataType.BOOL:
        return x if own == to else node.negated(node.negated(x))
    if to and to.is_floating_point() and to.bitwidth >= 16:
        return Operand(x.tensor, x.shape)
    if not to or not to.is_integer() or to.bitwidth < 8:
        raise RefusedError("it must give a float of 16 bits or more, a bool, or an integer of 8 bits or more")
    least, most = int(to.min), int(to.max)
    if not x.is_integer:
        y = _truncated(node, x if to.bitwidth >= 32 else node.clip(x, least, most))
        return dataclasses.replace(y, is_integer=True)
    if to.bitwidth >= 32 or own in (to, onnx_ir.DataType.BOOL):
        return x
    shifted = _broadcasting(node, node.binary("Add", x, constant(-least)), constant(most - least + 1))
    return node.binary("Add", node.emit("Remainder", *shifted, truncates=False), constant(least))

"""Whole numbers: rounding to them, dividing them, and Cast."""

import numpy as np
import onnx_ir

from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, imports


@imports("Ceil")
def ceil(node: OnnxNode) -> Operand:
    return node.multiply(node.emit(ops.Floor(), node.multiply(node.input(0), -1.0)), -1.0)


def truncated(node: OnnxNode, x: Operand) -> Operand:
    return node.subtract(
        *(node.emit(ops.Floor(), node.clip(part, low=0.0)) for part in (x, node.multiply(x, -1.0)))
    )


@imports("Sign", integers="any")
def sign(node: OnnxNode) -> Operand:
    x, zero = node.input(0), constant(0)
    return node.subtract(node.emit(ops.Less(), zero, x), node.emit(ops.Less(), x, zero))


@imports("Div", integers="any", limits="A divisor of 0 saturates, or gives 0 if it is a whole number.")
def divide(node: OnnxNode) -> Operand:
    x, divisor = _dividend_and_divisor(node)
    return node.emit(ops.Quotient(truncates=True), x, divisor) if x.is_integer else _ratio(node, x, divisor)


@imports("Mod", integers="any", limits="An integer modulo 0 is that integer.")
def remainder(node: OnnxNode) -> Operand:
    (x, divisor), truncates = _dividend_and_divisor(node), bool(node.get("fmod", 0))
    if x.is_integer:
        return node.emit(ops.Remainder(truncates), x, divisor)
    ratio = _ratio(node, x, divisor)
    return node.subtract(
        x, node.multiply(truncated(node, ratio) if truncates else node.emit(ops.Floor(), ratio), divisor)
    )


def _dividend_and_divisor(node: OnnxNode) -> tuple[Operand, Operand]:
    x, divisor = node.operands
    if divisor.data is not None and not divisor.data.all():
        raise UnsupportedError("it divides by zero")
    return x, divisor


def _ratio(node: OnnxNode, x: Operand, divisor: Operand) -> Operand:
    if divisor.data is None or x.data is not None:
        return node.emit(ops.Div(), x, divisor)
    return node.multiply(x, constant(1 / divisor.data.astype(np.float64), shape=divisor.shape))


@imports(
    "Cast",
    "CastLike",
    integers="any",
    limits="To floats of 16 bits or more, bool, and integers of 8 bits "
    "or more. An integer wraps around; a float outside the range saturates.",
)
def cast(node: OnnxNode) -> Operand:
    x, (given, *like) = node.input(0), node.dtypes
    to = like[0] if like else onnx_ir.DataType(node.get("to"))
    if to == onnx_ir.DataType.BOOL:
        return x if given == to else node.negated(node.negated(x))
    if to and to.is_floating_point() and to.bitwidth >= 16:
        return x if x.data is None or not x.is_integer else constant(x.data.astype(np.float32), shape=x.shape)
    if not to or not to.is_integer() or to.bitwidth < 8:
        raise UnsupportedError(
            "it must give a float of 16 bits or more, a bool, or an integer of 8 bits or more"
        )
    least, most = int(to.min), int(to.max)
    if not x.is_integer:
        y = truncated(node, x if to.bitwidth >= 32 else node.clip(x, least, most))
        with np.errstate(invalid="ignore"):  # T5 casts a logarithm of 0, and never uses it
            return y if y.data is None else constant(y.data.astype(np.int64), shape=y.shape)
    if to.bitwidth >= 32 or given in (to, onnx_ir.DataType.BOOL):
        return x
    return node.add(
        node.emit(ops.Remainder(truncates=False), node.add(x, -least), constant(most - least + 1)), least
    )

"""Comparisons, logic and Where. A truth value is the number 1 or 0."""

import numpy as np

from intone.core.dims import Dim, Shape
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.importers.onnx.node import OnnxNode, axis_in, imports
from intone.importers.onnx.operators.integers import truncated


@imports("Equal", integers="any", limits="Reals are equal if their codes are.")
def equal(node: OnnxNode) -> Operand:
    return node.emit(ops.Equal(), *node.operands)


@imports("Less", "Greater", "LessOrEqual", "GreaterOrEqual", integers="any")
def order(node: OnnxNode) -> Operand:
    less = node.emit(ops.Less(), *node.operands[:: 1 if node.op_type in ("Less", "GreaterOrEqual") else -1])
    return node.negated(less) if node.op_type.endswith("OrEqual") else less


@imports("Not", integers="any")
def not_(node: OnnxNode) -> Operand:
    return node.negated(node.input(0))


@imports("And", integers="any")
def and_(node: OnnxNode) -> Operand:
    return node.both(*node.operands)


@imports("Or", integers="any")
def or_(node: OnnxNode) -> Operand:
    return node.negated(node.both(*map(node.negated, node.operands)))


@imports("Xor", integers="any")
def xor(node: OnnxNode) -> Operand:
    return node.negated(node.emit(ops.Equal(), *node.operands))


@imports("Trilu", integers="any")
def keep_triangle(node: OnnxNode) -> Operand:
    x = node.input(0)
    keep = triangle(node, x.shape[-2:], node.optional(1) or 0, bool(node.get("upper", 1)))
    return node.where(keep, x, constant(0 if x.is_integer else 0.0))


def triangle(node: OnnxNode, shape: Shape, diagonal: Operand | Dim, upper: bool) -> Operand:
    """1 on a diagonal, and above it or below."""
    rows, columns = (node.positions(size) for size in shape)
    diagonal = node.reshape(diagonal if isinstance(diagonal, Operand) else node.sizes([diagonal]), ())
    edge = node.add(node.reshape(rows, (shape[0], 1)), diagonal)
    return node.negated(node.emit(ops.Less(), *((columns, edge) if upper else (edge, columns))))


@imports("IsNaN", limits="Always false: no code stands for NaN.")
def is_nan(node: OnnxNode) -> Operand:
    """Codes hold none. Exporters ask to give a fully masked row zeros, which Softmax here does itself."""
    x = node.input(0)
    return (
        node.expand(constant(False), x.shape)
        if x.data is None
        else node.negated(node.emit(ops.Equal(), x, x))
    )


@imports("IsInf", limits="Always false: no code stands for infinity.")
def is_infinite(node: OnnxNode) -> Operand:
    x = node.input(0)
    if x.data is None:
        return node.expand(constant(False), x.shape)
    detected = np.where(x.data < 0, node.get("detect_negative", 1), node.get("detect_positive", 1))
    return constant(np.isinf(x.data) & (detected != 0), shape=x.shape)


@imports("EyeLike", integers="any")
def eye(node: OnnxNode) -> Operand:
    shape, diagonal = node.input(0).shape, node.get("k", 0)
    return node.both(*(triangle(node, shape, diagonal, upper) for upper in (False, True)))


@imports("OneHot", integers="any", limits="Constants and shapes must decide its depth.")
def one_hot(node: OnnxNode) -> Operand:
    x, depth, values = node.input(0), node.number("depth", None, 1), node.input(2)
    depth, axis = int(depth) if isinstance(depth, float) else depth, axis_in(node.get("axis", -1), x.rank + 1)
    x = node.reshape(x if x.is_integer else truncated(node, x), (*x.shape[:axis], 1, *x.shape[axis:]))
    x = node.add(x, node.multiply(node.emit(ops.Less(), x, constant(0)), node.sizes([depth])))
    classes = node.reshape(node.positions(depth), (depth, *[1] * (x.rank - 1 - axis)))
    off, on = (node.slice(values, 0, at, 1) for at in (0, 1))
    return node.where(node.emit(ops.Equal(), x, classes), on, off)


@imports("Where", integers="any")
def where(node: OnnxNode) -> Operand:
    return node.where(*node.operands)

"""Comparisons, logic and Where. A truth value is the number 1 or 0."""

import numpy as np

from intone.importers.onnx.node import OnnxNode, Operand, constant, imports


@imports("Equal", integers="any", limits="Reals are equal if their codes are.")
def equal(node: OnnxNode) -> Operand:
    return node.elementwise("Equal", node.input(0), node.input(1))


@imports("Less", "Greater", "LessOrEqual", "GreaterOrEqual", integers="any")
def order(node: OnnxNode) -> Operand:
    op, pair = node.source.op_type, (node.input(0), node.input(1))
    less = node.elementwise("Less", *(pair if op in ("Less", "GreaterOrEqual") else pair[::-1]))
    return node.negated(less) if op.endswith("OrEqual") else less


@imports("Not", integers="any")
def not_(node: OnnxNode) -> Operand:
    return node.negated(node.input(0))


@imports("And", integers="any")
def and_(node: OnnxNode) -> Operand:
    return both(node, node.input(0), node.input(1))


@imports("Or", integers="any")
def or_(node: OnnxNode) -> Operand:
    return node.negated(both(node, node.negated(node.input(0)), node.negated(node.input(1))))


@imports("Xor", integers="any")
def xor(node: OnnxNode) -> Operand:
    return node.negated(node.elementwise("Equal", node.input(0), node.input(1)))


@imports("Trilu", integers="any", limits="A constant diagonal.")
def triangle(node: OnnxNode) -> Operand:
    x, diagonal = node.input(0), int(np.ravel(node.get("k", 0, 1))[0])
    keep = (np.triu if node.get("upper", 1) else np.tril)(np.ones(x.shape[-2:], bool), diagonal)
    return node.elementwise("Where", constant(keep), x, constant(0 if x.is_integer else 0.0))


def both(node: OnnxNode, a: Operand, b: Operand) -> Operand:
    for x, other in ((a, b), (b, a)):
        if other.data is not None and other.data.all():
            return node.expand(x, other.shape)
    return node.binary("Mul", a, b)


@imports("IsNaN", limits="Always false: no code stands for NaN.")
def is_nan(node: OnnxNode) -> Operand:
    """Codes hold none. Exporters ask to give a fully masked row zeros, which Softmax here does itself."""
    return constant(np.broadcast_to(False, node.input(0).shape))


@imports("Where", integers="any")
def where(node: OnnxNode) -> Operand:
    condition, a, b = map(node.input, range(3))
    known = condition.data
    if known is not None and known.all() == known.any():
        return node.expand(a if known.all() else b, np.broadcast_shapes(condition.shape, a.shape, b.shape))
    return node.elementwise("Where", condition, a, b)

"""Sums of products."""

import numpy as np

from intone.core.window import Window
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports
from intone.importers.onnx.operators.computed_kernels import computed_conv
from intone.importers.onnx.operators.logic import triangle
from intone.importers.onnx.operators.window import read_window


@imports("Conv", limits="1-D to 3-D. Weights that are computed at run time need fixed sizes.")
def conv(node: OnnxNode) -> Operand:
    if any(x and x.data is None for x in map(node.optional, (1, 2))):
        return computed_conv(node)
    x, weights = node.input(0), node.constant(1, "weights")
    bias = node.constant(2, "bias").reshape(len(weights)) if node.optional(2) else np.zeros(len(weights))
    op = ops.Conv(read_window(node, x, weights.shape[2:]), node.get("group", 1))
    return node.emit(op, x, node.input(1), constant(bias))


@imports("Gemm")
def gemm(node: OnnxNode) -> Operand:
    def scaled(x: Operand, name: str) -> Operand:
        return x if node.get(name, 1.0) == 1 else node.multiply(x, node.get(name))

    pairs = (node.input(0), "transA"), (node.input(1), "transB")
    a, b = (node.swapped(x) if node.get(flag, 0) and x.rank > 1 else x for x, flag in pairs)
    y, addend = scaled(node.decompose("MatMul", a, b), "alpha"), node.optional(2)
    return node.add(y, scaled(addend, "beta")) if addend else y


@imports("MatMul")
def matmul(node: OnnxNode) -> Operand:
    a, b = node.operands
    y = node.matmul(node.with_rank(a, 2), node.reshape(b, (*b.shape, 1)) if b.rank == 1 else b)
    return node.reshape(y, (*y.shape[:-2], *(y.shape[i] for i, x in ((-2, a), (-1, b)) if x.rank > 1)))


@imports("CumSum", integers="wide", limits="A constant axis. The cost grows with the square of its length.")
def running_sum(node: OnnxNode) -> Operand:
    """A product with a triangle of ones. Models count positions so."""
    x = node.input(0)
    axis, is_reversed = axis_in(node.number("axis", None, 1), x.rank), node.get("reverse", 0)
    to_end = ops.Transpose((*(other for other in range(x.rank) if other != axis), axis))
    rows = node.transpose(x, to_end.order)
    diagonal = -node.get("exclusive", 0) if is_reversed else node.get("exclusive", 0)
    ones = triangle(node, (x.shape[axis],) * 2, diagonal, upper=not is_reversed)
    sums = node.emit(ops.MatMul(), *(node.with_rank(factor, max(x.rank, 2)) for factor in (rows, ones)))
    return node.transpose(node.reshape(sums, rows.shape), to_end.inverse)


@imports("CumProd", integers="wide", limits="A constant axis, of a fixed size.")
def running_product(node: OnnxNode) -> Operand:
    """Each step doubles the number of factors that a position has."""
    x, is_reversed = node.input(0), node.get("reverse", 0)
    axis = axis_in(node.number("axis", None, 1), x.rank)
    (size,) = ops.fixed([x.shape[axis]])

    def shifted(y: Operand, by: int) -> Operand:
        ones = node.expand(constant(1), (*y.shape[:axis], by, *y.shape[axis + 1 :]))
        parts = [ones, node.slice(y, axis, by * is_reversed, size - by)]
        return node.concat(parts[::-1] if is_reversed else parts, axis)

    x = shifted(x, 1) if node.get("exclusive", 0) else x
    for step in range((size - 1).bit_length()):
        x = node.multiply(x, shifted(x, 2**step))
    return x


@imports("CausalConvWithState", limits="Constant weights.")
def causal_conv(node: OnnxNode) -> list[Operand]:
    x, weights, dilation = node.input(0), node.constant(1, "weights"), node.get("dilation", 1)
    activation = node.get("activation", "none")
    if activation not in ("none", "silu", "swish") or dilation < 1:
        raise UnsupportedError("its activation or its dilation is malformed")
    window = Window(weights.shape[2:], (1,), (dilation,), (0,), (0,))
    history = window.reach[0] - 1
    whole = node.concat([node.optional(3) or node.expand(constant(0.0), (*x.shape[:2], history)), x], 2)
    bias = node.constant(2, "bias") if node.optional(2) else np.zeros(len(weights))
    y = node.emit(ops.Conv(window, len(weights)), whole, node.input(1), constant(bias))
    return [
        y if activation == "none" else node.decompose("Swish", y),
        node.slice(whole, 2, x.shape[2], history),
    ]

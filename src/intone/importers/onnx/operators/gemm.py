"""Sums of products."""

import dataclasses

import numpy as np

from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, axis_in, constant, imports, operand
from intone.importers.onnx.operators.window import read_window


@imports("Conv", limits="1-D to 3-D, with constant weights.")
def conv(node: OnnxNode) -> Operand:
    x, weights, groups = node.input(0), node.constant(1, "weights"), node.get("group", 1)
    outputs = len(weights)
    bias = node.constant(2, "bias") if node.optional(2) else np.zeros(outputs)
    if weights.ndim != x.rank or weights.shape[1] * groups != x.shape[1] or outputs % groups:
        raise RefusedError(f"its weights {list(weights.shape)} do not match its input {list(x.shape)}")
    window, positions = read_window(node, x, weights.shape[2:])
    inputs = [x, node.input(1), constant(bias.reshape(outputs))]
    return node.emit("Conv", inputs, (x.shape[0], outputs, *positions), group=groups, **window)


@imports("Gemm")
def gemm(node: OnnxNode) -> Operand:
    a, b = (
        _swapped(node, x) if node.get(flag, 0) and x.rank > 1 else x
        for x, flag in ((node.input(0), "transA"), (node.input(1), "transB"))
    )

    def scaled(x: Operand, name: str) -> Operand:
        return x if node.get(name, 1.0) == 1 else node.binary("Mul", x, constant(node.get(name)))

    y, addend = scaled(matmul(dataclasses.replace(node, inputs=[a, b])), "alpha"), node.optional(2)
    return node.binary("Add", y, scaled(addend, "beta")) if addend else y


@imports("MatMul")
def matmul(node: OnnxNode) -> Operand:
    a, b = node.input(0), node.input(1)
    left = node.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    right = node.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    y = product(node, left, right)
    return node.reshape(y, y.shape[:-2] + y.shape[-2:-1] * (a.rank > 1) + y.shape[-1:] * (b.rank > 1))


def product(node: OnnxNode, a: Operand, b: Operand) -> Operand:
    if a.shape[-1] != b.shape[-2]:
        raise RefusedError(f"the shapes {list(a.shape)} and {list(b.shape)} do not match")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if b.data is not None and max(b.shape[:-2], default=1) == 1:
        inputs = [a, node.reshape(b, b.shape[-2:]), constant(np.zeros(b.shape[-1]))]
        return node.reshape(node.emit("Dense", inputs, (*a.shape[:-1], b.shape[-1])), shape)
    if a.data is not None and b.data is None and max(a.shape[:-2], default=1) == 1:
        return _swapped(node, product(node, _swapped(node, b), _swapped(node, a)))
    softmax = node.producer(a.tensor, "Softmax")
    if softmax and softmax.attributes["axis"] == a.rank - 1:
        operands = [*map(operand, softmax.inputs), b]
        return node.emit("Attend", [node.with_rank(x, len(shape)) for x in operands], shape)
    return node.emit("MatMul", [node.with_rank(x, len(shape)) for x in (a, b)], shape)


@imports("CumSum", integers="wide", limits="A constant axis. The cost grows with the square of its length.")
def running_sum(node: OnnxNode) -> Operand:
    """A product with a triangle of ones. Models count positions so."""
    x, axis = node.input(0), axis_in(int(node.constant(1, "axis").item()), node.input(0).rank)
    order = (*(other for other in range(x.rank) if other != axis), axis)
    rows = node.with_rank(node.transpose(x, order), 2)
    ones = np.tri(x.shape[axis], k=-node.get("exclusive", 0), dtype=np.int8)
    triangle = node.with_rank(constant(ones if node.get("reverse", 0) else ones.T), rows.rank)
    sums = node.emit("MatMul", [rows, triangle], rows.shape)
    return node.transpose(node.reshape(sums, [x.shape[i] for i in order]), np.argsort(order).tolist())


def _swapped(node: OnnxNode, x: Operand) -> Operand:
    return node.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))

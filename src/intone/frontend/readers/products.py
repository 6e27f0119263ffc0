"""Conv, Gemm and MatMul."""

import numpy as np

from intone.frontend.readers.window import read_window
from intone.frontend.reading import Operand, Reading, RefusedError, constant, reads


@reads("Conv")
def conv(node: Reading) -> Operand:
    x, weights, groups = node.input(0), node.constant(1, "weights"), node.get("group", 1)
    outputs = len(weights)
    bias = node.constant(2, "bias") if node.optional(2) else np.zeros(outputs)
    if weights.ndim != x.rank or weights.shape[1] * groups != x.shape[1] or outputs % groups:
        raise RefusedError(f"its weights {list(weights.shape)} do not match its input {list(x.shape)}")
    window, positions = read_window(node, x, weights.shape[2:])
    inputs = [x, node.input(1), constant(bias.reshape(outputs))]
    return node.emit("Conv", inputs, (x.shape[0], outputs, *positions), group=groups, **window)


@reads("Gemm")
def gemm(node: Reading) -> Operand:
    a, b = (
        node.transpose(node.input(position), (1, 0) if node.get(flag, 0) else (0, 1))
        for position, flag in enumerate(("transA", "transB"))
    )

    def scaled(x: Operand, name: str) -> Operand:
        return x if node.get(name, 1.0) == 1 else node.binary("Mul", x, constant(node.get(name)))

    product, addend = scaled(_product(node, a, b), "alpha"), node.optional(2)
    return node.binary("Add", product, scaled(addend, "beta")) if addend else product


@reads("MatMul")
def matmul(node: Reading) -> Operand:
    a, b = node.input(0), node.input(1)
    left = node.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    right = node.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    y = _product(node, left, right)
    return node.reshape(y, y.shape[:-2] + y.shape[-2:-1] * (a.rank > 1) + y.shape[-1:] * (b.rank > 1))


def _product(node: Reading, a: Operand, b: Operand) -> Operand:
    if a.shape[-1] != b.shape[-2]:
        raise RefusedError(f"the shapes {list(a.shape)} and {list(b.shape)} do not match")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if b.data is not None and max(b.shape[:-2], default=1) == 1:
        inputs = [a, node.reshape(b, b.shape[-2:]), constant(np.zeros(b.shape[-1]))]
        return node.reshape(node.emit("Dense", inputs, (*a.shape[:-1], b.shape[-1])), shape)
    if a.data is not None and b.data is None and max(a.shape[:-2], default=1) == 1:
        return _swapped(node, _product(node, _swapped(node, b), _swapped(node, a)))
    return node.emit(
        "MatMul", [node.reshape(x, (1,) * (len(shape) - x.rank) + x.shape) for x in (a, b)], shape
    )


def _swapped(node: Reading, x: Operand) -> Operand:
    return node.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))

"""Softmax and Attention."""

import math

import numpy as np

from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, axis_in, constant, imports
from intone.importers.onnx.operators.gemm import product
from intone.importers.onnx.operators.masks import unmasked
from intone.importers.onnx.operators.reductions import log_sum_exp


@imports("Softmax", "LogSoftmax")
def softmax(node: OnnxNode) -> Operand:
    x = node.input(0)
    axis = axis_in(node.get("axis", -1 if node.opset >= 13 else 1), x.rank)
    # Before opset 13, the axis and all after it count as one.
    rows = x if node.opset >= 13 else node.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    if node.source.op_type != "LogSoftmax":
        return node.reshape(_softmax(node, rows, axis), x.shape)
    distances = node.binary("Sub", rows, node.reduce("ReduceMax", rows, [axis]))
    return node.reshape(node.binary("Sub", distances, log_sum_exp(node, distances, [axis])), x.shape)


def _softmax(node: OnnxNode, x: Operand, axis: int) -> Operand:
    return node.emit("Softmax", unmasked(node, x), x.shape, axis=axis)


@imports(
    "Attention",
    integers="any",
    limits="The first output only; no cache and no window. A mask is as long as the keys.",
)
def attention(node: OnnxNode) -> Operand:
    if any(node.optional(position) for position in range(4, len(node.inputs))):
        raise RefusedError("a cache of keys and values is not supported")
    known = {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap"}
    for name in sorted(node.source.attributes.keys() - known - {"softmax_precision"}):
        if node.get(name) != -1:  # the default of the windows' sizes
            raise RefusedError(f"its attribute {name} is not supported")
    counts = ("q_num_heads", "kv_num_heads", "kv_num_heads")
    q, k, v = (_by_heads(node, node.input(i), node.get(name)) for i, name in enumerate(counts))
    k, v = (_repeated(node, x, q.shape[1]) for x in (k, v))
    x = product(node, q, node.transpose(k, (0, 1, 3, 2)))
    x = node.binary("Mul", x, constant(node.get("scale", q.shape[3] ** -0.5)))
    if cap := node.get("softcap", 0.0):
        x = node.function("Tanh", node.binary("Mul", x, constant(1 / cap)))
        x = node.binary("Mul", x, constant(cap))
    if mask := node.optional(3):
        x = _with_mask(node, x, mask)
    if node.get("is_causal", 0):
        x = _with_mask(node, x, constant(np.tri(*x.shape[2:], dtype=bool)))
    y = product(node, _softmax(node, x, 3), v)
    if node.input(0).rank == 4:
        return y
    return node.reshape(node.transpose(y, (0, 2, 1, 3)), (y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))


def _by_heads(node: OnnxNode, x: Operand, heads: int | None) -> Operand:
    """[batch, heads, tokens, channels]"""
    if x.rank == 4:
        return x
    if x.rank != 3 or not heads:
        raise RefusedError("its inputs must have 4 axes, or 3 with the numbers of heads")
    return node.transpose(node.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def _repeated(node: OnnxNode, x: Operand, heads: int) -> Operand:
    """Each head of keys or values serves a group of the queries' heads."""
    batch, own, *rest = x.shape
    if own in (1, heads):
        return x
    groups = node.expand(node.reshape(x, (batch, own, 1, *rest)), (batch, own, heads // own, *rest))
    return node.reshape(groups, (batch, heads, *rest))


def _with_mask(node: OnnxNode, x: Operand, mask: Operand) -> Operand:
    if mask.shape[-1:] != x.shape[-1:]:
        raise RefusedError("its mask must be as long as its keys")
    if mask.is_integer:
        return node.elementwise("Where", mask, x, constant(-math.inf))
    return node.binary("Add", x, mask)

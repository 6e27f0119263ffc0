"""Softmax and Attention."""

import math

import numpy as np
import onnx_ir

from intone.core import dims
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports
from intone.importers.onnx.operators.logic import triangle
from intone.importers.onnx.operators.reductions import log_sum_exp


@imports("Softmax", "LogSoftmax")
def softmax(node: OnnxNode) -> Operand:
    x = node.input(0)
    axis = axis_in(node.get("axis", -1 if node.opset >= 13 else 1), x.rank)
    # Before opset 13, the axis and all after it count as one.
    rows = x if node.opset >= 13 else node.reshape(x, (*x.shape[:axis], dims.size(x.shape[axis:])))
    if node.op_type != "LogSoftmax":
        return node.reshape(_softmax(node, rows, axis), x.shape)
    distances = node.subtract(rows, node.reduce(ops.ReduceMax, rows, [axis]))
    return node.reshape(node.subtract(distances, log_sum_exp(node, distances, [axis])), x.shape)


def _softmax(node: OnnxNode, x: Operand, axis: int) -> Operand:
    return node.emit(ops.Softmax(axis), x, constant(np.ones((1,) * x.rank, bool)))


@imports(
    "Attention",
    integers="any",
    limits="The first output only; no cache and no window. A mask is as long as the keys.",
)
def attention(node: OnnxNode) -> Operand:
    if any(node.optional(position) for position in range(4, len(node.inputs))):
        raise UnsupportedError("a cache of keys and values is not supported")
    known = {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap"}
    for name in sorted(node.source.attributes.keys() - known - {"softmax_precision"}):
        if node.get(name) != -1:  # the default of the windows' sizes
            raise UnsupportedError(f"its attribute {name} is not supported")
    counts = ("q_num_heads", "kv_num_heads", "kv_num_heads")
    q, k, v = (_by_heads(node, node.input(i), node.get(name)) for i, name in enumerate(counts))
    k, v = (_repeated(node, x, q.shape[1]) for x in (k, v))
    x = node.multiply(node.matmul(q, node.swapped(k)), node.get("scale", ops.fixed(q.shape[3:])[0] ** -0.5))
    if cap := node.get("softcap", 0.0):
        x = node.multiply(node.emit(ops.Tanh(), node.multiply(x, 1 / cap)), cap)
    if mask := node.optional(3):
        ops.require_equal(mask.shape[-1:], x.shape[-1:], "its mask must be as long as its keys")
        is_flags = node.dtypes[3] == onnx_ir.DataType.BOOL
        x = node.where(mask, x, constant(-math.inf)) if is_flags else node.add(x, mask)
    if node.get("is_causal", 0):
        x = node.where(triangle(node, x.shape[2:], 0, upper=False), x, constant(-math.inf))
    y = node.matmul(_softmax(node, x, 3), v)
    if node.input(0).rank == 4:
        return y
    return node.reshape(node.transpose(y, (0, 2, 1, 3)), (y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))


def _by_heads(node: OnnxNode, x: Operand, heads: int | None) -> Operand:
    """[batch, heads, tokens, channels]"""
    if x.rank == 4:
        return x
    if x.rank != 3 or not heads:
        raise UnsupportedError("its inputs must have 4 axes, or 3 with the numbers of heads")
    return node.transpose(node.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def _repeated(node: OnnxNode, x: Operand, heads: dims.Dim) -> Operand:
    """Each head of keys or values serves a group of the queries' heads."""
    batch, fewer, *rest = x.shape
    if fewer in (1, heads):
        return x
    groups = node.expand(node.reshape(x, (batch, fewer, 1, *rest)), (batch, fewer, heads // fewer, *rest))
    return node.reshape(groups, (batch, heads, *rest))

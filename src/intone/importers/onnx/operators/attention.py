"""Softmax and Attention."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir

from intone.core import dims
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports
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


@dataclass(frozen=True)
class Scores:
    """The stages of attention's weights, each [batch, heads, queries, keys]."""

    products: Operand
    capped: Operand
    masked: Operand
    weights: Operand


@imports(
    "Attention",
    integers="any",
    limits="No empty cache as an input. The logits are no output where flags, lengths or a window mask them.",
)
def attention(node: OnnxNode) -> list[Operand]:
    counts = ("q_num_heads", "kv_num_heads", "kv_num_heads")
    q, new, v = (by_heads(node, node.input(i), node.get(name)) for i, name in enumerate(counts))
    k, v = after_past(node, node.optional(4), new), after_past(node, node.optional(5), v)
    keeps, bias, first = [], None, node.sizes([k.shape[2] - new.shape[2]])
    if mask := node.optional(3):
        is_flags = node.dtypes[3] == onnx_ir.DataType.BOOL
        if (missing := k.shape[2] - mask.shape[-1]) != 0:
            ops.require_less(0, missing, "its mask is longer than its keys")
            hidden = node.expand(constant(False if is_flags else -math.inf), (*mask.shape[:-1], missing))
            mask = node.concat([mask, hidden], mask.rank - 1)
        keeps, bias = ([mask], None) if is_flags else ([], mask)
    if lengths := node.optional(6):
        keeps.append(before(node, k.shape[2], lengths))
        first = node.subtract(_for_each_sample(node, lengths), node.sizes([q.shape[2]]))
    left, right = (node.get(f"{side}_window_size", -1) for side in ("left", "right"))
    keeps += in_window(node, q, k, first, left, 0 if node.get("is_causal", 0) else right)
    scores = scored(node, q, k, node.get("scale"), bias, keeps)
    y, mode = weighted(node, scores, v), node.get("qk_matmul_output_mode", 0)
    if mode == 2 and keeps and any(value.name for value in node.source.outputs[3:]):
        raise UnsupportedError("its masked logits are an output, and would be minus infinity")
    stage = (scores.products, scores.capped, scores.masked, scores.weights)[mode]
    return [y if node.input(0).rank == 4 else without_heads(node, y), k, v, stage]


def scored(
    node: OnnxNode,
    q: Operand,
    k: Operand,
    scale: float | None,
    bias: Operand | None,
    keeps: Sequence[Operand],
) -> Scores:
    """A key has a weight only where all of `keeps` are 1."""
    products = node.matmul(q, node.swapped(_repeated(node, k, q.shape[1])))
    products = capped = node.multiply(products, ops.fixed(q.shape[3:])[0] ** -0.5 if scale is None else scale)
    if (cap := node.get("softcap", 0.0)) > 0:
        capped = node.multiply(node.emit(ops.Tanh(), node.multiply(products, 1 / cap)), cap)
    masked = node.add(capped, bias) if bias else capped
    if keeps:
        masked = node.where(functools.reduce(node.both, keeps), masked, constant(-math.inf))
    return Scores(products, capped, masked, _softmax(node, masked, 3))


def weighted(node: OnnxNode, scores: Scores, v: Operand) -> Operand:
    return node.matmul(scores.weights, _repeated(node, v, scores.weights.shape[1]))


def in_window(node: OnnxNode, q: Operand, k: Operand, first: Operand, left: int, right: int) -> list[Operand]:
    """The keys up to so far from each query; -1 is no limit. The first query is at the key `first`."""
    if max(left, right) < 0:
        return []
    keys = node.positions(k.shape[2])
    queries = node.add(node.reshape(node.positions(q.shape[2]), (q.shape[2], 1)), first)
    limits = [(node.add(queries, -left - 1), keys)] if left >= 0 else []
    limits += [(keys, node.add(queries, right + 1))] if right >= 0 else []
    return [node.emit(ops.Less(), *pair) for pair in limits]


def before(node: OnnxNode, keys: dims.Dim, ends: Operand) -> Operand:
    """The keys before each sample's end."""
    return node.emit(ops.Less(), node.positions(keys), _for_each_sample(node, ends))


def _for_each_sample(node: OnnxNode, numbers: Operand) -> Operand:
    return node.reshape(numbers, (dims.size(numbers.shape), 1, 1, 1))


def after_past(node: OnnxNode, past: Operand | None, x: Operand) -> Operand:
    return node.concat([past, x], 2) if past else x


def by_heads(node: OnnxNode, x: Operand, heads: int | None) -> Operand:
    """[batch, heads, tokens, channels]"""
    if x.rank == 4:
        return x
    if x.rank != 3 or not heads:
        raise UnsupportedError("its inputs must have 4 axes, or 3 with the numbers of heads")
    return node.transpose(node.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def without_heads(node: OnnxNode, x: Operand) -> Operand:
    """[batch, tokens, channels]"""
    return node.reshape(node.transpose(x, (0, 2, 1, 3)), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def _repeated(node: OnnxNode, x: Operand, heads: dims.Dim) -> Operand:
    """Each head of keys or values serves a group of the queries' heads."""
    batch, fewer, *rest = x.shape
    if fewer in (1, heads):
        return x
    groups = node.expand(node.reshape(x, (batch, fewer, 1, *rest)), (batch, fewer, heads // fewer, *rest))
    return node.reshape(groups, (batch, heads, *rest))

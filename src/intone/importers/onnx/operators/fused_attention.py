"""ONNX Runtime's operators for attention. Each becomes what the nodes that it replaced would."""

from intone.core import dims
from intone.core.encoding import MASKING
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import MICROSOFT, OnnxNode, imports
from intone.importers.onnx.operators.attention import (
    after_past,
    before,
    by_heads,
    in_window,
    scored,
    weighted,
    without_heads,
)
from intone.importers.onnx.operators.gathers import gathered
from intone.importers.onnx.operators.movement import pieces
from intone.importers.onnx.operators.rotary import rotated

_SHARED = "a buffer that the past and the present share"
_MASKS = "A mask is flags on 2 or 3 axes, or one length for each sample. No shared buffer for the cache."


@imports("Attention", integers="any", domains=[MICROSOFT], limits=f"{_MASKS} No rotary embedding.")
def self_attention(node: OnnxNode) -> list[Operand]:
    node.refuse(_SHARED, attributes=["past_present_share_buffer"])
    node.refuse("its rotary embedding", attributes=["do_rotary"])
    x, weights = node.input(0), node.input(1)
    sizes = node.get("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    projections = [node.matmul(x, part) for part in pieces(node, weights, 1, sizes)]
    q, k, v = (by_heads(node, y, node.get("num_heads")) for y in _biased(node, projections, node.optional(2)))
    past = node.optional(4)
    pasts = [past and node.reshape(node.slice(past, 0, i, 1), past.shape[1:]) for i in (0, 1)]
    y, *present = _attended(node, q, k, v, pasts, node.optional(3))
    if len(node.source.outputs) == 1:
        return [y]
    return [y, node.concat([node.with_rank(part, 5) for part in present], 0)]


@imports("MultiHeadAttention", integers="any", domains=[MICROSOFT], limits=f"{_MASKS} No packed inputs.")
def multi_head_attention(node: OnnxNode) -> list[Operand]:
    node.refuse(_SHARED, 8, 9)
    if not (node.optional(1) and node.optional(2)):
        raise UnsupportedError("its queries, keys and values must be three inputs")
    given = _biased(node, [node.input(i) for i in range(3)], node.optional(3))
    q, k, v = (by_heads(node, x, node.get("num_heads")) for x in given)
    return _attended(node, q, k, v, [node.optional(6), node.optional(7)], node.optional(4))


@imports(
    "GroupQueryAttention",
    integers="any",
    domains=[MICROSOFT],
    limits="Whole sequences: no cache. No position ids, sinks or normalised heads.",
)
def group_query_attention(node: OnnxNode) -> list[Operand]:
    if any(past and 0 not in past.shape for past in (node.optional(3), node.optional(4))):
        raise UnsupportedError("a cache of keys and values is not supported")
    for position in (9, *range(11, len(node.inputs))):
        node.refuse(f"its input {position}", position)
    if node.get("smooth_softmax", -1) > 0:
        raise UnsupportedError("its smooth softmax is not supported")
    x, counts = node.input(0), [node.get("num_heads"), *[node.get("kv_num_heads")] * 2]
    sizes = [x.shape[2] // sum(counts) * count for count in counts]
    given = [node.input(i) for i in range(3)] if node.optional(1) else pieces(node, x, 2, sizes)
    q, k, v = (by_heads(node, part, count) for part, count in zip(given, counts, strict=True))
    ops.require_equal([q.shape[2]], [k.shape[2]], "it must have as many keys as queries")
    if node.get("do_rotary", 0):
        cos, sin = (gathered(node, node.input(i), 0, node.positions(q.shape[2])) for i in (7, 8))
        q, k = (rotated(node, part, cos, sin, node.get("rotary_interleaved", 0)) for part in (q, k))
    left, right = node.get("local_window_size", -1) - 1, 0 if node.get("causal", 1) else -1
    keeps = [
        before(node, k.shape[2], node.add(node.input(5), 1)),
        *in_window(node, q, k, constant(0), left, right),
    ]
    scores = scored(node, q, k, node.get("scale") or None, node.optional(10), keeps)
    return [without_heads(node, weighted(node, scores, v)), k, v]


def _biased(node: OnnxNode, qkv: list[Operand], bias: Operand | None) -> list[Operand]:
    """Keys and values that come by heads are from a cache, and have theirs already."""
    if bias is None:
        return qkv
    parts = pieces(node, bias, 0, [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in qkv])
    return [node.add(x, part) if x.rank == 3 else x for x, part in zip(qkv, parts, strict=True)]


def _attended(
    node: OnnxNode, q: Operand, k: Operand, v: Operand, pasts: list[Operand | None], mask: Operand | None
) -> list[Operand]:
    """The result, and all the keys and values."""
    first = node.sizes([pasts[0].shape[2] if pasts[0] else 0])
    k, v = (after_past(node, past, x) for past, x in zip(pasts, (k, v), strict=True))
    keeps = [_unmasked(node, mask, k.shape[0], k.shape[2])] if mask else []
    keeps += in_window(node, q, k, first, -1, 0 if node.get("unidirectional", 0) else -1)
    scores = scored(node, q, k, node.get("scale") or None, node.optional(5), keeps)
    return [without_heads(node, weighted(node, scores, v)), k, v]


def _unmasked(node: OnnxNode, mask: Operand, batch: dims.Dim, keys: dims.Dim) -> Operand:
    if node.get("mask_filter_value", -MASKING) > -MASKING:
        raise UnsupportedError(f"its mask_filter_value must be {-MASKING:g} or less")
    if mask.shape == (batch,):
        return before(node, keys, mask)
    if mask.rank not in (2, 3):
        raise UnsupportedError("its mask must be flags on 2 or 3 axes, or one length for each sample")
    if mask.shape[1:] == (1,):  # it lowers all of a query's logits alike
        return constant(True)
    rows = mask.shape[1] if mask.rank == 3 else 1
    return node.emit(ops.Less(), constant(0), node.reshape(mask, (mask.shape[0], 1, rows, mask.shape[-1])))

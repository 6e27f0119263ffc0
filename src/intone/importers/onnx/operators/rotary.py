"""RotaryEmbedding, as ONNX and as ONNX Runtime define it."""

from intone.core import dims
from intone.graph import ops
from intone.graph.builder import Operand
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import MICROSOFT, OnnxNode, imports
from intone.importers.onnx.operators.attention import by_heads, without_heads
from intone.importers.onnx.operators.gathers import gathered


@imports("RotaryEmbedding", integers="any")
def rotary_embedding(node: OnnxNode) -> Operand:
    x, tables, positions = node.input(0), [node.input(1), node.input(2)], node.optional(3)
    cos, sin = (gathered(node, table, 0, positions) if positions else table for table in tables)
    return _embedded(node, by_heads(node, x, node.get("num_heads")), cos, sin)


@imports("RotaryEmbedding", integers="any", domains=[MICROSOFT], limits="No packed batches, and no scale.")
def fused_rotary_embedding(node: OnnxNode) -> Operand:
    node.refuse("a packed batch", attributes=["is_packed_batching"])
    if node.get("scale", 1.0) != 1:
        raise UnsupportedError("its scale must be 1")
    x, positions, *tables = node.operands
    x = by_heads(node, x, node.get("num_heads") or ops.fixed([x.shape[-1] // (2 * tables[0].shape[1])])[0])
    if positions.rank < 2:  # that of the first token
        positions = node.add(node.positions(x.shape[2]), positions)
    return _embedded(node, x, *(gathered(node, table, 0, positions) for table in tables))


def _embedded(node: OnnxNode, x: Operand, cos: Operand, sin: Operand) -> Operand:
    half = (node.get("rotary_embedding_dim") or x.shape[3]) // 2
    cos, sin = (node.slice(table, table.rank - 1, 0, half) for table in (cos, sin))
    y = rotated(node, x, cos, sin, node.get("interleaved", 0))
    return y if node.input(0).rank == 4 else without_heads(node, y)


def rotated(node: OnnxNode, x: Operand, cos: Operand, sin: Operand, is_interleaved: bool) -> Operand:
    """Each head's first channels turn in pairs. The angles are [tokens, pairs], with a batch or without."""
    *_, tokens, pairs = cos.shape
    cos, sin = (node.reshape(table, (dims.size(cos.shape[:-2]), 1, tokens, pairs)) for table in (cos, sin))
    a, b = (
        node.slice(x, 3, i, pairs, 2) if is_interleaved else node.slice(x, 3, i * pairs, pairs)
        for i in (0, 1)
    )
    turned = [
        node.subtract(node.multiply(a, cos), node.multiply(b, sin)),
        node.add(node.multiply(a, sin), node.multiply(b, cos)),
    ]
    if is_interleaved:
        side_by_side = node.concat([node.reshape(part, (*part.shape, 1)) for part in turned], 4)
        turned = [node.reshape(side_by_side, (*x.shape[:3], 2 * pairs))]
    return node.concat([*turned, node.slice(x, 3, 2 * pairs, x.shape[3] - 2 * pairs)], 3)

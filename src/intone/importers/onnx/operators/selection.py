"""TopK, ArgMax, ArgMin and NonMaxSuppression."""

import math

from intone.core import dims
from intone.graph import ops
from intone.graph.builder import Operand
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports


def _with_axis_last(node: OnnxNode, default: int) -> tuple[Operand, tuple[int, ...]]:
    """The input, and the order that puts its axes back."""
    x = node.input(0)
    axis = axis_in(node.get("axis", default), x.rank)
    to_end = ops.Transpose((*(other for other in range(x.rank) if other != axis), axis))
    return node.transpose(x, to_end.order), to_end.inverse


@imports("TopK", integers="any", limits="A constant k. Of equal codes, the first wins.")
def top_k(node: OnnxNode) -> list[Operand]:
    (x, back), (count,) = _with_axis_last(node, -1), ops.fixed([node.number("k", None, 1)])
    positions = node.emit(ops.TopK(count, largest := bool(node.get("largest", 1))), x)
    if count == 1:  # which also works along an open axis
        values = node.reduce(ops.ReduceMax if largest else ops.ReduceMin, x, [x.rank - 1])
    else:
        values = node.emit(ops.Pick(x.rank - 1), x, positions)
    return [node.transpose(values, back), node.transpose(positions, back)]


@imports("ArgMax", "ArgMin", integers="any", limits="Reals that share a code count as equal.")
def arg(node: OnnxNode) -> Operand:
    (x, back), op = _with_axis_last(node, 0), ops.TopK(1, node.op_type == "ArgMax")
    if node.get("select_last_index", 0):
        last = x.shape[-1] - 1
        y = node.subtract(node.sizes([last]), node.emit(op, node.slice(x, x.rank - 1, last, last + 1, -1)))
    else:
        y = node.emit(op, x)
    return node.transpose(y, back) if node.get("keepdims", 1) else node.reshape(y, y.shape[:-1])


@imports("Hardmax", limits="Reals that share a code count as equal.")
def hardmax(node: OnnxNode) -> Operand:
    x = node.input(0)
    if node.opset >= 13:
        rows, back = _with_axis_last(node, -1)
    else:  # the axis and all after it count as one
        axis = axis_in(node.get("axis", 1), x.rank)
        rows, back = node.reshape(x, (*x.shape[:axis], dims.size(x.shape[axis:]))), tuple(range(axis + 1))
    wins = node.emit(ops.Equal(), node.emit(ops.TopK(1, True), rows), node.positions(rows.shape[-1]))
    return node.reshape(node.transpose(wins, back), x.shape)


@imports(
    "NonMaxSuppression",
    limits="Constant limits, and a count of 1 or more. Later nodes must keep its rows apart.",
)
def suppress(node: OnnxNode) -> Operand:
    boxes, scores = node.input(0), node.input(1)
    count, overlap, floor = (
        node.number("limits", default, i) for i, default in enumerate((0, 0.0, -math.inf), 2)
    )
    if count < 1 or not 0 <= overlap <= 1:
        raise UnsupportedError("its count must be at least 1, and its IoU from 0 to 1")
    count = min(count, *ops.fixed(scores.shape[2:]))
    rows = node.emit(
        ops.Suppress(count, overlap, floor, bool(node.get("center_point_box", 0))), boxes, scores
    )
    return node.slice(rows, 1, 0, 3)

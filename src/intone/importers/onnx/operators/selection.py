"""TopK, ArgMax, ArgMin and NonMaxSuppression."""

import math

import numpy as np

from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, axis_in, constant, imports


def _to_end(axis: int, rank: int) -> tuple[list[int], list[int]]:
    """The order that makes an axis the last, and its inverse."""
    order = [*(other for other in range(rank) if other != axis), axis]
    return order, np.argsort(order).tolist()


def _positions(node: OnnxNode, x: Operand, count: int, largest: bool) -> Operand:
    if not 1 <= count <= x.shape[-1]:
        raise RefusedError(f"it cannot pick {count} of {x.shape[-1]}")
    y = node.emit("TopK", [x], (*x.shape[:-1], count), axis=x.rank - 1, largest=largest)
    return Operand(y.tensor, y.shape, is_integer=True)


@imports("TopK", integers="any", limits="A constant k. Of equal codes, the first wins.")
def top_k(node: OnnxNode) -> list[Operand]:
    order, back = _to_end(axis_in(node.get("axis", -1), node.input(0).rank), node.input(0).rank)
    x, count = node.transpose(node.input(0), order), int(np.ravel(node.get("k", None, 1))[0])
    positions = _positions(node, x, count, bool(node.get("largest", 1)))
    if count == 1:  # which also works along an open axis
        extreme = "ReduceMax" if node.get("largest", 1) else "ReduceMin"
        values = node.emit(extreme, [x], positions.shape, axes=(x.rank - 1,))
    else:
        values = node.emit("Pick", [x, positions], positions.shape, axis=x.rank - 1)
    return [node.transpose(values, back), node.transpose(positions, back)]


@imports("ArgMax", "ArgMin", integers="any", limits="Reals that share a code count as equal.")
def arg(node: OnnxNode) -> Operand:
    axis = axis_in(node.get("axis", 0), node.input(0).rank)
    order, back = _to_end(axis, node.input(0).rank)
    x, is_last = node.transpose(node.input(0), order), node.get("select_last_index", 0)
    if is_last:
        x = node.emit(
            "Slice",
            [x],
            x.shape,
            starts=(*[0] * (x.rank - 1), x.shape[-1] - 1),
            steps=(*[1] * (x.rank - 1), -1),
        )
    y = _positions(node, x, 1, node.source.op_type == "ArgMax")
    y = node.binary("Sub", constant(x.shape[-1] - 1), y) if is_last else y
    return node.transpose(y, back) if node.get("keepdims", 1) else node.reshape(y, y.shape[:-1])


@imports(
    "NonMaxSuppression",
    limits="Constant limits, and a count of 1 or more. Later nodes must keep its rows apart.",
)
def suppress(node: OnnxNode) -> Operand:
    boxes, scores = node.input(0), node.input(1)
    count, overlap, floor = (
        np.ravel(node.constant(position, "limits") if node.optional(position) else default)[0].item()
        for position, default in ((2, 0), (3, 0.0), (4, -math.inf))
    )
    images, classes, size = scores.shape
    if boxes.shape != (images, size, 4) or count < 1 or not 0 <= overlap <= 1:
        raise RefusedError(
            "its boxes must match its scores, its count be at least 1, and its IoU from 0 to 1"
        )
    count, is_centred = min(count, size), bool(node.get("center_point_box", 0))
    limits = {"count": count, "overlap": overlap, "floor": floor, "is_centred": is_centred}
    rows = node.emit("Suppress", [boxes, scores], (images * classes * count, 4), axes=(0, 1, 2), **limits)
    y = node.emit("Slice", [rows], (rows.shape[0], 3), starts=(0, 0), steps=(1, 1))
    return Operand(y.tensor, y.shape, is_integer=True)

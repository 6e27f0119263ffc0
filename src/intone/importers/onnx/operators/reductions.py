"""Pools and reductions."""

import functools
import math
from collections.abc import Collection

from intone.importers.onnx.node import OnnxNode, Operand, axis_in, constant, imports
from intone.importers.onnx.operators.functions import magnitude, raised
from intone.importers.onnx.operators.movement import sliced
from intone.importers.onnx.operators.window import padding_after, read_window

_WHOLE = {"MaxPool": "ReduceMax", "AveragePool": "ReduceMean"}
_AXES = "Constant axes."


@imports("MaxPool", integers="any", limits="1-D to 3-D; no indices as an output.")
@imports("AveragePool", limits="1-D to 3-D.")
def pool(node: OnnxNode) -> Operand:
    x, op, kernel = node.input(0), node.source.op_type, tuple(node.get("kernel_shape"))
    window, positions = read_window(node, x, kernel)
    if kernel == x.shape[2:] and not any(window["pads"]):
        return node.reduce(_WHOLE[op], x, range(2, x.rank))
    flags = ("ceil_mode", "count_include_pad") if op == "AveragePool" else ("ceil_mode",)
    window |= {flag: node.get(flag, 0) for flag in flags}
    return node.emit(op, [x], (*x.shape[:2], *positions), kernel_shape=kernel, **window)


@imports("GlobalMaxPool", integers="any")
@imports("GlobalAveragePool")
def global_pool(node: OnnxNode) -> Operand:
    x = node.input(0)
    return node.reduce(_WHOLE[node.source.op_type.removeprefix("Global")], x, range(2, x.rank))


@imports("GlobalLpPool")
@imports("LpPool", limits="1-D to 3-D.")
def lp_pool(node: OnnxNode) -> Operand:
    x, p = node.input(0), float(node.get("p", 2))
    powers = raised(node, x if p == 2 else magnitude(node, x), p)
    if node.source.op_type == "GlobalLpPool":
        return raised(node, node.reduce("ReduceSum", powers, range(2, x.rank)), 1 / p)
    kernel = tuple(node.get("kernel_shape"))
    window, positions = read_window(node, x, kernel)
    # A partial window at the end must count as a whole one, so it gets its padding.
    window["pads"] = (*window["pads"][: len(kernel)], *padding_after(window, kernel, x.shape[2:], positions))
    shape = (*x.shape[:2], *positions)
    mean = node.emit(
        "AveragePool", [powers], shape, kernel_shape=kernel, ceil_mode=0, count_include_pad=1, **window
    )
    return raised(node, node.binary("Mul", mean, constant(float(math.prod(kernel)))), 1 / p)


@imports("ReduceMax", "ReduceMin", integers="any", limits=_AXES)
@imports("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare", integers="wide", limits=_AXES)
@imports("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", limits=_AXES)
def reduce(node: OnnxNode) -> Operand:
    x = node.input(0)
    default = () if node.get("noop_with_empty_axes", 0) else range(x.rank)
    axes = {axis_in(axis, x.rank) for axis in node.get("axes", None, 1) or default}
    y = _reduced(node, node.source.op_type, x, axes)
    return (
        y if node.get("keepdims", 1) else node.reshape(y, [n for a, n in enumerate(x.shape) if a not in axes])
    )


def _reduced(node: OnnxNode, op: str, x: Operand, axes: Collection[int]) -> Operand:
    match op:
        case "ReduceL1":
            return node.reduce("ReduceSum", magnitude(node, x), axes)
        case "ReduceSumSquare":
            return node.reduce("ReduceSum", node.binary("Mul", x, x), axes)
        case "ReduceL2":
            return node.elementwise("Sqrt", _reduced(node, "ReduceSumSquare", x, axes))
        case "ReduceLogSum":
            return node.elementwise("Log", node.reduce("ReduceSum", x, axes))
        case "ReduceLogSumExp":
            top = node.reduce("ReduceMax", x, axes)
            return node.binary("Add", top, log_sum_exp(node, node.binary("Sub", x, top), axes))
        case "ReduceProd":
            return functools.reduce(functools.partial(_product, node), sorted(axes), x)
    return node.reduce(op, x, axes)


def log_sum_exp(node: OnnxNode, distances: Operand, axes: Collection[int]) -> Operand:
    """The greatest of the distances is 0."""
    return node.elementwise("Log", node.reduce("ReduceSum", node.function("Exp", distances), axes))


def _product(node: OnnxNode, x: Operand, axis: int) -> Operand:
    """Half by half, so that few roundings follow one another."""
    size, half = x.shape[axis], x.shape[axis] // 2
    if size == 1:
        return x
    pairs = node.binary("Mul", *(sliced(node, x, {axis: range(at, at + half)}) for at in (0, half)))
    y = _product(node, pairs, axis)
    return node.binary("Mul", y, sliced(node, x, {axis: range(size - 1, size)})) if size % 2 else y

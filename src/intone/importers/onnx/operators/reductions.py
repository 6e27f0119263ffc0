"""Pools and reductions."""

import dataclasses
import functools
import math
from collections.abc import Collection

from intone.core import dims
from intone.core.window import Window
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports
from intone.importers.onnx.operators.functions import magnitude, raised
from intone.importers.onnx.operators.window import read_window, rounded_up

_AXES = "Constant axes."
_OF_NOTHING = {"ReduceProd": 1.0, "ReduceMax": -math.inf, "ReduceMin": math.inf, "ReduceLogSum": -math.inf}


def pool_window(node: OnnxNode) -> tuple[Window, Window]:
    """As it is stated, and with what `ceil_mode` adds."""
    window = read_window(node, node.input(0), node.get("kernel_shape"))
    return window, rounded_up(window, node.input(0)) if node.get("ceil_mode", 0) else window


def _shortened(window: Window, stated: Window, space: dims.Shape) -> Window:
    """`ceil_mode` allows one that is longer than the padded input. Its other taps never count."""
    kernel, after = list(window.kernel), list(window.after)
    for axis, size in enumerate(space):
        padded, gap = size + stated.before[axis] + stated.after[axis], window.dilations[axis]
        if isinstance(padded, int) and (spare := kernel[axis] - (-((1 - padded) // gap) + 1)) > 0:
            kernel[axis], after[axis] = kernel[axis] - spare, after[axis] - spare * gap
    return (
        dataclasses.replace(window, kernel=tuple(kernel), after=tuple(after))
        if min(map(dims.least, after)) >= 0
        else window
    )


@imports("AveragePool", limits="1-D to 3-D.")
def pool(node: OnnxNode) -> Operand:
    x, (stated, window) = node.input(0), pool_window(node)
    if window.kernel == x.shape[2:] and not window.is_padded:
        return global_pool(node)
    window = _shortened(window, stated, x.shape[2:])
    if node.op_type == "MaxPool":
        return node.emit(ops.MaxPool(window), x)
    pads = stated.before + stated.after
    counted = pads if node.get("count_include_pad", 0) else (0,) * len(pads)
    return node.emit(ops.AveragePool(window, counted), x)


@imports("GlobalMaxPool", integers="any")
@imports("GlobalAveragePool")
def global_pool(node: OnnxNode) -> Operand:
    x = node.input(0)
    return node.reduce(ops.ReduceMax if "Max" in node.op_type else ops.ReduceMean, x, range(2, x.rank))


@imports("GlobalLpPool")
@imports("LpPool", limits="1-D to 3-D.")
def lp_pool(node: OnnxNode) -> Operand:
    x, p = node.input(0), float(node.get("p", 2))
    powers = raised(node, x if p == 2 else magnitude(node, x), p)
    if node.op_type == "GlobalLpPool":
        return raised(node, node.reduce(ops.ReduceSum, powers, range(2, x.rank)), 1 / p)
    _, window = pool_window(node)
    mean = node.emit(ops.AveragePool(window, window.before + window.after), powers)
    return raised(node, node.multiply(mean, float(window.taps)), 1 / p)


@imports("ReduceMax", "ReduceMin", integers="any", limits=_AXES)
@imports("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare", integers="wide", limits=_AXES)
@imports("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", limits=_AXES)
def reduce(node: OnnxNode) -> Operand:
    x = node.input(0)
    default = () if node.get("noop_with_empty_axes", 0) else range(x.rank)
    axes = {axis_in(axis, x.rank) for axis in node.get("axes", None, 1) or default}
    if 0 in x.shape and node.op_type in ("ReduceMean", "ReduceLogSumExp"):
        raise UnsupportedError("its input is empty")
    if 0 in x.shape:
        y = node.expand(
            constant(_OF_NOTHING.get(node.op_type, 0.0)), ops.ReduceSum(tuple(axes)).shape(x.shape)
        )
    else:
        y = _reduced(node, node.op_type, x, axes)
    return (
        y if node.get("keepdims", 1) else node.reshape(y, [n for a, n in enumerate(x.shape) if a not in axes])
    )


def _reduced(node: OnnxNode, op_type: str, x: Operand, axes: Collection[int]) -> Operand:
    match op_type:
        case "ReduceL1":
            return node.reduce(ops.ReduceSum, magnitude(node, x), axes)
        case "ReduceSumSquare":
            return node.reduce(ops.ReduceSum, node.multiply(x, x), axes)
        case "ReduceL2":
            return node.emit(ops.Power(0.5), _reduced(node, "ReduceSumSquare", x, axes))
        case "ReduceLogSum":
            return node.emit(ops.Log(), node.reduce(ops.ReduceSum, x, axes))
        case "ReduceLogSumExp":
            top = node.reduce(ops.ReduceMax, x, axes)
            return node.add(top, log_sum_exp(node, node.subtract(x, top), axes))
        case "ReduceProd":
            return functools.reduce(functools.partial(product, node), sorted(axes), x)
    return node.reduce(getattr(ops, op_type), x, axes)


def log_sum_exp(node: OnnxNode, distances: Operand, axes: Collection[int]) -> Operand:
    """The greatest of the distances is 0."""
    return node.emit(ops.Log(), node.reduce(ops.ReduceSum, node.emit(ops.Exp(), distances), axes))


def product(node: OnnxNode, x: Operand, axis: int) -> Operand:
    """Half by half, so that few roundings follow one another."""
    (size,) = ops.fixed([x.shape[axis]])
    if size == 1:
        return x
    y = product(node, node.multiply(*(node.slice(x, axis, at, size // 2) for at in (0, size // 2))), axis)
    return node.multiply(y, node.slice(x, axis, size - 1, 1)) if size % 2 else y

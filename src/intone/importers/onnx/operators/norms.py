"""Normalisations."""

import math
from collections.abc import Iterable

from intone.core import dims
from intone.core.window import Window
from intone.graph import ops
from intone.graph.builder import Operand
from intone.graph.ops import UnsupportedError
from intone.graph.passes.normalization import NEGLIGIBLE, to_unit_length
from intone.importers.onnx.node import OnnxNode, axis_in, imports

_SHORTEST = 1e-30  # a vector of zeros stays zeros


@imports("LayerNormalization", "RMSNormalization")
def layer_norm(node: OnnxNode) -> Operand | list[Operand]:
    x, centred = node.input(0), node.op_type == "LayerNormalization"
    axes, epsilon = range(axis_in(node.get("axis", -1), x.rank), x.rank), node.get("epsilon", 1e-5)
    y = node.multiply(normalized(node, x, axes, epsilon, centred), node.input(1))
    y = node.add(y, node.input(2)) if node.optional(2) else y
    if len(node.source.outputs) == 1:
        return y
    mean, _, variance = _moments(node, x, axes)
    return [y, mean, node.emit(ops.Power(-0.5), node.add(variance, epsilon))]


@imports("InstanceNormalization")
def instance_norm(node: OnnxNode) -> Operand:
    x = node.input(0)
    return _with_gain(node, normalized(node, x, range(2, x.rank), node.get("epsilon", 1e-5), True))


@imports("GroupNormalization")
def group_norm(node: OnnxNode) -> Operand:
    x, groups = node.input(0), node.get("num_groups")
    split = node.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = normalized(node, split, range(2, split.rank), node.get("epsilon", 1e-5), True)
    if node.opset < 21 and node.input(1).shape == (groups,):  # then the gain was one for each group
        return node.reshape(_with_gain(node, y), x.shape)
    return _with_gain(node, node.reshape(y, x.shape))


def _with_gain(node: OnnxNode, y: Operand) -> Operand:
    gain, offset = (node.reshape(node.input(i), (y.shape[1], *[1] * (y.rank - 2))) for i in (1, 2))
    return node.add(node.multiply(y, gain), offset)


@imports("MeanVarianceNormalization")
def standardize(node: OnnxNode) -> Operand:
    """Its epsilon is added after the root."""
    x, epsilon = node.input(0), node.get("epsilon", 1e-9)
    axes = sorted(axis_in(axis, x.rank) for axis in node.get("axes", (0, 2, 3)) or range(x.rank))
    if epsilon <= NEGLIGIBLE:
        return normalized(node, x, axes, epsilon**2, True)
    _, deviation, variance = _moments(node, x, axes)
    return node.emit(ops.Div(), deviation, node.add(node.emit(ops.Power(0.5), variance), epsilon))


def _moments(node: OnnxNode, x: Operand, axes: Iterable[int]) -> tuple[Operand, Operand, Operand]:
    """The mean, the deviation from it, and the variance."""
    mean = node.reduce(ops.ReduceMean, x, axes)
    deviation = node.subtract(x, mean)
    return mean, deviation, node.reduce(ops.ReduceMean, node.multiply(deviation, deviation), axes)


@imports("LpNormalization")
def lp_norm(node: OnnxNode) -> Operand:
    x = node.input(0)
    axes = [axis_in(node.get("axis", -1), x.rank)]
    if node.get("p", 2) == 2:
        return to_unit_length(node, x, axes, 0.0, centred=False)
    length = node.reduce(ops.ReduceSum, node.emit(ops.Abs(), x), axes)
    return node.emit(ops.Div(), x, node.clip(length, low=_SHORTEST))


@imports("LRN")
def local_response(node: OnnxNode) -> Operand:
    x, size = node.input(0), node.get("size")
    squares = node.reshape(node.multiply(x, x), (x.shape[0], 1, x.shape[1], dims.size(x.shape[2:])))
    window = Window((size, 1), (1, 1), (1, 1), ((size - 1) // 2, 0), (size // 2, 0))
    mean = node.reshape(node.emit(ops.AveragePool(window, window.before + window.after), squares), x.shape)
    base = node.add(node.multiply(mean, node.get("alpha", 1e-4)), node.get("bias", 1.0))
    return node.multiply(x, node.emit(ops.Power(-node.get("beta", 0.75)), base))


def normalized(node: OnnxNode, x: Operand, axes: Iterable[int], epsilon: float, centred: bool) -> Operand:
    if not 0 <= epsilon < math.inf:
        raise UnsupportedError(f"its epsilon is {epsilon}")
    return node.emit(ops.Normalize(tuple(axes), epsilon, centred), x)

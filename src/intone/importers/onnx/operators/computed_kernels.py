"""Convolutions whose kernel is computed at run time, as a product with their input's patches."""

from intone.core import dims
from intone.core.dims import Shape
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.importers.onnx.node import OnnxNode
from intone.importers.onnx.operators.gathers import gathered
from intone.importers.onnx.operators.window import read_window


def computed_conv(node: OnnxNode) -> Operand:
    x, weights = node.input(0), node.input(1)
    if weights.data is not None:
        return _with_bias(node, node.decompose("Conv", x, weights), node.optional(2))
    window, space = read_window(node, x, ops.fixed(weights.shape[2:])), ops.fixed(x.shape[2:])
    groups, outputs = node.get("group", 1), weights.shape[:1]
    positions = ops.Conv(window, groups).shape(x.shape, weights.shape, outputs)[2:]
    node.check((x.shape[1], window.taps, *positions))
    before, after = ops.fixed(window.before), ops.fixed(window.after)
    x = node.emit(ops.Pad((0, 0, *before), (0, 0, *after), 0.0), x) if window.is_padded else x
    for axis, coordinates in enumerate(window.coordinates(space)):
        x = gathered(node, x, 2 + 2 * axis, constant(coordinates.T + before[axis]))
    patches = node.transpose(x, (0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)))
    layout = (x.shape[0], groups, dims.size(weights.shape[1:]), dims.size(positions))
    return kernel_times(node, weights, node.reshape(patches, layout), positions, node.optional(2))


def kernel_times(
    node: OnnxNode, weights: Operand, patches: Operand, positions: Shape, bias: Operand | None
) -> Operand:
    """The patches are [rows, groups, channels of a group * taps, positions]."""
    (rows, groups, terms, _), outputs = patches.shape, weights.shape[0]
    y = node.matmul(node.reshape(weights, (groups, outputs // groups, terms)), patches)
    return _with_bias(node, node.reshape(y, (rows, outputs, *positions)), bias)


def _with_bias(node: OnnxNode, y: Operand, bias: Operand | None) -> Operand:
    return node.add(y, node.reshape(bias, (y.shape[1], *[1] * (y.rank - 2)))) if bias else y

"""Following the batch through a graph, and cutting the graph down to one sample.

A tensor's batch axis is the one along which its samples are concatenated. With a batch of 1 a reshape
can leave several candidates; a later operator rules out those along which it would mix samples.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping

from intone import channels
from intone.frontend.graph import PRODUCTS, Graph, Node, Tensor, Terminal

_Axes = Mapping[Tensor, set[int]]  # the candidates of each tensor that depends on the batch


def one_sample(graph: Graph, input_axes: Mapping[str, int], count: int) -> Graph | None:
    """The graph for one of `count` samples, or None if the samples mix."""
    axes = {
        terminal.tensor: {input_axes[terminal.name]}
        for terminal in graph.inputs
        if terminal.name in input_axes
    }
    for node in graph.nodes:
        if any(tensor in axes for tensor in node.inputs):
            axes[node.output] = _output_axes(node, axes, count)
            if not axes[node.output]:
                return None

    def marked(terminals: tuple[Terminal, ...]) -> tuple[Terminal, ...]:
        return tuple(
            dataclasses.replace(t, batch_axis=min(axes.get(t.tensor, []), default=None)) for t in terminals
        )

    if any(terminal.is_scalar and terminal.tensor in axes for terminal in graph.outputs):
        return None

    @functools.cache
    def shrunk(tensor: Tensor) -> Tensor:
        if tensor not in axes:
            return tensor
        shape = tuple(n // count if axis == min(axes[tensor]) else n for axis, n in enumerate(tensor.shape))
        return Tensor(shape, tensor.name)

    nodes = tuple(_with_cut_constants(node, axes, count) for node in graph.nodes)
    return Graph(marked(graph.inputs), nodes, marked(graph.outputs)).with_tensors(shrunk)


def _output_axes(node: Node, axes: _Axes, count: int) -> set[int]:
    x, y, attributes = node.inputs[0], node.output, node.attributes
    own = set.intersection(*(axes[tensor] for tensor in node.inputs if tensor in axes))
    match node.op:
        case "Reshape":
            earlier = {math.prod(x.shape[:axis]) for axis in own}
            starts = {
                a for a, n in enumerate(y.shape) if math.prod(y.shape[:a]) in earlier and n % count == 0
            }
            return {axis for axis in starts if y.shape[axis] == count} or starts
        case "Transpose":
            return {attributes["perm"].index(axis) for axis in own}
        case "Conv" | "Interleave":
            return own & {0}
        case "MaxPool" | "AveragePool":
            return own & {0, 1}
        case "Dense" | "Embedding":
            return own - {y.rank - 1}
        case "Slice":
            own = {axis for axis in own if attributes["steps"][axis] == 1}
        case "MatMul" | "Attend":  # rows may be samples if the right side is shared
            own -= {y.rank - 1, y.rank - 2} if node.inputs[-1] in axes else {y.rank - 1}
    own -= {attributes.get("axis"), *attributes.get("axes", ())}
    return {
        axis for axis in own if all(_follows(tensor, axis, node, axes) for tensor in _aligned(node, axis))
    }


def _aligned(node: Node, axis: int) -> tuple[Tensor, ...]:
    """The inputs that have this axis of the output."""
    all_but_last = node.op == "Gather" or (node.op in ("MatMul", "Attend") and axis == node.output.rank - 2)
    return node.inputs[:-1] if all_but_last else node.inputs


def _follows(tensor: Tensor, axis: int, node: Node, axes: _Axes) -> bool:
    """Whether an input either has the output's samples along the axis, or is the same for all."""
    if tensor in axes:
        return tensor.shape[axis] == node.output.shape[axis]
    if tensor.data is None:
        return tensor.shape[axis] == 1
    return axis not in channels.long_axes(channels.compact(tensor.data))


def _with_cut_constants(node: Node, axes: _Axes, count: int) -> Node:
    """Exporters expand constants to the batch size, such as a class token before a Concat."""
    if count == 1 or node.output not in axes or node.op in (*PRODUCTS, "Embedding", "Gather"):
        return node
    (axis,) = axes[node.output]

    def cut(tensor: Tensor) -> Tensor:
        if tensor.data is None or tensor.shape[axis] == 1 or tensor not in _aligned(node, axis):
            return tensor
        return Tensor.of(tensor.data.take(range(tensor.shape[axis] // count), axis), tensor.name)

    return dataclasses.replace(node, inputs=tuple(map(cut, node.inputs)))

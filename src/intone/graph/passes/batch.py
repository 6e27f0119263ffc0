"""Following the batch through a graph, and cutting the graph down to one sample.

A tensor's batch axis is the one along which its samples are concatenated. With a batch of 1 a reshape
can leave several candidates; a later operator rules out those along which it would mix samples.

Inside a graph, samples may also take turns along an axis: PyTorch's MultiheadAttention merges tokens and
samples, in that order, for one product.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping

from intone.core import channels
from intone.graph.graph import PRODUCTS, Graph, Node, Tensor, Terminal

_Place = tuple[int, int]  # an axis, and how many turns each sample takes along it
_Axes = Mapping[Tensor, set[_Place]]  # the candidates of each tensor that depends on the batch


def one_sample(graph: Graph, input_axes: Mapping[str, int], count: int) -> Graph | None:
    """The graph for one of `count` samples, or None if the samples mix."""
    axes = _followed(graph, input_axes, count, in_turns=False)
    axes = _followed(graph, input_axes, count, in_turns=True) if axes is None else axes
    if axes is None:
        return None

    def batch_axis(terminal: Terminal) -> int | None:
        return min((axis for axis, turns in axes.get(terminal.tensor, ()) if turns == 1), default=None)

    def marked(terminals: tuple[Terminal, ...]) -> tuple[Terminal, ...]:
        return tuple(dataclasses.replace(t, batch_axis=batch_axis(t)) for t in terminals)

    if any(y.tensor in axes and (y.is_scalar or batch_axis(y) is None) for y in graph.outputs):
        return None

    @functools.cache
    def shrunk(tensor: Tensor) -> Tensor:
        if tensor not in axes:
            return tensor
        own, _ = min(axes[tensor])
        shape = tuple(n // count if axis == own else n for axis, n in enumerate(tensor.shape))
        return Tensor(shape, tensor.name)

    nodes = tuple(_with_cut_constants(node, axes, count) for node in graph.nodes)
    return Graph(marked(graph.inputs), nodes, marked(graph.outputs)).with_tensors(shrunk)


def _followed(graph: Graph, input_axes: Mapping[str, int], count: int, in_turns: bool) -> _Axes | None:
    axes = {x.tensor: {(input_axes[x.name], 1)} for x in graph.inputs if x.name in input_axes}
    for node in graph.nodes:
        if given := [axes[tensor] for tensor in node.inputs if tensor in axes]:
            own = set.intersection(*given)
            axes[node.output] = (
                _reshaped(node, own, count, in_turns)
                if node.op == "Reshape"
                else {(new, turns) for axis, turns in own for new in _output_axes(node, {axis}, axes)}
            )
            if not axes[node.output]:
                return None
    return axes


def _reshaped(node: Node, places: set[_Place], count: int, in_turns: bool) -> set[_Place]:
    """A reshape keeps the number of turns that each sample takes in the flat tensor."""
    old, new, found = node.inputs[0].shape, node.output.shape, set()
    for flat in {math.prod(old[:axis]) * turns for axis, turns in places}:
        for axis, size in enumerate(new):
            turns, rest = divmod(flat, math.prod(new[:axis]))
            if not rest and (in_turns or turns == 1) and size % (turns * count) == 0:
                found.add((axis, turns))
    return {(axis, turns) for axis, turns in found if new[axis] == count} or found


def _output_axes(node: Node, own: set[int], axes: _Axes) -> set[int]:
    y, attributes = node.output, node.attributes
    match node.op:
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
    ((axis, _),) = axes[node.output]

    def cut(tensor: Tensor) -> Tensor:
        if tensor.data is None or tensor.shape[axis] == 1 or tensor not in _aligned(node, axis):
            return tensor
        return Tensor.of(tensor.data.take(range(tensor.shape[axis] // count), axis), tensor.name)

    return dataclasses.replace(node, inputs=tuple(map(cut, node.inputs)))

"""Following the batch through a graph, and cutting the graph down to one sample.

A tensor's batch axis is the one along which its samples are concatenated. With a batch of 1 a reshape
can leave several candidates; a later operator rules out those along which it would mix samples.

Inside a graph, samples may also take turns along an axis: PyTorch's MultiheadAttention merges tokens and
samples, in that order, for one product.
"""

import dataclasses
from collections.abc import Mapping

from intone.core import channels, dims
from intone.core.dims import Dim
from intone.graph import ops
from intone.graph.graph import AnyNode, Graph, Tensor, Terminal

_Place = tuple[int, Dim]  # an axis, and how many turns each sample takes along it
_Places = Mapping[Tensor, set[_Place]]  # the candidates of each tensor that depends on the batch


def per_sample(graph: Graph, input_axes: Mapping[str, int], count: Dim) -> Graph | None:
    """For one of `count` samples. None if a sample's result depends on the others or their number."""
    places = _followed(graph, input_axes, count, in_turns=False)
    places = _followed(graph, input_axes, count, in_turns=True) if places is None else places
    if places is None:
        return None
    axes = {tensor: min(axis for axis, _ in candidates) for tensor, candidates in places.items()}

    def marked(terminal: Terminal) -> Terminal:
        apart = (axis for axis, turns in places.get(terminal.tensor, ()) if turns == 1)
        return dataclasses.replace(terminal, batch_axis=min(apart, default=None))

    inputs, outputs = tuple(map(marked, graph.inputs)), tuple(map(marked, graph.outputs))
    if any(y.tensor in places and (y.is_scalar or y.batch_axis is None) for y in outputs):
        return None
    shrunk = {tensor: _shrunk(tensor, axis, count) for tensor, axis in axes.items()}
    nodes = (
        _for_one(node, axes[node.output], count) if node.output in axes else node for node in graph.nodes
    )
    graph = Graph(inputs, tuple(nodes), outputs, graph.guards).with_tensors(shrunk)
    left = [
        dim
        for node in graph.nodes
        for sizes in (*node.shapes, node.output.shape, node.op.sizes)
        for dim in sizes
    ]
    left += [guard.condition for guard in graph.guards]
    return None if set(dims.symbols_in([count])) & set(dims.symbols_in(left)) else graph


def _followed(graph: Graph, input_axes: Mapping[str, int], count: Dim, in_turns: bool) -> _Places | None:
    places: dict[Tensor, set[_Place]] = {
        x.tensor: {(input_axes[x.name], 1)} for x in graph.inputs if x.name in input_axes
    }
    found: set[_Place]
    for node in graph.nodes:
        batched = [(i, places[x]) for i, x in enumerate(node.inputs) if x in places]
        if isinstance(node.op, ops.Reshape) and batched:
            places[node.output] = _reshaped(node, batched[0][1], count, in_turns)
            if not places[node.output]:
                return None
            continue
        if batched:
            kept = ({(node.axes.kept(i, axis), turns) for axis, turns in given} for i, given in batched)
            found = {(axis, turns) for axis, turns in set.intersection(*kept) if axis is not None}
        elif (
            node.inputs and not isinstance(count, int) and count in node.output.shape
        ):  # copies, one for each
            found = {(node.output.shape.index(count), 1)}
        else:
            continue
        places[node.output] = {place for place in found if _is_apart(node, place[0], places)}
        if not places[node.output]:
            return None
    return places


def _reshaped(node: AnyNode, places: set[_Place], count: Dim, in_turns: bool) -> set[_Place]:
    """A reshape keeps the number of turns that each sample takes in the flat tensor."""
    old, new, found = node.inputs[0].shape, node.output.shape, set[_Place]()
    for flat in {dims.size(old[:axis]) * turns for axis, turns in places}:
        for axis, size in enumerate(new):
            turns = dims.exact_quotient(flat, dims.size(new[:axis]))
            if (
                turns is not None
                and (in_turns or turns == 1)
                and dims.exact_quotient(size, turns * count) is not None
            ):
                found.add((axis, turns))
    return {(axis, turns) for axis, turns in found if new[axis] == count} or found


def _aligned(node: AnyNode, axis: int) -> dict[Tensor, int]:
    """The inputs that have this axis of the result, and where."""
    pairs = zip(node.inputs, node.axes.inputs, strict=True)
    return {x: list(labels).index(axis) for x, labels in pairs if axis in labels}


def _is_apart(node: AnyNode, axis: int, places: _Places) -> bool:
    """Whether each input either has the result's samples along the axis, or is the same for all."""

    def suits(x: Tensor, at: int) -> bool:
        if x.data is not None:
            return at not in channels.long_axes(channels.compact(x.data))
        return x.shape[at] == (node.output.shape[axis] if x in places else 1)

    return axis not in node.axes.mixed and all(suits(*pair) for pair in _aligned(node, axis).items())


def _shrunk(tensor: Tensor, axis: int, count: Dim) -> Tensor:
    size = tensor.shape[axis] if tensor.shape[axis] == 1 else tensor.shape[axis] // count
    shape = (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
    if tensor.data is None or shape == tensor.shape:
        return dataclasses.replace(tensor, shape=shape)
    return Tensor(
        shape, tensor.name, tensor.data.take([0] * dims.least(size) if isinstance(size, int) else [0], axis)
    )


def _for_one(node: AnyNode, axis: int, count: Dim) -> AnyNode:
    """Exporters expand constants to the batch size, such as a class token before a Concat."""
    cut = {
        x: _shrunk(x, at, count)
        for x, at in _aligned(node, axis).items()
        if x.data is not None and count != 1
    }
    op = (
        node.op.resized(_shrunk(node.output, axis, count).shape)
        if isinstance(node.op, ops.Sized)
        else node.op
    )
    return dataclasses.replace(node, op=op, inputs=tuple(cut.get(x, x) for x in node.inputs))

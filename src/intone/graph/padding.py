"""Finding the axes along which a mask marks positions as padding.

A position is padding if no query of a softmax may see it. That axis is followed through the graph in both
directions, so that calibration and pooling can leave those positions out of every tensor.
"""

import collections
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from intone.graph.graph import ELEMENTWISE, Graph, Node, Tensor
from intone.graph.input_roles import is_additive_mask

_Place = tuple[Tensor, int]


@dataclass(frozen=True)
class Padding:
    keep: Tensor  # of a softmax
    axis: int  # of that
    axes: Mapping[Tensor, list[int]]  # of each tensor that has those positions


def find_paddings(graph: Graph) -> list[Padding]:
    neighbours = collections.defaultdict(list)
    for node in graph.nodes:
        for a, b in _same_axes(node):
            if a[0].dims[a[1]] == b[0].dims[b[1]] != 1 and a[0].data is None and b[0].data is None:
                neighbours[a].append(b)
                neighbours[b].append(a)
    # At its padded positions an additive mask holds just what its encoding must cover.
    masks = {x.tensor for x in graph.inputs if is_additive_mask(graph, x.tensor)}
    paddings: list[Padding] = []
    reached: set[_Place] = set()
    for node in (node for node in graph.nodes if node.op in ("Softmax", "Attend")):
        keep, axis = node.inputs[1], node.attributes.get("axis", node.output.rank - 1)
        if (keep, axis) in reached or (keep, axis) not in neighbours or not _is_given(graph, keep):
            continue
        axes, waiting = collections.defaultdict(list), [(keep, axis)]
        while waiting:
            if (place := waiting.pop()) not in reached:
                reached.add(place)
                axes[place[0]].append(place[1])
                waiting += neighbours[place]
        paddings.append(Padding(keep, axis, {x: own for x, own in axes.items() if x not in masks}))
    return paddings


def _is_given(graph: Graph, keep: Tensor) -> bool:
    """Whether the inputs decide it, and no layer."""
    layers = ("Conv", "Dense", "Embedding", "Normalize", "Softmax", "Attend")
    return not any(node.op in layers for node in graph.ancestors(keep))


def _same_axes(node: Node) -> Iterator[tuple[_Place, _Place]]:
    """Pairs of axes that count the same positions, if their sizes agree."""
    x, y, last = node.inputs[0], node.output, node.output.rank - 1
    match node.op:
        case "Transpose":
            yield from (((x, old), (y, new)) for new, old in enumerate(node.attributes["perm"]))
        case "Reshape":
            starts = {math.prod(x.shape[:axis]): axis for axis in range(x.rank) if x.shape[axis] > 1}
            for axis in range(y.rank):
                if (start := math.prod(y.shape[:axis])) in starts:
                    yield (x, starts[start]), (y, axis)
        case "Dense" | "Embedding":
            yield from (((x, axis), (y, axis)) for axis in range(last))
        case "MatMul" | "Attend":
            *lefts, right = node.inputs
            yield (right, last), (y, last)
            yield from (((right, axis), (y, axis)) for axis in range(last - 1))
            for left in lefts:
                yield (left, last), (right, last - 1)
                yield from (((left, axis), (y, axis)) for axis in range(last))
        case "Slice":
            yield from (
                ((x, axis), (y, axis)) for axis, step in enumerate(node.attributes["steps"]) if step == 1
            )
        case "Gather" | "Resample":
            yield from (((x, axis), (y, axis)) for axis in range(y.rank) if axis != node.attributes["axis"])
        case op if op in (*ELEMENTWISE, "Expand", "Concat", "Normalize", "Softmax") or op.startswith(
            "Reduce"
        ):
            yield from (((own, axis), (y, axis)) for own in node.inputs for axis in range(y.rank))

"""Finding the axes along which a mask marks positions as padding.

A position is padding if no query of a softmax may see it. That axis is followed through the graph in both
directions, so that calibration and pooling can leave those positions out of every tensor.
"""

import collections
from collections.abc import Mapping
from dataclasses import dataclass

from intone.core import dims
from intone.graph import ops
from intone.graph.graph import Graph, Tensor
from intone.graph.input_roles import is_additive_mask

_Place = tuple[Tensor, int]


@dataclass(frozen=True)
class Padding:
    keep: Tensor  # of a softmax
    axis: int  # of that
    axes: Mapping[Tensor, list[int]]  # of each tensor that has those positions


def find_paddings(graph: Graph) -> list[Padding]:
    neighbours = collections.defaultdict[_Place, list[_Place]](list)
    for node in graph.nodes:
        alike = collections.defaultdict(list)
        for x, labels in zip(
            (*node.inputs, node.output), (*node.axes.inputs, range(node.output.rank)), strict=True
        ):
            for axis, label in enumerate(labels):
                if label is not None and x.data is None and x.shape[axis] != 1:
                    alike[label, x.shape[axis]].append((x, axis))
        for first, *others in alike.values():
            neighbours[first] += others
            for place in others:
                neighbours[place].append(first)
    # At its padded positions an additive mask holds just what its encoding must cover.
    masks = {x.tensor for x in graph.inputs if is_additive_mask(graph, x.tensor)}
    paddings: list[Padding] = []
    reached: set[_Place] = set()
    for node in (node for node in graph.nodes if isinstance(node.op, ops.Softmax | ops.Attend)):
        keep, axis = (
            node.inputs[1],
            node.op.axis if isinstance(node.op, ops.Softmax) else node.output.rank - 1,
        )
        if (keep, axis) in reached or (keep, axis) not in neighbours or not _follows_from_inputs(graph, keep):
            continue
        axes, waiting = collections.defaultdict(list), [(keep, axis)]
        while waiting:
            if (place := waiting.pop()) not in reached:
                reached.add(place)
                axes[place[0]].append(place[1])
                waiting += neighbours[place]
        paddings.append(Padding(keep, axis, {x: places for x, places in axes.items() if x not in masks}))
    return paddings


def has_token_mask(graph: Graph, padding: Padding) -> bool:
    """Whether an input says of each token if it is kept, for all queries alike."""
    keep, length = padding.keep, padding.keep.shape[padding.axis]
    read = {keep, *(x for node in graph.ancestors(keep) for x in node.variables)}
    return dims.size(keep.shape) == length and any(length in x.shape for x in read - graph.producers.keys())


def _follows_from_inputs(graph: Graph, keep: Tensor) -> bool:
    """Whether the inputs decide it, and no layer."""
    layers = ops.Gemm | ops.Embedding | ops.Normalize | ops.Softmax | ops.Attend
    return not any(isinstance(node.op, layers) for node in graph.ancestors(keep))

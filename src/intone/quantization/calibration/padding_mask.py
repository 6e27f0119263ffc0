"""Which of a sample's positions are real, and which are padding."""

from collections.abc import Mapping, Sequence

import numpy as np

from intone.core.channels import Array
from intone.data import Sample
from intone.graph import Graph, Tensor
from intone.graph.executor import Chunk, Extent, forward
from intone.graph.padding import Padding, find_paddings


def chunk_of(graph: Graph, sample: Sample) -> dict[Tensor, Array]:
    return {x.tensor: np.array(sample.arrays[x.name], np.float32, ndmin=1)[None] for x in graph.inputs}


class PaddingMask:
    def __init__(self, graph: Graph) -> None:
        self.paddings = find_paddings(graph)
        self._masking = [graph.ancestors(padding.keep) for padding in self.paddings]

    def of(self, chunk: Chunk, lengths: Mapping[str, int]) -> list[Array]:
        """For each padding, the positions of one sample that some query sees. If there is none, all count."""
        found = []
        for padding, nodes in zip(self.paddings, self._masking, strict=True):
            keep = np.moveaxis(
                forward(nodes, chunk, Extent(1, lengths), [padding.keep])[padding.keep][0], padding.axis, 0
            )
            seen = keep.reshape(len(keep), -1).any(1)
            found.append(np.flatnonzero(seen | ~seen.any()))
        return found


def without_padding(tensor: Tensor, chunk: Array, reals: Sequence[tuple[Padding, Array]]) -> Array:
    """Each padding comes with its real positions, as [samples, count]."""
    for padding, picks in reals:
        for axis in padding.axes.get(tensor, ()):
            if picks.shape[1] < chunk.shape[axis + 1]:
                chunk = np.stack([x.take(own, axis) for x, own in zip(chunk, picks, strict=True)])
    return chunk

"""Which of a sample's positions are real, and which are padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.data import Sample
from intone.graph import Graph, Tensor
from intone.graph.executor import Chunk, Extent, forward
from intone.graph.padding import Padding, find_paddings


@dataclass(frozen=True)
class Part:
    """Samples that run as one chunk. They have the same lengths, and equally many real positions."""

    positions: Array
    lengths: Mapping[str, int]
    reals: Sequence[tuple[Padding, Array]]  # [samples, count]: the positions that are no padding

    @property
    def extent(self) -> Extent:
        return Extent(len(self.positions), self.lengths)

    def real(self, tensor: Tensor, chunk: Array) -> Array:
        """Without the padding."""
        for padding, picks in self.reals:
            for axis in padding.axes.get(tensor, ()):
                if picks.shape[1] < chunk.shape[axis + 1]:
                    chunk = np.stack([x.take(real, axis) for x, real in zip(chunk, picks, strict=True)])
        return chunk

    def real_shape(self, tensor: Tensor) -> tuple[int, ...]:
        """Of what `real` gives."""
        counts = {
            axis: picks.shape[1] for padding, picks in self.reals for axis in padding.axes.get(tensor, ())
        }
        sizes = (counts.get(axis, size) for axis, size in enumerate(dims.resolve(tensor.shape, self.lengths)))
        return (len(self.positions), *sizes)


def chunk_of(graph: Graph, sample: Sample) -> dict[Tensor, Array]:
    return {x.tensor: np.array(sample.arrays[x.name], np.float32, ndmin=1)[None] for x in graph.inputs}


class PaddingMask:
    def __init__(self, graph: Graph) -> None:
        self._graph, self.paddings = graph, find_paddings(graph)
        self._masking = [graph.ancestors(padding.keep) for padding in self.paddings]

    def part(self, sample: Sample) -> Part:
        picks = (real[None] for real in self.of(chunk_of(self._graph, sample), sample.lengths))
        return Part(np.zeros(1, int), sample.lengths, list(zip(self.paddings, picks, strict=True)))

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

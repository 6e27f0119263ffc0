"""Showing every tensor of every sample to a function, on this machine's cores or on other workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from intone.core.channels import Array
from intone.core.progress import track
from intone.graph import AnyNode, Graph, Tensor
from intone.graph.executor import Chunk, Extent, forward, in_parallel
from intone.graph.padding import Padding
from intone.quantization.calibration.large_gemms import run
from intone.quantization.calibration.padding_mask import Part
from intone.quantization.calibration.sample_set import SampleSet

T = TypeVar("T")
Look = Callable[[Part, Tensor, Array], T]


@dataclass(frozen=True)
class _Work:
    """A part with its inputs. It holds no tensor of the graph, since a copy of one would be another."""

    positions: Array
    lengths: Mapping[str, int]
    reals: list[Array]
    inputs: list[Array]


@dataclass(frozen=True)
class _Task(Generic[T]):
    graph: Graph
    paddings: Sequence[Padding]
    function: Callable[[Part, Chunk], T]

    def __call__(self, work: _Work) -> T:
        part = Part(work.positions, work.lengths, list(zip(self.paddings, work.reals, strict=True)))
        return self.function(
            part, {x.tensor: chunk for x, chunk in zip(self.graph.inputs, work.inputs, strict=True)}
        )


@dataclass(frozen=True)
class _Visit(Generic[T]):
    graph: Graph
    look: Look[T]

    def __call__(self, part: Part, inputs: Chunk) -> list[T]:
        """In the order of the graph's tensors."""
        seen = [self.look(part, tensor, chunk) for tensor, chunk in inputs.items()]

        def step(node: AnyNode, live: Chunk, extent: Extent) -> Array:
            chunk = run(node, live, extent)
            seen.append(self.look(part, node.output, chunk))
            return chunk

        forward(self.graph.nodes, inputs, part.extent, (), step)
        return seen


@dataclass(frozen=True)
class Visitor:
    """Its functions must be fit to pickle, and give no tensor of the graph."""

    graph: Graph
    samples: SampleSet
    workers: futures.Executor | None = None

    def map(self, function: Callable[[Part, Chunk], T], positions: Array, description: str) -> Iterator[T]:
        """What it makes of each chunk of these samples."""
        parts, task = self.samples.parts(positions), _Task(self.graph, self.samples.paddings, function)
        return iter(track(in_parallel(task, map(self._work, parts), self.workers), description, len(parts)))

    def visit(self, look: Look[T], description: str) -> Iterator[tuple[Tensor, T]]:
        """What `look` makes of each chunk of each tensor."""
        for seen in self.map(_Visit(self.graph, look), np.arange(self.samples.count), description):
            yield from zip(self.graph.users, seen, strict=True)

    def _work(self, part: Part) -> _Work:
        reals, inputs = [picks for _, picks in part.reals], list(self.samples.take(part).values())
        return _Work(part.positions, part.lengths, reals, inputs)

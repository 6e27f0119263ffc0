"""A model as the original's float graph with sources of noise, each of which can be left out."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from intone.data import Sample
from intone.evaluation.original import graph_of, source_of
from intone.export.onnx.recovered import Recovered, recover
from intone.graph import AnyNode, Graph, Tensor, ops
from intone.graph.executor import Chunk
from intone.model import Model
from intone.quantization.calibration.padding_mask import PaddingMask, chunk_of
from intone.quantization.calibration.sample_set import Part
from intone.quantization.plan import Embedding, QParams, Weights
from intone.quantization.points import QuantPoint, find_points
from intone.quantization.prequantized import quantizers_of
from intone.quantization.qconfig import readers
from intone.quantization.simulate import Simulation, with_weights

Kind = Literal["weights", "input", "output"]


@dataclass(frozen=True, eq=False)
class NoiseSource:
    """Of noise: a layer's rounded weights, the rounding of a tensor that it reads, or that of an output."""

    kind: Kind
    nodes: tuple[AnyNode, ...]  # whose options decide it. It counts as the first one's.
    bits: int
    weights: Weights | Embedding | None = None
    tensor: Tensor | None = None
    rounding: QParams | None = None

    @property
    def node(self) -> AnyNode:
        return self.nodes[0]

    @property
    def option(self) -> str:
        """That sets its width."""
        return {"weights": "weight_bits", "input": "activation_bits", "output": "output_bits"}[self.kind]


@dataclass(frozen=True)
class Simulated:
    graph: Graph
    sources: tuple[NoiseSource, ...]  # in the order of their nodes
    weights: dict[AnyNode, Weights]

    @staticmethod
    def of(model: Model, against: Path) -> "Simulated":
        graph = graph_of(model, source_of(model, against))
        found, points = recover(graph, model.program, against), find_points(graph)
        sources = [
            *(own for point in points.values() if (own := _of_point(graph, point, found))),
            *(
                NoiseSource("weights", (node,), own.bits, own)
                for node, own in (found.weights | found.embeddings).items()
                if node.inputs[1].grid is None  # else the original has that rounding too
            ),
        ]
        for y in (y.tensor for y in graph.outputs if y.tensor not in points):
            if y in found.qparams and y in graph.producers and not graph.is_quantized:
                rounding = found.qparams[y]
                sources.append(NoiseSource("output", (graph.producers[y],), rounding.bits, None, y, rounding))
        sources.sort(key=lambda source: graph.order[source.node.output])
        return Simulated(graph, tuple(sources), found.weights)

    @property
    def left_out(self) -> list[str]:
        """The nodes with weights or tables that stay in float here, though the program rounds them."""
        rounded = {source.node for source in self.sources if source.weights}
        nodes = (
            node
            for node in self.graph.nodes
            if isinstance(node.op, ops.Recurrent)
            or (
                isinstance(node.op, ops.Gemm | ops.Embedding)
                and node.inputs[1].grid is None
                and node not in rounded
            )
        )
        return list(dict.fromkeys(node.name for node in nodes))

    def simulation(self, sources: Iterable[NoiseSource]) -> Simulation:
        """With these sources alone."""
        qparams, reads, replaced = {}, dict[AnyNode, QParams](), {}
        for source in sources:
            if source.weights:
                replaced[source.node] = with_weights(source.node, source.weights)
            if source.tensor and source.rounding:
                qparams[source.tensor] = source.rounding
            if source.kind == "input":
                reads |= {node: self.weights[node].reads for node in source.nodes if node in self.weights}
        return Simulation(qparams, reads, replaced)

    def inputs(self, sample: Sample) -> tuple[Part, Chunk]:
        chunk = chunk_of(self.graph, sample)
        picks = (own[None] for own in self._real.of(chunk, sample.lengths))
        return Part(
            np.zeros(1, int), sample.lengths, list(zip(self._real.paddings, picks, strict=True))
        ), chunk

    def exact(self, sample: Sample) -> tuple[Part, Chunk]:
        """Every tensor of the float model."""
        part, inputs = self.inputs(sample)
        return part, Simulation().forward(self.graph.nodes, part, inputs, self.graph.users)

    @cached_property
    def _real(self) -> PaddingMask:
        return PaddingMask(self.graph)


def _of_point(graph: Graph, point: QuantPoint, found: Recovered) -> NoiseSource | None:
    """A product shows what it reads for certain. Passes may have moved or renamed a tensor's own rounding."""
    nodes = tuple(dict.fromkeys(readers(graph, point)))
    read = [(node.inputs[0], found.weights[node].reads) for node in nodes if node in found.weights]
    own = [(point.tensor, found.qparams[point.tensor])] if point.tensor in found.qparams else []
    known = [pair for pair in read if pair[0] is point.tensor] or own or read
    if not (nodes and known) or point.tensor in graph.integers or quantizers_of(graph, point.tensor):
        return None
    tensor, rounding = known[0]
    return NoiseSource("input", nodes, (read or known)[0][1].product_bits, None, tensor, rounding)

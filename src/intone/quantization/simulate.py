"""A plan in float: each point rounded and each weight replaced. Its figures are not the program's."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from intone.core.channels import Array
from intone.data import Spool
from intone.graph import AnyNode, Graph, Tensor, ops
from intone.graph.executor import Chunk, Extent, forward, in_parallel
from intone.quantization.calibration.im2col import GemmNode, positions
from intone.quantization.calibration.large_gemms import run
from intone.quantization.calibration.padding_mask import Part
from intone.quantization.calibration.sample_set import SampleSet
from intone.quantization.plan import Embedding, QParams, Weights

T = TypeVar("T")


def with_weights(node: AnyNode, weights: Weights | Embedding) -> AnyNode:
    """The node with the real numbers that its rounded weights stand for."""
    if isinstance(weights, Embedding):
        constants = [weights.codes * (weights.factors * weights.scales.astype(np.float32))]
    elif not isinstance(node.op, ops.Gemm):
        reals = Tensor.of(ops.Dense().weights(weights.per_code())[:, None].astype(np.float32))
        return dataclasses.replace(node, inputs=(*node.inputs[:2], reals, *node.inputs[3:]))
    else:
        constants = [node.op.weights(weights.per_code() / weights.input_scale), weights.bias]
    tensors = (Tensor.of(x.astype(np.float32, copy=False)) for x in constants)
    return dataclasses.replace(node, inputs=(node.inputs[0], *tensors))


@dataclass(frozen=True)
class Simulation:
    """Whatever is not listed here stays exact."""

    qparams: Mapping[Tensor, QParams] = field(default_factory=dict)
    reads: Mapping[AnyNode, QParams] = field(default_factory=dict)  # what each product's input arrives as
    replaced: dict[AnyNode, AnyNode] = field(default_factory=dict)

    def rounded(self, chunk: Chunk) -> dict[Tensor, Array]:
        return {x: self.qparams[x].apply(array) if x in self.qparams else array for x, array in chunk.items()}

    def forward(
        self, nodes: Sequence[AnyNode], part: Part, live: Chunk, keep: Collection[Tensor]
    ) -> dict[Tensor, Array]:
        def step(node: AnyNode, live: Chunk, extent: Extent) -> Array:
            if node in self.reads:
                live = {x: self.reads[node].by_rows(live[x])[0] for x in node.variables}
            result = finite(node, run(self.replaced.get(node, node), live, extent))
            return self.rounded({node.output: result})[node.output]

        return forward(nodes, live, part.extent, keep, step)


def finite(node: AnyNode, x: Array) -> Array:
    """Rounding can move an input onto a pole, or past it. There the program saturates."""
    if not isinstance(node.op, ops.Singular | ops.Function) or (known := np.isfinite(x)).all():
        return x
    least, most = x.min(where=known, initial=0), x.max(where=known, initial=0)
    return np.nan_to_num(x, nan=least, neginf=least, posinf=most)


class Sweep:
    """Carries all of the sweep's samples through the quantized graph together, one product at a time.

    The live tensors wait on disk, so memory does not grow with the samples.
    """

    def __init__(self, graph: Graph, simulation: Simulation, samples: SampleSet, swept: Array) -> None:
        self._graph, self._simulation, self._parts = graph, simulation, samples.parts(swept)
        self._last_use = {x: at for at, node in enumerate(graph.nodes) for x in node.variables}
        self._done, self._spare = 0, list[Spool]()
        self._live = {terminal.tensor: Spool() for terminal in graph.inputs}
        for part in self._parts:
            for tensor, x in simulation.rounded(samples.take(part)).items():
                self._live[tensor].append(self._packed(tensor, x))

    def replace(self, node: AnyNode, weights: Weights | Embedding) -> None:
        self._simulation.replaced[node] = with_weights(node, weights)

    def count(self, node: GemmNode) -> int:
        """The positions at which a product sums, in all samples and without their padding."""
        x = node.inputs[0]
        return sum(positions(node.at(part.lengths), part.real_shape(x)) for part in self._parts)

    def inputs_of(self, node: GemmNode, look: Callable[[GemmNode, Array, Array], T]) -> list[T]:
        """Run everything before `node`, and show `look` each chunk.

        That gets the node at the chunk's lengths, its input less padding, and the samples' positions.
        """
        stop = self._graph.nodes.index(node, self._done)
        stretch = self._graph.nodes[self._done : stop]
        wanted = {
            x for x in (*self._live, *(step.output for step in stretch)) if self._last_use.get(x, -1) >= stop
        }
        x = node.inputs[0]
        read = {
            tensor for tensor in (x, *(y for step in stretch for y in step.variables)) if tensor in self._live
        }
        new = {step.output: self._spool() for step in stretch if step.output in wanted}
        self._live |= new

        def advance(item: tuple[Part, Chunk]) -> tuple[Chunk, T]:
            part, live = item[0], {y: self._unpacked(y, chunk) for y, chunk in item[1].items()}
            results = self._simulation.forward(stretch, part, live, new)
            sight = look(node.at(part.lengths), part.real(x, (live | results)[x]), part.positions)
            return {y: self._packed(y, chunk) for y, chunk in results.items()}, sight

        work, seen = ((part, {y: self._live[y][i] for y in read}) for i, part in enumerate(self._parts)), []
        for results, sight in in_parallel(advance, work):
            seen.append(sight)
            for tensor, chunk in results.items():
                new[tensor].append(chunk)
        for step in stretch:
            self._simulation.replaced.pop(step, None)
        self._spare += map(self._live.pop, self._live.keys() - wanted)
        self._done = stop
        return seen

    def _packed(self, tensor: Tensor, chunk: Array) -> Array:
        """A rounded tensor waits as its codes, which are fewer bytes to write."""
        qparams = self._simulation.qparams.get(tensor)
        if qparams is None or max(-qparams.low, qparams.high) >= 1 << 15:
            return chunk
        return qparams.codes(chunk).astype(np.uint8 if 0 <= qparams.low <= qparams.high < 256 else np.int16)

    def _unpacked(self, tensor: Tensor, chunk: Array) -> Array:
        return (
            chunk
            if chunk.dtype.kind == "f"
            else self._simulation.qparams[tensor].reals(chunk.astype(np.float32))
        )

    def _spool(self) -> Spool:
        """Writing over a file is several times as fast as making one grow."""
        spool = self._spare.pop() if self._spare else Spool()
        spool.clear()
        return spool

    def close(self) -> None:
        for spool in (*self._live.values(), *self._spare):
            spool.close()

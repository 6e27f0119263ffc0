"""A plan in float: each site rounded and each weight replaced. For choosing, never for reporting."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from intone import channels
from intone.calibrate import Executor, SampleSet
from intone.calibrate.executor import Chunk, in_parallel
from intone.calibrate.patches import from_weight_matrix
from intone.channels import Array
from intone.data import Spool
from intone.frontend import Graph, Node, Tensor
from intone.plan.plan import Rounding, Weights


def with_weights(node: Node, weights: Weights) -> Node:
    """The product with the real numbers that its rounded weights stand for."""
    groups, _, _, depth = weights.codes.shape
    input_scale = channels.spread(weights.reads.encoding.scale, groups * depth).reshape(groups, 1, 1, depth)
    reals = from_weight_matrix(node, (weights.per_code() / input_scale).astype(np.float32))
    return dataclasses.replace(
        node, inputs=(node.inputs[0], Tensor.of(reals), Tensor.of(weights.bias.astype(np.float32)))
    )


def simulate(
    run: Executor,
    nodes: Sequence[Node],
    roundings: Mapping[Tensor, Rounding],
    live: Chunk,
    keep: Collection[Tensor],
) -> dict[Tensor, Array]:
    return run.forward(
        nodes, live, keep, lambda tensor, x: roundings[tensor].apply(x) if tensor in roundings else x
    )


def rounded_inputs(chunk: Chunk, roundings: Mapping[Tensor, Rounding]) -> dict[Tensor, Array]:
    return {tensor: roundings[tensor].apply(x) if tensor in roundings else x for tensor, x in chunk.items()}


class Sweep:
    """Carries all of the sweep's samples through the quantized graph together, one product at a time.

    The live tensors wait on disk, so memory does not grow with the samples.
    """

    def __init__(
        self,
        graph: Graph,
        roundings: Mapping[Tensor, Rounding],
        samples: SampleSet,
        positions: Array,
        run: Executor,
    ) -> None:
        self._graph, self._roundings, self._run = graph, roundings, run
        self.count = len(positions)
        self._parts = samples.parts(np.arange(self.count))
        self._done = 0
        self._rounded: dict[Node, Node] = {}
        self._live = {terminal.tensor: Spool(terminal.tensor.shape) for terminal in graph.inputs}
        for chunk in samples.chunks(positions):
            for tensor, x in rounded_inputs(chunk, roundings).items():
                self._live[tensor].extend(x)

    def replace(self, node: Node, weights: Weights) -> None:
        self._rounded[node] = with_weights(node, weights)

    def inputs_of(self, node: Node) -> Iterator[Array]:
        """Run everything before `node`, and give the chunks of its first input."""
        nodes, stop = self._graph.nodes, self._graph.nodes.index(node)
        stretch = [self._rounded.pop(earlier, earlier) for earlier in nodes[self._done : stop]]
        needed = {x for later in nodes[stop:] for x in later.variables}
        read = {x for step in stretch for x in step.variables if x in self._live}
        new = {step.output: Spool(step.output.shape) for step in stretch if step.output in needed}
        self._live |= new

        def advance(chunk: Chunk) -> dict[Tensor, Array]:
            return simulate(self._run, stretch, self._roundings, chunk, new)

        for results in in_parallel(
            advance, ({x: self._live[x].take(part) for x in read} for part in self._parts)
        ):
            for tensor, chunk in results.items():
                new[tensor].extend(chunk)
        for tensor in self._live.keys() - needed:
            self._live.pop(tensor).close()
        self._done = stop
        return map(self._live[node.inputs[0]].take, self._parts)

    def close(self) -> None:
        for spool in self._live.values():
            spool.close()

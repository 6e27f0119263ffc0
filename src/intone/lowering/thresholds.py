"""A quantizer with the elementwise nodes before it, as a function that bisection can search."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.graph import AnyNode, Graph, Tensor, ops


@dataclass(frozen=True)
class ThresholdChain:
    nodes: Sequence[AnyNode]  # the last is the quantizer

    @property
    def quantizer(self) -> ops.Quantize:
        op = self.nodes[-1].op
        assert isinstance(op, ops.Quantize)
        return op

    @property
    def source(self) -> Tensor:
        return self.nodes[0].inputs[0]

    @property
    def constants(self) -> list[Array]:
        return [channels.compact(x.constant) for node in self.nodes for x in node.inputs[1:]]

    @property
    def is_monotone(self) -> bool:
        return all(isinstance(node.op, ops.Elementwise) and node.op.is_monotone for node in self.nodes[:-1])

    def codes(self, reals: Array) -> Array:
        """In float32, as the model computes them. The constants broadcast against `reals`."""
        with np.errstate(over="ignore", invalid="ignore"):
            x = reals.astype(np.float32)
            for node in self.nodes:
                x = node.op.evaluate(
                    x, *(channels.compact(c.constant).astype(np.float32) for c in node.inputs[1:])
                )
        return x

    def has_ties(self, reals: Array) -> bool:
        """Whether float32's own rounding decides a code, as where an odd number of half steps is added."""
        x, last = ThresholdChain(self.nodes[:-1]).codes(reals), ThresholdChain(self.nodes[-1:])
        below, above = (last.codes(x.astype(np.float64) * (1 + side * 2**-20)) for side in (-1, 1))
        return bool((below != above).any())


def threshold_chains(graph: Graph, quantizer: AnyNode, stops: Container[Tensor]) -> list[ThresholdChain]:
    """Ever longer ones that end in this node. None reaches back past a tensor among `stops`."""
    found = [ThresholdChain([quantizer])]
    while found[-1].source not in stops and (node := graph.producers.get(found[-1].source)):
        if not isinstance(node.op, ops.Add | ops.Mul | ops.Clip | ops.Function) or node.variables != [
            node.inputs[0]
        ]:
            break
        if node.inputs[0].shape != node.output.shape or any(x.varies_with_length for x in node.inputs[1:]):
            break
        longer = ThresholdChain([node, *found[-1].nodes])
        if len(channels.long_axes(*longer.constants)) > 1:
            break
        found.append(longer)
    return found


def first_reaching(level: Callable[[Array], Array], low: Array, high: Array, count: int) -> Array:
    """For each of the levels 1 to `count`, along a new first axis: the least integer that reaches it.

    `level` never falls between `low` and `high`. Where nothing reaches a level, the result is `high + 1`.
    """
    levels = np.arange(1, count + 1).reshape(-1, *[1] * low.ndim)
    below, above = (np.repeat(end[None].astype(np.int64), count, 0) for end in (low - 1, high + 1))
    while (is_open := below + 1 < above).any():
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        reaches = level(middle) >= levels
        below, above = np.where(is_open & ~reaches, middle, below), np.where(is_open & reaches, middle, above)
    return above

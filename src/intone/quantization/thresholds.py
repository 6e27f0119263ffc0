"""A quantizer with the elementwise nodes before it, as a function that bisection can search."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.graph import Graph, Node, Tensor
from intone.graph.executor import Executor
from intone.graph.graph import Step
from intone.graph.ops.quantizers import Quantizer
from intone.quantization.tables import function_of

_MONOTONE = (
    "Add",
    "Sub",
    "Mul",
    "Clip",
    "Sigmoid",
    "Tanh",
    "Erf",
    "HardSigmoid",
    "Softplus",
    "LeakyRelu",
    "Elu",
)


@dataclass(frozen=True)
class ThresholdChain:
    nodes: Sequence[Node]  # the last is the quantizer

    @property
    def quantizer(self) -> Quantizer:
        quantizer: Quantizer = self.nodes[-1].attributes["quantizer"]
        return quantizer

    @property
    def source(self) -> Tensor:
        return self.nodes[0].inputs[0]

    @property
    def constants(self) -> list[Array]:
        return [channels.compact(x.constant) for node in self.nodes for x in node.inputs[1:]]

    @property
    def is_monotone(self) -> bool:
        return all(
            map(_is_monotone, (step for node in self.nodes for step in node.attributes.get("steps", ())))
        )

    def codes(self, reals: Array, run: Executor) -> Array:
        """In float32, as the model computes them. The constants broadcast against `reals`."""
        x = reals.astype(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for node in self.nodes[:-1]:
                x = _apply(node, x, run)
        return self.quantizer.codes(x, [channels.compact(own.constant) for own in self.nodes[-1].inputs[1:]])


def threshold_chains(graph: Graph, quantizer: Node, stops: Container[Tensor]) -> list[ThresholdChain]:
    """Ever longer ones that end in this node. None reaches back past a tensor among `stops`."""
    found = [ThresholdChain([quantizer])]
    while found[-1].source not in stops and (node := graph.producers.get(found[-1].source)):
        if node.op not in ("Add", "Mul", "Clip", "Function") or node.variables != [node.inputs[0]]:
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


def _is_monotone(step: Step) -> bool:
    variables = sum(isinstance(x, int) for x in step.arguments)
    return step.op in _MONOTONE and variables == 1 and step.attributes.get("alpha", 0) >= 0


def _apply(node: Node, x: Array, run: Executor) -> Array:
    if node.op == "Clip":
        return np.clip(x, np.float32(node.attributes["min"]), np.float32(node.attributes["max"]))
    if node.op == "Function":
        return function_of(node, x, run)
    numbers = channels.compact(node.inputs[1].constant).astype(np.float32)
    return np.asarray(x + numbers if node.op == "Add" else x * numbers)

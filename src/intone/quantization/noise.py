"""The roundings of a plan, as sources of noise that a simulation can have or leave out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from intone.graph import AnyNode, Tensor
from intone.graph.input_roles import is_additive_mask
from intone.quantization.plan import Plan, QParams
from intone.quantization.points import QuantPoint
from intone.quantization.prequantized import quantizers_of
from intone.quantization.qconfig import readers
from intone.quantization.simulate import Simulation, with_weights

Kind = Literal["weights", "input", "output"]


@dataclass(frozen=True, eq=False)
class NoiseSource:
    """A layer's rounded weights, the rounding of a tensor that it reads, or that of an output."""

    kind: Kind
    nodes: tuple[AnyNode, ...]  # whose options decide it. It counts as the first one's.
    bits: int
    tensor: Tensor  # that gets the error
    qparams: QParams | None = None

    @property
    def node(self) -> AnyNode:
        return self.nodes[0]

    @property
    def subject(self) -> Tensor | AnyNode:
        """What has its width."""
        return self.node if self.kind == "weights" else self.tensor

    @property
    def size(self) -> int:
        """The count of numbers that it rounds."""
        constants = (x.data.size for x in self.node.inputs if x.data is not None)
        return max(constants) if self.kind == "weights" else math.prod(self.tensor.largest)

    @property
    def option(self) -> str:
        """That sets its width."""
        return {"weights": "weight_bits", "input": "activation_bits", "output": "output_bits"}[self.kind]

    def __str__(self) -> str:
        names = ", ".join(f'"{name}"' for name in dict.fromkeys(node.name for node in self.nodes))
        return f"the {self.kind} of {names}"


def noise_sources(plan: Plan, points: Mapping[Tensor, QuantPoint]) -> list[NoiseSource]:
    """In the order of their nodes. What the original rounds too is no noise, nor is what a mask loses."""
    graph, sources = plan.graph, []
    for tensor, qparams in plan.qparams.items():
        is_input = tensor not in graph.producers
        if is_input and (tensor in graph.integers or is_additive_mask(graph, tensor)):
            continue
        if (nodes := tuple(dict.fromkeys(readers(graph, points[tensor])))) and not (
            is_input and quantizers_of(graph, tensor)
        ):
            sources.append(NoiseSource("input", nodes, qparams.product_bits, tensor, qparams))
    sources += [NoiseSource("weights", (node,), x.bits, node.output) for node, x in plan.rounded.items()]
    for y in graph.outputs:
        if (result := plan.outputs.get(y.name)) and y.tensor not in points:
            sources.append(NoiseSource("output", (graph.producers[y.tensor],), result.bits, y.tensor, result))
    return sorted(sources, key=lambda source: graph.order[source.node.output])


def simulation_of(plan: Plan, sources: Iterable[NoiseSource]) -> Simulation:
    """With these sources alone."""
    qparams, reads, replaced, rounded = {}, dict[AnyNode, QParams](), {}, plan.rounded
    for source in sources:
        if source.qparams is None:
            replaced[source.node] = with_weights(source.node, rounded[source.node])
        else:
            qparams[source.tensor] = source.qparams
        if source.kind == "input":
            reads |= {node: plan.weights[node].reads for node in source.nodes if node in plan.weights}
    return Simulation(qparams, reads, replaced)

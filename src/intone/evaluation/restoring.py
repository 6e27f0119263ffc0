"""Running chosen nodes in float, to find which one loses the accuracy. A simulation, which is never saved."""

import itertools
import logging
from collections.abc import Collection, Sequence
from concurrent import futures
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from intone.core.channels import Array
from intone.core.progress import track
from intone.data import Sample
from intone.errors import IntoneError, suggestion
from intone.evaluation.biases import Case, corrected
from intone.evaluation.compare import compare, samples_of
from intone.evaluation.metrics import Fidelity, Meter
from intone.evaluation.probes import pick, probe_count, rereadable
from intone.evaluation.simulated import Simulated
from intone.graph import AnyNode, Graph, Tensor, ops
from intone.graph.executor import in_parallel
from intone.model import Model
from intone.quantization.options import matches
from intone.quantization.simulate import Simulation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Restoration:
    program: Fidelity
    simulated: Fidelity  # with nothing restored. It differs from the program by what is not simulated.
    simulated_restored: Fidelity
    restored: list[str]  # the nodes that lost a rounding


def restore(
    model: Model,
    against: Path,
    source: Any,
    patterns: Sequence[str],
    threads: int | None = None,
    executor: futures.Executor | None = None,
) -> Restoration:
    """A restored node has its float weights, and what it reads is not rounded, for any of its readers."""
    simulated = Simulated.of(model, against)
    nodes = _matching(simulated, patterns)
    kept = [own for own in simulated.sources if nodes.isdisjoint(own.nodes)]
    restored = [x for own in simulated.sources for x in own.nodes if x in nodes]
    if simulated.left_out:
        log.warning(
            "the simulation has the weights of these nodes in float: %s", ", ".join(simulated.left_out)
        )
    case, source = Case(kept), rereadable(source)
    probes = pick(samples_of(model, source), probe_count(model, simulated))
    for stage in track(_later_products(simulated.graph, restored), "Correcting later biases"):
        (case,) = corrected(simulated, [(case, stage)], probes, executor)
    first, second = itertools.tee(samples_of(model, source))
    results = in_parallel(_Both(simulated, case), second, executor)
    meters = [Meter(model) for _ in range(3)]
    for own, both in zip(compare(model, against, first, threads, executor), results, strict=True):
        finished = (_finished(model, outputs, own.expected) for outputs in both)
        for meter, actual in zip(meters, (own.actual, *finished), strict=True):
            meter.add(own.expected, actual, own.sample.label)
    program, before, after = (meter.result() for meter in meters)
    return Restoration(program, before, after, list(dict.fromkeys(node.name for node in restored)))


def _matching(simulated: Simulated, patterns: Sequence[str]) -> set[AnyNode]:
    nodes, rounding = set[AnyNode](), {node for own in simulated.sources for node in own.nodes}
    for pattern in patterns:
        own = {node for node in simulated.graph.nodes if matches(pattern, node.names)}
        if not own:
            names = list(dict.fromkeys(x for own in simulated.sources for x in own.node.names))
            raise IntoneError(
                f'restore: "{pattern}" matches no node or operator.{suggestion(pattern, names)}'
            )
        if own.isdisjoint(rounding):
            log.warning(
                'restoring "%s" changes nothing: no such node has weights or decides a rounding', pattern
            )
        nodes |= own
    return nodes


def _later_products(graph: Graph, restored: Collection[AnyNode]) -> list[list[AnyNode]]:
    """Those that the restored nodes reach, in stages: none reads what another of its stage gives."""
    depths, stages = dict[Tensor, int](), list[list[AnyNode]]()
    for node in graph.nodes:
        reached = [depths[x] for x in node.variables if x in depths]
        if reached or node in restored:
            depth = max(reached, default=0)
            is_later = isinstance(node.op, ops.Gemm) and node not in restored
            if is_later:
                stages += [[]] if depth == len(stages) else []
                stages[depth].append(node)
            depths[node.output] = depth + is_later
    return stages


def _finished(model: Model, outputs: dict[str, Array], expected: dict[str, Array]) -> dict[str, Array]:
    """Trimmed, and with the outputs that are constants."""
    counts = {port.name: outputs[port.name].astype(int) for port in model.outputs if port.is_count}
    return model.trimmed(expected | outputs | counts)


@dataclass(frozen=True)
class _Both:
    simulated: Simulated
    restored: Case

    @cached_property
    def _simulations(self) -> list[Simulation]:
        return [case.simulation(self.simulated) for case in (Case(self.simulated.sources), self.restored)]

    def __call__(self, sample: Sample) -> list[dict[str, Array]]:
        """The outputs before and after restoring, without their padding."""
        graph, (part, inputs) = self.simulated.graph, self.simulated.inputs(sample)
        outputs = {y.name: y.tensor for y in graph.outputs if y.tensor.data is None}
        results = (
            own.forward(graph.nodes, part, own.rounded(inputs), outputs.values()) for own in self._simulations
        )
        return [{name: part.real(y, own[y])[0] for name, y in outputs.items()} for own in results]

"""Running chosen nodes in float, to find which one loses the accuracy. A simulation, which is never saved."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from concurrent import futures
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from intone.core.channels import Array
from intone.core.progress import track
from intone.data import Sample
from intone.errors import IntoneError, suggestion
from intone.evaluation.compare import compare, samples_of
from intone.evaluation.metrics import Fidelity, Meter
from intone.evaluation.probes import pick, probe_count, rereadable
from intone.evaluation.simulated import Simulated
from intone.graph import AnyNode, ops
from intone.graph.executor import in_parallel
from intone.model import Model
from intone.quantization.calibration.im2col import NOTHING, Total
from intone.quantization.calibration.padding_mask import chunk_of
from intone.quantization.noise import NoiseSource, simulation_of
from intone.quantization.options import matches
from intone.quantization.plan import Plan
from intone.quantization.simulate import Simulation, Sweep
from intone.quantization.weights import with_corrected_bias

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
    kept = [source for source in simulated.sources if nodes.isdisjoint(source.nodes)]
    restored, source = (
        [x for source in simulated.sources for x in source.nodes if x in nodes],
        rereadable(source),
    )
    plan = _with_biases_for(simulated, kept, pick(samples_of(model, source), probe_count(model, simulated)))
    first, second = itertools.tee(samples_of(model, source))
    results = in_parallel(_Both(simulated, Simulated(plan, kept)), second, executor)
    meters = [Meter(model) for _ in range(3)]
    for result, both in zip(compare(model, against, first, threads, executor), results, strict=True):
        finished = (_finished(model, outputs, result.expected) for outputs in both)
        for meter, actual in zip(meters, (result.actual, *finished), strict=True):
            meter.add(result.expected, actual, result.sample.label)
    program, before, after = (meter.result() for meter in meters)
    return Restoration(program, before, after, list(dict.fromkeys(node.name for node in restored)))


def _matching(simulated: Simulated, patterns: Sequence[str]) -> set[AnyNode]:
    nodes, rounding = set[AnyNode](), {node for source in simulated.sources for node in source.nodes}
    for pattern in patterns:
        matched = {node for node in simulated.graph.nodes if matches(pattern, node.names)}
        if not matched:
            names = list(dict.fromkeys(x for source in simulated.sources for x in source.node.names))
            raise IntoneError(
                f'restore: "{pattern}" matches no node or operator.{suggestion(pattern, names)}'
            )
        if matched.isdisjoint(rounding):
            log.warning(
                'restoring "%s" changes nothing: no such node has weights or decides a rounding', pattern
            )
        nodes |= matched
    return nodes


def _with_biases_for(simulated: Simulated, kept: Sequence[NoiseSource], probes: Sequence[Sample]) -> Plan:
    """A corrected bias makes up for the mean of all the noise before it, so it must follow a change."""
    plan, weights = simulated.plan, dict(simulated.plan.weights)
    changed = {source.tensor for source in set(simulated.sources).difference(kept)}
    for step in plan.graph.nodes:
        changed |= set() if changed.isdisjoint(step.variables) else {step.output}
    nodes = {x.node for x in kept if x.kind == "weights" and x.tensor in changed} & plan.corrected
    with simulated.visitor(probes) as visitor, ExitStack() as stack:
        sweeps = [
            stack.enter_context(
                closing(
                    Sweep(plan.graph, simulation_of(plan, sources), visitor.samples, np.arange(len(probes)))
                )
            )
            for sources in ((), kept)
        ]
        for node in track([x for x in plan.graph.of(ops.Gemm) if x in nodes], "Correcting biases"):
            exact, actual = (
                sum(sweep.inputs_of(node, lambda sized, chunk, _: Total.of(sized, chunk)), NOTHING)
                for sweep in sweeps
            )
            weights[node] = with_corrected_bias(node, weights[node], exact.mean, actual.mean)
            sweeps[1].replace(node, weights[node])
    return dataclasses.replace(plan, weights=weights)


def _finished(model: Model, outputs: dict[str, Array], expected: dict[str, Array]) -> dict[str, Array]:
    """Trimmed, with the masks, and with the outputs that are constants."""
    counts = {port.name: outputs[port.name].astype(int) for port in model.outputs if port.is_count}
    for port in (port for port in model.outputs if port.masked):
        wanted = expected[port.name]
        outputs[port.name] = np.where(port.unmasked(wanted) == wanted, outputs[port.name], wanted)
    return model.trimmed(expected | outputs | counts)


@dataclass(frozen=True)
class _Both:
    simulated: Simulated
    restored: Simulated

    @cached_property
    def _simulations(self) -> list[Simulation]:
        return [simulation_of(x.plan, x.sources) for x in (self.simulated, self.restored)]

    def __call__(self, sample: Sample) -> list[dict[str, Array]]:
        """The outputs before and after restoring, without their padding."""
        graph, part = self.simulated.graph, self.simulated.mask.part(sample)
        inputs = chunk_of(graph, sample)
        outputs = {y.name: y.tensor for y in graph.outputs if y.tensor.data is None}
        results = (
            simulation.forward(graph.nodes, part, simulation.rounded(inputs), outputs.values())
            for simulation in self._simulations
        )
        return [{name: part.real(y, reals[y])[0] for name, y in outputs.items()} for reals in results]

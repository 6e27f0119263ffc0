"""Correcting biases again, for a simulation that has only some of the program's noise.

A corrected bias makes up for the mean of all the noise before it. Without that noise it would be an error.
"""

import dataclasses
from collections.abc import Collection, Sequence
from concurrent import futures
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from intone.core.channels import Array
from intone.data import Sample
from intone.evaluation.simulated import NoiseSource, Simulated
from intone.graph import AnyNode, Tensor
from intone.graph.executor import Chunk, in_parallel
from intone.quantization.calibration.im2col import channel_axis
from intone.quantization.simulate import Simulation

Shifts = dict[int, Array]  # each channel's mean error, by the position of its product in the graph

_LEAST_POSITIONS = 4  # with fewer, a mean would take most of the error with it


@dataclass(frozen=True)
class Case:
    """A simulation with some of the sources."""

    sources: Sequence[NoiseSource]
    shifts: Shifts = field(default_factory=dict)

    def simulation(self, simulated: Simulated) -> Simulation:
        simulation = simulated.simulation(self.sources)
        for position, shift in self.shifts.items():
            node = simulated.graph.nodes[position]
            own = simulation.replaced.get(node, node)
            bias = Tensor.of((own.inputs[2].constant - shift).astype(np.float32))
            simulation.replaced[node] = dataclasses.replace(own, inputs=(*own.inputs[:2], bias))
        return simulation


def corrected(
    simulated: Simulated,
    cases: Sequence[tuple[Case, Collection[AnyNode]]],
    probes: Sequence[Sample],
    executor: futures.Executor | None,
) -> list[Case]:
    """Each case without the mean error of its nodes, where the program has corrected their biases."""
    places = [
        [
            at
            for at, node in enumerate(simulated.graph.nodes)
            if node in nodes and _is_corrected(simulated, node)
        ]
        for _, nodes in cases
    ]
    before = [case for case, _ in cases]
    totals: list[Shifts] = [{} for _ in cases]
    for found in in_parallel(_Errors(simulated, before, places), probes, executor) if any(places) else ():
        for total, own in zip(totals, found, strict=True):
            total |= {position: total.get(position, 0) + sums for position, sums in own.items()}
    means = ({at: x[:-1] / x[-1] for at, x in total.items() if x[-1] >= _LEAST_POSITIONS} for total in totals)
    return [Case(case.sources, case.shifts | own) for case, own in zip(before, means, strict=True)]


def _is_corrected(simulated: Simulated, node: AnyNode) -> bool:
    own = simulated.weights.get(node)
    return own is not None and bool(
        (np.abs(own.bias - node.inputs[2].constant) > own.scales.sum(-1).ravel()).any()
    )


@dataclass(frozen=True)
class _Errors:
    simulated: Simulated
    cases: Sequence[Case]
    places: Sequence[Sequence[int]]  # for each case

    @cached_property
    def _simulations(self) -> list[Simulation]:
        return [case.simulation(self.simulated) for case in self.cases]

    def __call__(self, sample: Sample) -> list[dict[int, Array]]:
        nodes, (part, exact) = self.simulated.graph.nodes, self.simulated.exact(sample)

        def sums(node: AnyNode, actual: Chunk) -> Array:
            """Of each channel's errors, and then their count."""
            error, axis = (
                part.real(node.output, actual[node.output] - exact[node.output])[0],
                channel_axis(node),  # type: ignore[arg-type]
            )
            rows = np.moveaxis(error, axis, 0).reshape(error.shape[axis], -1)
            return np.append(rows.sum(1, np.float64), rows.shape[1])

        found = []
        for simulation, places in zip(self._simulations, self.places, strict=True):
            actual = simulation.rerun(nodes, part, exact, [nodes[at].output for at in places])
            found.append({at: sums(nodes[at], actual) for at in places})
        return found

"""What each source of noise does alone, in an otherwise float model.

Errors from different roundings are nearly independent, so their powers add.
"""

from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.core.channels import Array
from intone.core.progress import track
from intone.data import Sample
from intone.evaluation.biases import Case, corrected
from intone.evaluation.metrics import powers
from intone.evaluation.simulated import NoiseSource, Simulated
from intone.graph import Tensor
from intone.graph.executor import in_parallel
from intone.quantization.simulate import Simulation


@dataclass(frozen=True)
class Effect:
    """Noise as a share of the signal's power."""

    source: NoiseSource
    own: float  # in the result of its node
    noise: float  # in the output that it harms most

    def at(self, bits: int) -> float:
        """The noise to expect at another width: 6 dB a bit."""
        return self.noise * 4.0 ** (self.source.bits - bits)


def sensitivity(
    simulated: Simulated, probes: Sequence[Sample], executor: futures.Executor | None = None
) -> list[Effect]:
    """In the order of the sources."""
    if not simulated.sources:
        return []
    cases = [(Case([source]), source.nodes) for source in simulated.sources]
    task = _Alone(simulated, corrected(simulated, cases, probes, executor))
    total = np.sum(list(track(in_parallel(task, probes, executor), "Measuring each layer", len(probes))), 0)
    signal, noise = np.moveaxis(total, -1, 0)
    shares = noise / np.maximum(np.where(signal, signal, noise), np.finfo(np.float64).tiny)
    return [
        Effect(source, float(own[0]), float(own[1:].max(initial=0)))
        for source, own in zip(simulated.sources, shares, strict=True)
    ]


@dataclass(frozen=True)
class _Alone:
    simulated: Simulated
    cases: Sequence[Case]  # for each source

    @cached_property
    def _simulations(self) -> list[Simulation]:
        return [case.simulation(self.simulated) for case in self.cases]

    @cached_property
    def _outputs(self) -> list[Tensor]:
        """An index has no noise: it is right or wrong. So it counts only where there is nothing else."""
        graph = self.simulated.graph
        outputs = [y.tensor for y in graph.outputs if y.tensor.data is None]
        return [y for y in outputs if y not in graph.integers] or outputs

    def __call__(self, sample: Sample) -> Array:
        """[sources, its node's result and then each output, signal and noise]"""
        part, exact = self.simulated.exact(sample)
        rows = []
        for source, simulation in zip(self.simulated.sources, self._simulations, strict=True):
            places = [source.node.output, *self._outputs]
            actual = simulation.rerun(self.simulated.graph.nodes, part, exact, places)
            rows.append([powers(part.real(y, exact[y]), part.real(y, actual[y])) for y in places])
        return np.array(rows)

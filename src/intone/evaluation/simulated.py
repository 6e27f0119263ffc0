"""A model as the original's float graph with sources of noise, each of which can be left out."""

from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from intone.data import Sample
from intone.graph import Graph
from intone.model import Model
from intone.quantization.calibration.padding_mask import PaddingMask
from intone.quantization.calibration.sample_set import SampleSet
from intone.quantization.calibration.visit import Visitor
from intone.quantization.noise import NoiseSource, noise_sources
from intone.quantization.plan import Plan
from intone.quantization.points import find_points
from intone.quantization.saved_plan import plan_of
from intone.quantization.sensitivity import Effect, sensitivity


@dataclass(frozen=True)
class Simulated:
    plan: Plan
    sources: list[NoiseSource]

    @staticmethod
    def of(model: Model, against: Path) -> "Simulated":
        plan = plan_of(model, against)
        return Simulated(plan, noise_sources(plan, find_points(plan.graph)))

    @property
    def graph(self) -> Graph:
        return self.plan.graph

    @cached_property
    def mask(self) -> PaddingMask:
        return PaddingMask(self.graph)

    @contextmanager
    def visitor(
        self, probes: Sequence[Sample], executor: futures.Executor | None = None
    ) -> Iterator[Visitor]:
        with closing(SampleSet(self.graph, probes, augments=False)) as samples:
            yield Visitor(self.graph, samples, executor)

    def effects(self, probes: Sequence[Sample], executor: futures.Executor | None = None) -> list[Effect]:
        with self.visitor(probes, executor) as visitor:
            return sensitivity(self.plan, self.sources, visitor, np.arange(len(probes)))

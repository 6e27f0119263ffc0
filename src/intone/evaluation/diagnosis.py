"""How much accuracy a model loses on some samples, and where."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intone.evaluation.compare import compare, samples_of
from intone.evaluation.layer_errors import Inside, look_inside
from intone.evaluation.metrics import Fidelity, decibels, fidelity_of
from intone.evaluation.probes import Picker, probe_count
from intone.evaluation.samples import class_count, top_class
from intone.evaluation.simulated import Simulated
from intone.evaluation.tasks.judge import Judge
from intone.model import Model
from intone.quantization.noise import Kind
from intone.quantization.sensitivity import Effect
from intone.quantization.verification import Compared

_WORST_SAMPLES = 10


@dataclass(frozen=True)
class Layer:
    """What a node's own roundings do in an otherwise float model. All but `sqnr` is simulated."""

    node: str
    operator: str
    bits: dict[Kind, int]
    own_sqnr: float  # in dB, of what it rounds
    output_sqnr: float  # in dB, of the outputs
    shares: dict[Kind, float]  # % of all layers' noise in the outputs
    sqnr: float | None  # in dB, of its result in the integer program

    @property
    def share(self) -> float:
        return sum(self.shares.values())


@dataclass(frozen=True, order=True)
class Hard:
    """A sample on which the program does badly."""

    sqnr: float  # in dB, of its worst output
    position: int
    name: str
    label: int | None
    classes: tuple[int, ...]  # of a classifier: the original's top class, and the program's


@dataclass(frozen=True)
class Diagnosis:
    fidelity: Fidelity
    layers: list[Layer]  # the noisiest first
    worst: list[Hard]
    probes: int  # the samples on which layers were measured
    effects: list[Effect]
    inside: Inside
    nodes: list[str]  # all, in the order of the graph

    def by_node(self) -> dict[str, dict[str, str]]:
        """As metadata for an exported file."""
        notes = {name: {"sqnr": f"{sqnr:.1f}"} for name, sqnr in self.inside.sqnr.items()}
        for layer in self.layers:
            notes.setdefault(layer.node, {}).update(
                own_sqnr=f"{layer.own_sqnr:.1f}",
                output_sqnr=f"{layer.output_sqnr:.1f}",
                noise_share=f"{layer.share:.1f}%",
            )
        return {name: {"metric": "SQNR in dB", **figures} for name, figures in notes.items()}


def diagnose(
    model: Model,
    against: Path,
    source: Any,
    probes: int | None = None,
    executor: futures.Executor | None = None,
    judge: Judge | None = None,
) -> Diagnosis:
    simulated, worst = Simulated.of(model, against), list[Hard]()
    picker = Picker(probe_count(model, simulated, probes))
    compared = compare(model, against, picker.passing(samples_of(model, source)), executor=executor)
    compared = _noting_the_worst(model, judge.passing(compared) if judge else compared, worst)
    fidelity, picked = fidelity_of(model, compared), picker.picked()
    fidelity = judge.scored(fidelity) if judge else fidelity
    effects, inside = (
        simulated.effects(picked, executor),
        look_inside(model, simulated, picked, executor),
    )
    layers, nodes = _layers(effects, inside), list(dict.fromkeys(x.name for x in simulated.graph.nodes))
    return Diagnosis(fidelity, layers, worst, len(picked), effects, inside, nodes)


def _noting_the_worst(model: Model, compared: Iterable[Compared], worst: list[Hard]) -> Iterator[Compared]:
    for position, result in enumerate(compared):
        alone = fidelity_of(model, [result])
        classes = tuple(top_class(model, x) for x in (result.expected, result.actual) if class_count(model))
        sqnr = decibels(0, 1) if alone.other_counts else min(alone.sqnr.values())
        hard = Hard(sqnr, position, result.sample.name, result.sample.label, classes)
        worst[:] = heapq.nsmallest(_WORST_SAMPLES, [*worst, hard])
        yield result


def _layers(effects: Sequence[Effect], inside: Inside) -> list[Layer]:
    total, by_name = sum(effect.noise for effect in effects) or 1.0, dict[str, list[Effect]]()
    for effect in effects:
        by_name.setdefault(effect.source.node.name, []).append(effect)
    layers = []
    for name, of_node in by_name.items():
        kinds = {x.source.kind: [y for y in of_node if y.source.kind == x.source.kind] for x in of_node}
        layers.append(
            Layer(
                name,
                of_node[0].source.node.source_op,
                {kind: min(x.source.bits for x in some) for kind, some in kinds.items()},
                decibels(1, sum(x.local for x in of_node)),
                decibels(1, sum(x.noise for x in of_node)),
                {kind: 100 * sum(x.noise for x in some) / total for kind, some in kinds.items()},
                inside.sqnr.get(name),
            )
        )
    return sorted(layers, key=lambda layer: -layer.share)

"""The integer program's inner values on a few samples, beside the float model's."""

from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.core.progress import track
from intone.data import Sample
from intone.evaluation.metrics import decibels, powers
from intone.evaluation.simulated import Simulated
from intone.graph.executor import forward, in_parallel
from intone.ir import Operator, ops
from intone.model import Model
from intone.quantization.calibration.padding_mask import chunk_of
from intone.quantization.noise import NoiseSource
from intone.quantization.plan import QParams
from intone.quantization.verification import beside_float, traced

BINS, MARGIN_BINS = 48, 12  # of a histogram: within the chosen range, and on each side of it


@dataclass(frozen=True)
class Histogram:
    """Of the float model's values, each relative to its channel's range. The outermost bins hold the rest."""

    source: NoiseSource
    qparams: QParams
    counts: Array

    @property
    def clipped(self) -> float:
        return float((self.counts.sum() - self.counts[MARGIN_BINS:-MARGIN_BINS].sum()) / self.counts.sum())


@dataclass(frozen=True)
class Sum:
    """An accumulator's least and greatest number."""

    node: str
    operator: str
    proven: tuple[int, int]
    observed: tuple[int, int]


@dataclass(frozen=True)
class Inside:
    sqnr: dict[str, float]  # in dB, of each node's result that the program holds, with all errors before it
    histograms: list[Histogram]
    sums: list[Sum]


@dataclass(frozen=True)
class _Seen:
    powers: dict[int, Array]  # by the position of the value in the program
    ends: dict[int, tuple[int, int]]  # likewise
    counts: dict[int, Array]  # by the position of the source


def look_inside(
    model: Model, simulated: Simulated, probes: Sequence[Sample], executor: futures.Executor | None = None
) -> Inside:
    seen = list(track(in_parallel(_Look(model, simulated), probes, executor), "Tracing", len(probes)))
    values, best = model.program.values, dict[str, float]()
    for position in seen[0].powers:
        # A tensor can be held several times, each rounded for one of its readers.
        name, sqnr = values[position].origin.tensor, decibels(*np.sum([x.powers[position] for x in seen], 0))
        best[name] = max(sqnr, best.get(name, sqnr))
    sums = []
    for position in seen[0].ends:
        value, (lows, highs) = values[position], zip(*(x.ends[position] for x in seen), strict=True)
        proven = value.range.least, value.range.most
        sums.append(Sum(value.origin.node, value.op.name, proven, (min(lows), max(highs))))
    histograms = [
        Histogram(source, source.qparams, np.sum([x.counts[position] for x in seen], 0))
        for position, source in enumerate(simulated.sources)
        if source.qparams and position in seen[0].counts
    ]
    nodes = simulated.graph.nodes
    return Inside({x.name: best[x.output.name] for x in nodes if x.output.name in best}, histograms, sums)


@dataclass(frozen=True)
class _Look:
    model: Model
    simulated: Simulated

    def __call__(self, sample: Sample) -> _Seen:
        graph, part, seen = self.simulated.graph, self.simulated.mask.part(sample), _Seen({}, {}, {})
        exact = forward(graph.nodes, chunk_of(graph, sample), part.extent, graph.users)
        for position, (value, array) in enumerate(traced(self.model, sample)):
            if _is_sum(value.op):
                seen.ends[position] = int(array.min()), int(array.max())
            if pair := beside_float(graph, value, array, part, exact):
                seen.powers[position] = powers(*pair)
        for position, source in enumerate(self.simulated.sources):
            if source.qparams:
                seen.counts[position] = _counts(
                    part.real(source.tensor, exact[source.tensor]), source.qparams
                )
        return seen


def _is_sum(op: Operator) -> bool:
    return op.is_product or (isinstance(op, ops.Pool | ops.Reduce) and op.kind == "sum")


def _counts(reals: Array, qparams: QParams) -> Array:
    codes = np.nan_to_num(reals / qparams.encoding.scale + qparams.encoding.zero_point)
    shares = (codes - qparams.low + 0.5) / (qparams.high - qparams.low + 1)
    bins = np.floor(np.clip(shares, -1, 2) * BINS).clip(-MARGIN_BINS, BINS + MARGIN_BINS - 1) + MARGIN_BINS
    return np.bincount(bins.astype(np.int64).ravel(), minlength=BINS + 2 * MARGIN_BINS)

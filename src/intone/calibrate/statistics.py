"""What the samples show of the float graph. Each chunk gives a part, and parts merge."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from intone.calibrate import histogram
from intone.calibrate.executor import Chunk, Executor, in_parallel
from intone.calibrate.patches import mean_patch
from intone.calibrate.sample_set import SampleSet
from intone.calibrate.sites import Site
from intone.channels import Array
from intone.errors import IntoneError
from intone.frontend import Graph, Node, Tensor
from intone.frontend.graph import PRODUCTS
from intone.progress import track


@dataclass(frozen=True)
class Observed:
    """One tensor. Its channels are those of its site, or it counts as one."""

    lows: Array  # [2, channels]: the least value, and the least outside the sample that had it
    highs: Array  # likewise the greatest
    counts: Array  # each channel's histogram
    extremes: Array  # [samples, 2]: each sample's least and greatest value

    @property
    def low(self) -> Array:
        return np.asarray(self.lows[0])

    @property
    def high(self) -> Array:
        return np.asarray(self.highs[0])

    @cached_property
    def bins(self) -> histogram.Bins:
        return histogram.Bins.of(self.counts, self.low, self.high)


@dataclass(frozen=True)
class Statistics:
    observed: Mapping[Tensor, Observed]  # of every site and output
    means: Mapping[Node, Array]  # each product's mean patch, over the sweep's samples
    expected: Mapping[Tensor, Array]  # the outputs for the probes' samples


@dataclass
class _Part:
    """The first pass over one chunk, or over several."""

    peaks: dict[Tensor, Array] = field(default_factory=dict)  # [samples, 2, channels]: -least and greatest
    extremes: dict[Tensor, list[Array]] = field(default_factory=dict)
    sums: dict[Tensor, Array] = field(default_factory=dict)
    expected: dict[Tensor, list[Array]] = field(default_factory=dict)

    def merge(self, later: "_Part") -> None:
        for tensor, peaks in later.peaks.items():
            both = np.concatenate([self.peaks.get(tensor, peaks[:0]), peaks])
            self.peaks[tensor] = np.sort(both, axis=0)[::-1][:2]
        for tensor, total in later.sums.items():
            self.sums[tensor] = np.add(
                self.sums.get(tensor, 0), total, out=self.sums.get(tensor), dtype=np.float64
            )
        for own, theirs in ((self.extremes, later.extremes), (self.expected, later.expected)):
            for tensor, arrays in theirs.items():
                own.setdefault(tensor, []).extend(arrays)


def observed_axes(graph: Graph, sites: Mapping[Tensor, Site]) -> dict[Tensor, int | None]:
    outputs = {terminal.tensor: None for terminal in graph.outputs if terminal.tensor.data is None}
    return outputs | {tensor: site.axis for tensor, site in sites.items()}


def gather_statistics(
    graph: Graph, sites: Mapping[Tensor, Site], samples: SampleSet, run: Executor
) -> Statistics:
    """Two passes: the histograms' bins depend on the ranges."""
    axes, products = observed_axes(graph, sites), [node for node in graph.nodes if node.op in PRODUCTS]
    summed, outputs = {node.inputs[0] for node in products}, {terminal.tensor for terminal in graph.outputs}
    parts, swept, probed = samples.parts(range(samples.count)), samples.for_sweep, samples.for_probes
    whole = _Part()

    def first(numbered: tuple[Array, Chunk]) -> _Part:
        (positions, inputs), part = numbered, _Part()

        def visit(tensor: Tensor, chunk: Array) -> Array:
            if tensor in axes:
                values = _by_channel(chunk, axes[tensor])
                low, high = values.min((1, 3)), values.max((1, 3))
                _check_finite(graph, tensor, positions[~np.isfinite(low.min(1)) | ~np.isfinite(high.max(1))])
                part.peaks[tensor] = np.stack([-low, high], 1, dtype=np.float64)
                part.extremes[tensor] = [np.stack([low.min(1), high.max(1)], 1)]
            if tensor in summed:
                part.sums[tensor] = chunk[np.isin(positions, swept)].sum(0)
            if tensor in outputs:
                part.expected[tensor] = [chunk[np.isin(positions, probed)]]
            return chunk

        run.forward(graph.nodes, {tensor: visit(tensor, x) for tensor, x in inputs.items()}, (), visit)
        return part

    def second(inputs: Chunk) -> dict[Tensor, Array]:
        counts = {}

        def visit(tensor: Tensor, chunk: Array) -> Array:
            if tensor in axes:
                reach = whole.peaks[tensor][0].max(0)
                counts[tensor] = histogram.count(_by_channel(chunk, axes[tensor]), reach).astype(np.int32)
            return chunk

        run.forward(graph.nodes, {tensor: visit(tensor, x) for tensor, x in inputs.items()}, (), visit)
        return counts

    numbered = ((np.array(positions), samples.take(positions)) for positions in parts)
    for part in track(in_parallel(first, numbered), "Finding ranges", len(parts)):
        whole.merge(part)
    totals = {
        tensor: np.zeros((peaks.shape[2], histogram.BINS), np.int64) for tensor, peaks in whole.peaks.items()
    }
    for counts in track(in_parallel(second, map(samples.take, parts)), "Counting values", len(parts)):
        for tensor, own in counts.items():
            totals[tensor] += own
    return Statistics(
        {
            x: Observed(-peaks[[0, -1], 0], peaks[[0, -1], 1], totals[x], np.concatenate(whole.extremes[x]))
            for x, peaks in whole.peaks.items()
        },
        {node: mean_patch(node, whole.sums[node.inputs[0]] / len(swept)) for node in products},
        {tensor: np.concatenate(arrays) for tensor, arrays in whole.expected.items()},
    )


def _by_channel(chunk: Array, axis: int | None) -> Array:
    """[samples, before, channels, after]"""
    if axis is None:
        return chunk.reshape(len(chunk), 1, 1, -1)
    return chunk.reshape(len(chunk), math.prod(chunk.shape[1 : axis + 1]), chunk.shape[axis + 1], -1)


def _check_finite(graph: Graph, tensor: Tensor, failed: Array) -> None:
    if failed.size:
        raise IntoneError(
            f'the float model gives NaN or infinity at node "{graph.producers[tensor].name}" for sample '
            f"{failed[0]}. Check that the samples are prepared as in training."
        )

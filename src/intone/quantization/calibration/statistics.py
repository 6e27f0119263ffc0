"""What the samples show of the float graph. Each chunk gives a part, and parts merge."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.core.channels import Array
from intone.errors import IntoneError
from intone.graph import AnyNode, Graph, Tensor, matching, ops
from intone.graph.input_roles import integer_limit, is_additive_mask
from intone.quantization.calibration import histogram
from intone.quantization.calibration.im2col import NOTHING, GemmNode, Total
from intone.quantization.calibration.padding_mask import Part
from intone.quantization.calibration.sample_set import SampleSet
from intone.quantization.calibration.visit import Visitor
from intone.quantization.points import QuantPoint

log = logging.getLogger(__name__)

# A sample's largest magnitude in a tensor, as a multiple of the upper quartile's.
_ATYPICAL = 5
_SUSPECT = 20


@dataclass(frozen=True)
class Observed:
    """One tensor. Its channels are those of its point, or it counts as one."""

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
    """Ranges count every sample. Means and measurements leave out the wild ones, which would swamp them."""

    observed: Mapping[Tensor, Observed]  # of every point and output
    typical: Array  # the samples that are not wild
    swept: Array  # those of the methods that go layer by layer
    means: Mapping[AnyNode, Array]  # each GEMM's mean patch over those


def observed_axes(graph: Graph, points: Mapping[Tensor, QuantPoint]) -> dict[Tensor, int | None]:
    outputs = {terminal.tensor: None for terminal in graph.outputs if terminal.tensor.data is None}
    states = (
        x for node in graph.nodes if isinstance(node.op, ops.Recurrent) for x in (node.inputs[4], node.output)
    )
    outputs |= {x: None for x in states if x.data is None}
    return outputs | {tensor: point.axis for tensor, point in points.items()}


def gather_statistics(visitor: Visitor, points: Mapping[Tensor, QuantPoint]) -> Statistics:
    """Two passes: the histograms' bins, and which samples are typical, depend on the ranges."""
    graph, samples = visitor.graph, visitor.samples
    axes = observed_axes(graph, points)
    peaks, extremes = _ranges(visitor, axes)
    typical = _typical(graph, {x: extremes[x] for x in points if not _is_symbolic(graph, x)}, samples)
    swept = samples.for_sweep(typical)
    counts = {x: np.zeros((peaks[x].shape[2], histogram.BINS), np.int64) for x in axes}
    totals = dict.fromkeys(graph.of(ops.Gemm), NOTHING)
    count = _Count(graph, axes, {x: peaks[x][0].max(0) for x in axes}, swept)
    for tensor, seen in visitor.visit(count, "Counting values"):
        if seen.counts is not None:
            counts[tensor] += seen.counts
        for node, total in zip(_gemms_of(graph, tensor), seen.totals, strict=False):
            totals[node] += total
    return Statistics(
        {x: Observed(-peaks[x][:, 0], peaks[x][:, 1], counts[x], extremes[x]) for x in axes},
        typical,
        swept,
        {node: total.mean for node, total in totals.items()},
    )


def _gemms_of(graph: Graph, tensor: Tensor) -> list[GemmNode]:
    return [gemm for node in graph.users[tensor] if (gemm := matching(node, ops.Gemm))]


@dataclass(frozen=True)
class _Counted:
    """Of one chunk of one tensor."""

    counts: Array | None
    totals: list[Total]  # for each product that reads it; none if the chunk has no sample of the sweep


@dataclass(frozen=True)
class _Count:
    graph: Graph
    axes: Mapping[Tensor, int | None]
    reaches: Mapping[Tensor, Array]
    swept: Array

    def __call__(self, part: Part, tensor: Tensor, chunk: Array) -> _Counted:
        counts, is_swept = None, np.isin(part.positions, self.swept)
        readers = _gemms_of(self.graph, tensor) if is_swept.any() else []
        real = part.real(tensor, chunk) if tensor in self.axes or readers else chunk
        if tensor in self.axes:
            values = _by_channel(real, self.axes[tensor])
            counts = histogram.count(values, self.reaches[tensor]).astype(np.int32)
        return _Counted(
            counts,
            [Total.of(node.at(part.lengths), real if is_swept.all() else real[is_swept]) for node in readers],
        )


@dataclass(frozen=True)
class _Peaks:
    graph: Graph
    axes: Mapping[Tensor, int | None]
    names: Sequence[str]  # of the samples

    def __call__(self, part: Part, tensor: Tensor, chunk: Array) -> tuple[Array, Array] | None:
        if tensor not in self.axes:
            return None
        values = _by_channel(part.real(tensor, chunk), self.axes[tensor])
        peaks = np.stack([-values.min((1, 3)), values.max((1, 3))], 1, dtype=np.float64)
        for position in part.positions[~np.isfinite(peaks).all((1, 2))]:
            raise IntoneError(
                f'the float model gives NaN or infinity at node "{self.graph.producers[tensor].name}" for '
                f"{self.names[position]}. Check that the samples are prepared as in training."
            )
        return part.positions, peaks


def _ranges(
    visitor: Visitor, axes: Mapping[Tensor, int | None]
) -> tuple[dict[Tensor, Array], dict[Tensor, Array]]:
    """Each channel's two highest peaks among the samples, [2, (-least, greatest), channels], and extremes."""
    samples = visitor.samples
    peaks: dict[Tensor, Array] = {}
    extremes = {tensor: np.zeros((samples.count, 2)) for tensor in axes}
    for tensor, seen in visitor.visit(_Peaks(visitor.graph, axes, samples.names), "Finding ranges"):
        if seen is not None:
            positions, chunk_peaks = seen
            # A single sample leaves nothing known once it is left out.
            earlier = peaks.get(tensor, chunk_peaks[:0]) if samples.count > 1 else np.minimum(chunk_peaks, 0)
            peaks[tensor] = np.sort(np.concatenate([earlier, chunk_peaks]), axis=0)[::-1][:2].copy()
            extremes[tensor][positions] = chunk_peaks.max(2) * (-1, 1)
    return peaks, extremes


def _is_symbolic(graph: Graph, tensor: Tensor) -> bool:
    """Whether it is an input of ids or a mask, where a large value is nothing odd."""
    if tensor in graph.producers:
        return False
    return bool(integer_limit(graph, tensor)) if tensor in graph.integers else is_additive_mask(graph, tensor)


def _typical(graph: Graph, extremes: Mapping[Tensor, Array], samples: SampleSet) -> Array:
    """The samples that are nowhere far larger than most."""

    def excess(tensor: Tensor) -> Array:
        reach = np.abs(extremes[tensor]).max(1)
        return np.asarray(reach / (np.quantile(reach, 0.75, method="lower") or np.inf))

    for terminal in graph.inputs:
        if terminal.tensor in extremes and (ratios := excess(terminal.tensor)).max() > _SUSPECT:
            log.warning(
                '%s: input "%s" is %.3g times as large as in most samples, and stretches the ranges. '
                "Remove it unless it is realistic.",
                *(samples.names[ratios.argmax()], terminal.name, ratios.max()),
            )
    worst = np.max([np.zeros(samples.count), *map(excess, extremes)], axis=0)
    return np.flatnonzero(worst <= max(_ATYPICAL, np.median(worst)))


def _by_channel(chunk: Array, axis: int | None) -> Array:
    """[samples, before, channels, after]"""
    if axis is None:
        return chunk.reshape(len(chunk), 1, 1, -1)
    return chunk.reshape(len(chunk), math.prod(chunk.shape[1 : axis + 1]), chunk.shape[axis + 1], -1)

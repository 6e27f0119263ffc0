"""Measuring what was made: the integer program itself, against the original in its own runtime."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from intone.core.channels import Array
from intone.core.progress import track
from intone.core.system import available_cores
from intone.data import Sample
from intone.errors import IntoneError, naming
from intone.graph import AnyNode, Graph, Tensor, Terminal, ops
from intone.graph.executor import Chunk, forward
from intone.importers.onnx.model import OnnxModel
from intone.ir import Value, trace
from intone.model import Model
from intone.quantization.calibration.padding_mask import Part
from intone.quantization.calibration.sample_set import SampleSet, evenly
from intone.quantization.calibration.statistics import Statistics
from intone.quantization.prequantized import quantizers_of
from intone.quantization.reference import Original, Outputs
from intone.runtime import Session

log = logging.getLogger(__name__)

FAILING = 10**-2.0  # of an output's variance: 20 dB

_SAMPLES = 16, 128  # the least and the most that are measured
_WORK, _ELEMENTS = 2e11, 1 << 25  # in between: multiply-accumulates, and values of the outputs
_INPUT_ELEMENTS = 1 << 27  # and of the inputs, which stay in memory beside those
_PER_NODE = 3e6  # of the work, so that thousands of tiny nodes count too
_INTERPRETED = 3e9  # operations, which take as long as compiling would
_BANDS = 8  # of lengths
_NEAR = 0.2  # of an output's standard deviation: a value that was selected counts as the same


@dataclass(frozen=True)
class Compared:
    """One sample's outputs, without their padded positions."""

    sample: Sample
    expected: Outputs
    actual: Outputs


@dataclass(frozen=True)
class Measurement:
    """Of the worst output, on the worst group of samples."""

    noise: float  # as a share of the variance
    output: str
    shares: Mapping[int, float] = field(repr=False)  # of each sample of that group, by its position
    compared: list[Compared] = field(repr=False)  # the samples that it was not fitted to, if there are any

    def __str__(self) -> str:
        decibels = -10 * math.log10(max(self.noise, 1e-15))
        return f'the output "{self.output}" is only {decibels:.1f} dB above its noise, and 20 dB is the least'


class Verifier:
    def __init__(self, source: OnnxModel, graph: Graph, samples: SampleSet, statistics: Statistics) -> None:
        # The noise of the original's dynamic quantization is not the program's, and no width could remove it.
        self._source, self._graph, self._samples = source.weight_only, graph, samples
        taken, size = (
            sum(math.prod(x.tensor.largest) for x in side) for side in (graph.inputs, graph.outputs)
        )
        work = sum(node.work + _PER_NODE for node in graph.nodes)
        afforded = min(_WORK / (work or 1), _ELEMENTS / size, _INPUT_ELEMENTS / (taken or 1))
        count, typical = int(np.clip(afforded, *_SAMPLES)), statistics.typical
        given, spliced = typical[typical < samples.given], np.arange(samples.given, samples.count)
        self._unseen = evenly(np.setdiff1d(given, statistics.swept), count * 3 // 4)
        self._given = np.union1d(
            self._unseen, evenly(np.intersect1d(given, statistics.swept), count - len(self._unseen))
        )
        spliced = np.intersect1d(spliced, samples.held_out) if len(samples.held_out) else spliced
        self._bands = np.array_split(spliced, _BANDS) if len(spliced) else []
        self._positions: list[int] = np.append(self._given, spliced).tolist()
        # On the samples that it was fitted to, a program looks up to 3 dB better than it is.
        self.tolerated = FAILING if len(self._unseen) else FAILING / 2
        self._original: Original | None = None
        self._expected: dict[int, Outputs] = {}

    def measure(self, model: Model) -> Measurement:
        original = self._original or self._run_original(model)
        is_small = model.cost().operations * len(self._positions) < _INTERPRETED
        session, compared = Session(model, backend="reference" if is_small else "native", saturate=True), {}
        for position in track(self._positions, "Checking the program"):
            sample = self._samples.sample(position)
            with naming(sample.name):
                actual = original.without_padding(sample, session.run(sample.arrays))
            compared[position] = Compared(sample, self._expected[position], actual)
        noise, output, shares = self._worst(model, compared)
        if noise > FAILING and self._graph.has_quantizers:
            noise *= min(1, FAILING / (2 * self._noise_of_runtime(model) or FAILING))
        shown = self._unseen if len(self._unseen) else self._given
        return Measurement(noise, output, shares, [compared[position] for position in shown.tolist()])

    def _run_original(self, model: Model) -> Original:
        self._original = original = Original(model, self._source, available_cores(), self._graph)
        run = original.run
        try:
            run(self._samples.sample(self._positions[0]))
        except IntoneError as error:
            log.warning("%s\nSo the program is checked against intone's own float result.", error)
            run = original.run_graph
        for position in track(self._positions, "Running the original"):
            sample = self._samples.sample(position)
            self._expected[position] = original.without_padding(sample, run(sample))
        return original

    def _noise_of_runtime(self, model: Model) -> float:
        """One code that rounds the other way can set off many. So the runtime's own kernels are the bar."""
        fused, compared = Original(model, self._source, available_cores(), self._graph, fuses=True), {}
        try:
            for position, expected in self._expected.items():
                sample = self._samples.sample(position)
                compared[position] = Compared(
                    sample, expected, fused.without_padding(sample, fused.run(sample))
                )
        except IntoneError:
            return 0
        return self._worst(model, compared)[0]

    def _worst(self, model: Model, compared: Mapping[int, Compared]) -> tuple[float, str, dict[int, float]]:
        found = [(0.0, model.outputs[0].name, dict.fromkeys(self._given.tolist(), 1.0))]
        # A small group counts with what is left of its noise after so many standard errors.
        groups = [(self._given, 0), (self._unseen, 2), *((band, 1) for band in self._bands)]
        for y, port in zip(self._graph.outputs, model.outputs, strict=True):
            if port.is_count:
                continue
            pairs = {
                at: (port.unmasked(x.expected[y.name]), port.unmasked(x.actual[y.name]))
                for at, x in compared.items()
            }
            usual = _variance([pairs[at][0] for at in self._given.tolist()])
            for group, doubt in ((x.tolist(), doubt) for x, doubt in groups if len(x)):
                # A sum grows with the length, and a deviation from the mean is 0 for a single token.
                is_band = group[0] >= self._samples.given
                signal = max(_variance([pairs[at][0] for at in group]), usual / 100) if is_band else usual
                noise, shares = self._noise(y, [pairs[at] for at in group], signal, doubt)
                if noise > FAILING or not is_band:  # other lengths must work, but need not be good
                    found.append((noise, y.name, dict(zip(group, shares.tolist(), strict=True))))
        return max(found, key=lambda entry: entry[0])

    def _noise(
        self, y: Terminal, pairs: list[tuple[Array, Array]], signal: float, doubt: int
    ) -> tuple[float, Array]:
        """Of some samples together, and each one's part in it."""
        size = max(sum(max(expected.size, actual.size) for expected, actual in pairs), 1)
        if y.tensor in self._picks or y.dtype == "bool":
            near = _NEAR * math.sqrt(signal) if y.is_real and y.tensor not in self._graph.integers else 0
            wrong = np.array([_wrong(*pair, near, self._picks.get(y.tensor, False)) for pair in pairs])
            # The share of decisions that tip is about the noise's amplitude. One sample may hold a tie.
            return float((wrong.sum() - wrong.max() * (len(wrong) > 1)) / size) ** 2, wrong
        errors = np.array([np.square(expected.astype(float) - actual).sum() for expected, actual in pairs])
        shares = np.nan_to_num(errors / (size * signal or np.inf), nan=1.0, posinf=1.0)
        # A value within float32's rounding of a tie spoils a sample now and then.
        if self._graph.has_quantizers:
            return float(np.median(shares)) * len(shares), shares
        return float(shares.sum() - doubt * shares.std() * math.sqrt(len(shares))), shares

    @cached_property
    def _picks(self) -> dict[Tensor, bool]:
        """What holds a selection, or the values that it picked; and whether that is a list in any order."""
        picks: dict[Tensor, bool] = {}
        for node in self._graph.nodes:
            op, earlier = node.op, [picks[x] for x in node.inputs if x in picks]
            if isinstance(op, ops.Selection):
                picks[node.output] = not (isinstance(op, ops.TopK) and op.count == 1)
            elif earlier and isinstance(
                op, ops.Movement | ops.Pick | ops.Embedding | ops.Concat | ops.Elementwise
            ):
                picks[node.output] = any(earlier)
        return picks

    def hardest(self, measured: Measurement) -> Array:
        """A few positions, each with a chance in proportion to its noise."""
        positions, shares = np.array(list(measured.shares)), np.array(list(measured.shares.values())) + 1e-30
        count, ends = min(self._samples.probe_count, len(positions)), np.cumsum(shares + shares.mean() / 4)
        return np.unique(positions[np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])])

    def explain(self, model: Model, measured: Measurement) -> str:
        """Why there is no model, with the node from which the noise reaches the output."""
        graph, position = self._graph, max(measured.shares, key=measured.shares.__getitem__)
        part, sample = self._samples.part([position]), self._samples.sample(position)
        exact, noises = (
            forward(graph.nodes, self._samples.take(part), part.extent, graph.users),
            dict[Tensor, float](),
        )
        for value, codes in traced(model, sample):
            if pair := beside_float(graph, value, codes, part, exact):
                x, noise = graph.named[value.origin.tensor], np.square(pair[0] - pair[1]).mean()
                noises[x] = min(noise / (_variance(pair[:1]) or np.inf), noises.get(x, np.inf))
        blamed: dict[Tensor, AnyNode] = {}
        for node in graph.nodes:
            earlier = [blamed[x] for x in node.variables if x in blamed]
            if noises.get(node.output, 2 * FAILING * len(earlier)) > FAILING:
                blamed[node.output] = next(iter(earlier), node)
        y = next(y.tensor for y in graph.outputs if y.name == measured.output)
        return (
            f"{self._source.path} does not work in integers: even with the most bits, {measured}. "
            f"It goes wrong at {blamed.get(y) or graph.producers.get(y, 'its input')}, for {sample.name}. "
            "Check that the samples are prepared as in training, or leave that node in float with the "
            "options cut and tail."
        )


def traced(model: Model, sample: Sample) -> Iterator[tuple[Value, Array]]:
    return trace(model.program, {name: np.atleast_1d(x) for name, x in model.encode(sample.arrays).items()})


def beside_float(
    graph: Graph, value: Value, codes: Array, part: Part, exact: Chunk
) -> tuple[Array, Array] | None:
    """One sample's reals in the float graph and in the program, if the value holds a named tensor."""
    tensor, encoding = graph.named.get(value.origin.tensor), value.origin.encoding
    # Before a model's own quantizer, the program may hold that one's codes already.
    if not tensor or not encoding or (graph.is_quantized and quantizers_of(graph, tensor)):
        return None
    reals = value.origin.as_tensor(encoding.decode(codes))[None]
    if reals.shape != exact[tensor].shape or graph.producer(tensor, ops.Hide):
        return None
    expected, actual = (part.real(tensor, x).astype(np.float64) for x in (exact[tensor], reals))
    return expected[np.isfinite(expected)], actual[np.isfinite(expected)]


def _variance(arrays: list[Array] | tuple[Array, ...]) -> float:
    """Or the power, where all values are alike."""
    count, total, squares = 0, 0.0, 0.0
    for array in arrays:
        values = array[np.isfinite(array)].astype(float)
        count, total, squares = count + values.size, total + values.sum(), squares + float(values @ values)
    power = squares / max(count, 1)
    variance = power - (total / max(count, 1)) ** 2
    return variance if variance > 1e-7 * power else power


def _wrong(expected: Array, actual: Array, near: float, is_unordered: bool) -> int:
    """How many values have no counterpart."""
    expected, actual = expected.astype(float), actual.astype(float)
    if not is_unordered and expected.shape == actual.shape:
        return int((np.abs(expected - actual) > near).sum())

    def lacking(wanted: Array, others: Array) -> int:
        others = np.sort(others, None)
        return int(
            (np.searchsorted(others, wanted - near) == np.searchsorted(others, wanted + near, "right")).sum()
        )

    return max(lacking(expected, actual), lacking(actual, expected))

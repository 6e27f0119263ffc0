"""How much of the outputs' noise each source causes.

Errors from different roundings are nearly independent, so their powers add. One backward pass measures all:
it takes a random direction of the outputs back to each source, where the square of its product with that
source's error is, on average, the noise that the source causes. So the time grows with the model's depth,
and not with its square.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.core.channels import Array
from intone.graph import AnyNode, Graph, Tensor, matching, ops
from intone.graph.executor import Chunk, arguments, forward
from intone.quantization.calibration.im2col import channel_axis
from intone.quantization.calibration.large_gemms import pullback, run
from intone.quantization.calibration.padding_mask import Part
from intone.quantization.calibration.visit import Visitor
from intone.quantization.noise import NoiseSource, simulation_of
from intone.quantization.plan import Plan
from intone.quantization.simulate import Simulation, finite

_DIRECTIONS = 32, 64  # for all samples together. A source's noise is then known to 1.5 or 1 dB.
_DIRECTIONS_PER_PROBE = 4  # so a large model gets the fewest
_LEAST_POSITIONS = 16  # of a channel. With fewer, its mean would take much of the error with it.


@dataclass(frozen=True)
class Effect:
    """Noise as a share of the signal."""

    source: NoiseSource
    local: float  # where it arises
    noise: float  # in the outputs, added up

    def at(self, bits: int) -> float:
        """The noise to expect at another width: 6 dB a bit."""
        return self.noise * 4.0 ** (self.source.bits - bits)


def sensitivity(
    plan: Plan, sources: Sequence[NoiseSource], visitor: Visitor, positions: Array, centred: bool = False
) -> list[Effect]:
    """On the samples at these positions. If `centred`, an output's signal is its variance, else its power."""
    if not sources:
        return []
    counts, sums, squares = np.sum(list(visitor.map(_Signal(plan.graph), positions, "Running in float")), 0).T
    variances = squares - sums**2 / np.maximum(counts, 1)
    signals = np.where(centred & (variances > 1e-7 * squares), variances, squares)
    gains = (np.where(signals, signals, np.inf) ** -0.5).tolist()
    directions = np.clip(_DIRECTIONS_PER_PROBE * visitor.samples.probe_count, *_DIRECTIONS)
    task = _Backward(plan, sources, gains, math.ceil(directions / len(positions)))
    seen = list(visitor.map(task, positions, "Measuring each layer"))
    noises, local = [], []
    for index in range(len(sources)):
        errors = [chunk.errors[index] for chunk in seen]
        count, mean = sum(x.count for x in errors), np.sum([x.sums for x in errors], 0)
        mean = mean / count if count >= _LEAST_POSITIONS else 0 * mean
        noises.append(np.concatenate([np.square(x.products - x.gradients @ mean).mean(0) for x in errors]))
        power = sum(x.power for x in errors) - count * float(mean @ mean)
        local.append(max(power, 0) / (sum(x.signal for x in errors) or power or 1))
    # Each sample's whole noise is known, so the directions only share it out.
    shares, totals = np.nan_to_num(noises, posinf=0), np.concatenate([chunk.noise for chunk in seen])
    found = shares @ (totals / np.where(shares.any(0), shares.sum(0), np.inf))
    return list(map(Effect, sources, local, found.tolist()))


def _judged(graph: Graph) -> list[Tensor]:
    """A position in a ranking has no noise: it is right or wrong. So the scores that decide it count."""
    scores = (x for node in graph.of(ops.Selection) for x in node.variables)
    outputs = (y.tensor for y in graph.outputs if y.tensor.data is None)
    return list(dict.fromkeys([*(y for y in outputs if y not in graph.selected), *scores]))


def _counted(graph: Graph, y: Tensor, part: Part, exact: Chunk) -> Array:
    """1, but 0 for what is padding or hidden."""
    counted = np.zeros(exact[y].shape, np.float32)
    counted.flat[part.real(y, np.arange(counted.size).reshape(counted.shape)).ravel()] = 1
    hide = graph.producer(y, ops.Hide)
    return counted * arguments(hide, exact, part.lengths)[0] if hide else counted


@dataclass(frozen=True)
class _Signal:
    graph: Graph

    def __call__(self, part: Part, inputs: Chunk) -> list[list[float]]:
        """Of each tensor that is judged: the count, the sum and the sum of squares of its values."""
        graph, judged = self.graph, _judged(self.graph)
        kept = [*judged, *(x for node in graph.of(ops.Hide) for x in node.variables)]
        exact = forward(graph.nodes, inputs, part.extent, kept, run)
        values = (exact[y][_counted(graph, y, part, exact) > 0].astype(np.float64) for y in judged)
        return [[x.size, x.sum(), float(x @ x)] for x in values]


@dataclass
class _Error:
    """Of one source in one chunk. The sums are for each channel, where a corrected bias takes their mean."""

    signal: float
    power: float
    sums: Array
    count: int
    products: Array  # [directions, samples]: with the gradient
    gradients: Array  # [directions, samples, channels]: its sums


@dataclass(frozen=True)
class _Seen:
    errors: list[_Error]
    noise: Array  # of each sample


class _Tape:
    """A forward pass with all the noise, beside an exact one."""

    def __init__(self, graph: Graph, simulation: Simulation, part: Part, inputs: Chunk) -> None:
        self.exact, self.noisy = dict(inputs), dict[Tensor, Array]()
        self.errors: dict[Tensor | AnyNode, Array] = {}  # by the source's subject
        self.row_errors: dict[AnyNode, Array] = {}  # of a GEMM's input, from its per-token scale
        self.pullbacks: dict[AnyNode, ops.Pullback] = {}
        self._simulation, self._part = simulation, part
        for tensor, chunk in inputs.items():
            self._round(tensor, chunk)
        for node in graph.nodes:
            self.exact[node.output] = run(node, self.exact, part.extent)
            self._round(node.output, self._noisy_result(node))

    def _round(self, tensor: Tensor, chunk: Array) -> None:
        self.noisy[tensor] = self._simulation.rounded({tensor: chunk})[tensor]
        if qparams := self._simulation.qparams.get(tensor):
            error = self.noisy[tensor] - chunk
            # Where earlier noise has pushed a value out of range, the range is not to blame.
            if (is_clipped := np.abs(error) > qparams.encoding.scale.astype(np.float32)).any():
                error = np.where(is_clipped, qparams.apply(self.exact[tensor]) - self.exact[tensor], error)
            self.errors[tensor] = error

    def _noisy_result(self, node: AnyNode) -> Array:
        simulation, extent, result = self._simulation, self._part.extent, self.exact[node.output]
        live = {x: self.noisy[x] for x in node.variables}
        if node in simulation.reads and simulation.reads[node].rows:
            live = {x: simulation.reads[node].by_rows(chunk)[0] for x, chunk in live.items()}
            self.row_errors[node] = live[node.inputs[0]] - self.noisy[node.inputs[0]]
        if any(live[x] is not self.exact[x] for x in live):
            exact = arguments(node, self.exact, extent.lengths)
            noisy = [live.get(x, chunk) for x, chunk in zip(node.inputs, exact, strict=True)]
            self.pullbacks[node] = pullback(node, extent, exact, noisy)
            result = finite(node, run(node, live, extent))
        if node in simulation.replaced:
            before, result = result, run(simulation.replaced[node], live, extent)
            self.errors[node] = result - before
        return result


@dataclass(frozen=True)
class _Backward:
    plan: Plan
    sources: Sequence[NoiseSource]
    gains: Sequence[float]  # of each tensor that is judged
    directions: int

    @cached_property
    def _simulation(self) -> Simulation:
        return simulation_of(self.plan, self.sources)

    @cached_property
    def _axes(self) -> list[int | None]:
        """Of each source's channels, if a bias makes up for their mean error."""
        corrected = self.plan.corrected

        def axis(source: NoiseSource) -> int | None:
            gemm = matching(source.node, ops.Gemm)
            if source.qparams and (source.kind == "output" or source.tensor is not source.node.inputs[0]):
                return source.qparams.encoding.axis if gemm in corrected and source.kind == "input" else None
            return channel_axis(gemm) if gemm and gemm in corrected else None

        return list(map(axis, self.sources))

    def __call__(self, part: Part, inputs: Chunk) -> _Seen:
        graph, rng = self.plan.graph, np.random.default_rng(part.positions)
        with np.errstate(all="ignore"):
            tape = _Tape(graph, self._simulation, part, inputs)
            pairs = zip(_judged(graph), self.gains, strict=True)
            weights = {y: gain * _counted(graph, y, part, tape.exact) for y, gain in pairs}
            noise = sum(
                ops.per_sample(np.square((tape.noisy[y] - tape.exact[y]) * w)) for y, w in weights.items()
            )
            errors = [self._error(index, part, tape) for index in range(len(self.sources))]
            tape.exact, tape.noisy = {}, {}
            for direction in range(self.directions):
                signs = {y: np.where(rng.random(w.shape) < 0.5, w, -w) for y, w in weights.items()}
                self._pull(tape, signs, errors, direction)
        return _Seen(errors, np.nan_to_num(noise + np.zeros(len(part.positions)), posinf=1.0))

    def _error(self, index: int, part: Part, tape: _Tape) -> _Error:
        source, axis = self.sources[index], self._axes[index]
        error, exact = (
            part.real(source.tensor, x) for x in (tape.errors[source.subject], tape.exact[source.tensor])
        )
        rows = [
            tape.row_errors[x] for x in source.nodes[:1] if source.kind == "input" and x in tape.row_errors
        ]
        power = sum(_power(x) for x in (error, *(part.real(source.node.inputs[0], x) for x in rows)))
        sums, shape = _by_channel(error, axis).sum(0, np.float64), (self.directions, len(error))
        count = error.size // max(sums.size, 1)
        return _Error(_power(exact), power, sums, count, np.zeros(shape), np.zeros((*shape, sums.size)))

    @cached_property
    def _places(self) -> dict[Tensor | AnyNode, list[int]]:
        """The sources whose errors enter each tensor, and those that enter each node with its rows."""
        places = defaultdict[Tensor | AnyNode, list[int]](list)
        for index, source in enumerate(self.sources):
            places[source.tensor].append(index)
            for node in source.nodes if source.kind == "input" else ():
                places[node].append(index)
        return dict(places)

    def _pull(
        self, tape: _Tape, gradients: dict[Tensor, Array], errors: list[_Error], direction: int
    ) -> None:
        graph = self.plan.graph
        for tensor in reversed(graph.users):
            if (gradient := gradients.pop(tensor, None)) is None:
                continue
            for index in self._places.get(tensor, ()):
                errors[index].products[direction] += ops.per_sample(
                    gradient * tape.errors[self.sources[index].subject]
                )
                errors[index].gradients[direction] = _by_channel(gradient, self._axes[index])
            if (node := graph.producers.get(tensor)) is None or node not in tape.pullbacks:
                continue
            for x, pulled in zip(node.inputs, tape.pullbacks[node](gradient), strict=False):
                if x.data is None and pulled is not None:
                    gradients[x] = gradients[x] + pulled if x in gradients else pulled
                    for index in self._places[node] if node in tape.row_errors else ():
                        errors[index].products[direction] += ops.per_sample(pulled * tape.row_errors[node])


def _power(chunk: Array) -> float:
    return float(np.square(chunk).sum(dtype=np.float64))


def _by_channel(chunk: Array, axis: int | None) -> Array:
    """Sums, as [samples, channels]. Without an axis there are no channels."""
    if axis is None:
        return np.zeros((len(chunk), 0))
    return np.asarray(chunk.sum(tuple(i for i in range(1, chunk.ndim) if i != axis + 1)))

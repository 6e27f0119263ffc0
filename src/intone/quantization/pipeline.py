"""The stages from an ONNX file to a model, in order."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from concurrent import futures
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intone import data
from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.core.files import PathLike, check_writable, replacing
from intone.core.images import ImagePreparation
from intone.core.progress import track
from intone.errors import IntoneError, suggestion
from intone.graph import Graph, Terminal
from intone.graph.input_roles import is_additive_mask
from intone.graph.passes.counts import Trims, with_counts
from intone.graph.passes.sentence_embedding import SENTENCE_EMBEDDING
from intone.importers.onnx.cut import body_of, body_outputs, tail_bytes, tail_of
from intone.importers.onnx.model import OnnxModel, read_model
from intone.lowering import lower
from intone.model import Embedding, Model
from intone.model.ports import Trim
from intone.quantization.calibration.cache import saved_statistics
from intone.quantization.calibration.intake import frames_of, graph_and_items
from intone.quantization.calibration.sample_set import SampleSet
from intone.quantization.calibration.statistics import Statistics, gather_statistics
from intone.quantization.calibration.streams import fed_back
from intone.quantization.calibration.visit import Visitor
from intone.quantization.mixed_precision import make_plan
from intone.quantization.options import Options, matches
from intone.quantization.outline import plan_without_samples
from intone.quantization.plan import Plan
from intone.quantization.planner import Planner
from intone.quantization.points import find_points
from intone.quantization.states import state_qparams, state_reaches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probe:
    """One of the samples, with the float model's outputs."""

    inputs: dict[str, Array]
    expected: dict[str, Array]
    real: dict[str, Array]  # the flat positions in each output that are no padding

    def without_padding(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {name: outputs[name].ravel()[real] for name, real in self.real.items()}


@dataclass(frozen=True)
class Outcome:
    """A model, and what a summary of its making needs."""

    model: Model
    files: tuple[Path, ...]  # of the original: the model, and its external data
    samples: int
    probes: list[Probe]
    fixed: dict[str, Shape]  # inputs whose open dimensions were fixed
    widened: list[str]
    tail: tuple[Path, bytes] | None = None  # the file that the option tail asks for

    def save_tail(self) -> None:
        if self.tail:
            with replacing(self.tail[0]) as file:
                file.write(self.tail[1])

    @property
    def float_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)


def quantize_file(
    path: PathLike,
    calibration: Any,
    given: Mapping[str, Any],
    *,
    executor: futures.Executor | None = None,
    calibrates: Callable[[int], bool] | None = None,
) -> Outcome:
    """`calibrates` picks samples by their positions. The others are held back."""
    options = Options.parse(given)
    source, tail = _body_and_tail(read_model(path), calibration, options)
    with ExitStack() as stack:
        graph, first, items = graph_and_items(source, calibration, options, stack)
        graph, trims = with_counts(graph)
        _check_names(graph, options)
        if options.images and max(options.images.mean) > 1:
            log.warning("mean is over 1: mean and std are on a scale of 0 to 1, so divide both by 255")
        if first and first.is_picture and not options.images:
            options = dataclasses.replace(options, images=ImagePreparation())
        if first:
            frames = enumerate(track(frames_of(graph, first, items, options), "Reading samples"))
            picked = (frame for position, frame in frames if calibrates is None or calibrates(position))
            samples = stack.enter_context(closing(SampleSet(graph, picked)))
            plan, probes = _calibrated(Visitor(graph, samples, executor), options, trims)
            count = samples.given
        elif options.state:
            raise IntoneError("state needs samples: the frames of a stream, in their order.")
        else:
            plan, count, probes = plan_without_samples(graph, find_points(graph), options), 0, []
    names = data.names_in(calibration, None if options.cut else dims.capacity(graph.outputs[0].shape))
    model = _described(lower(graph, plan), graph, options, names, trims)
    fixed = {x.name: x.shape for x in graph.inputs if x.was_open}
    rest = (options.tail, tail_bytes(tail, source, graph)) if options.tail and tail else None
    return Outcome(model, source.files, count, probes, fixed, list(plan.widened), rest)


def _body_and_tail(
    source: OnnxModel, calibration: Any, options: Options
) -> tuple[OnnxModel, OnnxModel | None]:
    if not options.cut:
        return source, None
    if options.tail:
        check_writable(options.tail, keep=[*source.files, calibration, options.statistics])
    outputs = body_outputs(source, options.cut)
    return body_of(source, outputs), tail_of(source, outputs) if options.tail else None


def _calibrated(visitor: Visitor, options: Options, trims: Trims) -> tuple[Plan, list[Probe]]:
    graph, samples = visitor.graph, visitor.samples
    points, pairs = find_points(graph), fed_back(graph, options.state)
    if options.statistics:
        statistics = saved_statistics(options.statistics, visitor, points)
    else:
        statistics = gather_statistics(visitor, points)
    shared = state_qparams(pairs, points, statistics.observed)
    plan = make_plan(Planner(graph, points, statistics, samples, options, shared))
    outputs = {**plan.outputs, **{y.name: shared[x.tensor] for y, x in pairs}}
    plan = dataclasses.replace(plan, outputs=outputs, reaches=state_reaches(statistics.observed))
    uneven = {*trims, *(count for _, count in trims.values())}
    measured = [y for y in graph.outputs if y.tensor in statistics.expected and y.name not in uneven]
    probed = statistics.probed[statistics.probed < samples.given].tolist()
    return plan, [_probe(graph, measured, samples, statistics, at) for at in probed]


def _described(model: Model, graph: Graph, options: Options, names: data.Names, trims: Trims) -> Model:
    """With what the other commands need to read samples, and to compare it with the original."""
    pairs, counts = zip(model.inputs, graph.inputs, strict=True), {count for _, count in trims.values()}
    inputs = tuple(dataclasses.replace(port, is_mask=is_additive_mask(graph, x.tensor)) for port, x in pairs)
    if not graph.is_quantized:
        ranges = (x.range for x in model.program.inputs.values())
        inputs = tuple(
            dataclasses.replace(port, calibrated=(codes.least, codes.most))
            if port.is_real and not port.is_mask
            else port
            for port, codes in zip(inputs, ranges, strict=True)
        )
    embedding = (
        Embedding(options.pooling, options.normalize) if options.pooling or options.normalize else None
    )
    outputs = tuple(
        dataclasses.replace(
            port,
            embedding=embedding if port.name == SENTENCE_EMBEDDING else None,
            trim=Trim(*trims[port.name]) if port.name in trims else None,
            is_count=port.name in counts,
            is_cut=port.name in options.cut,
        )
        for port in model.outputs
    )
    return Model(model.program, inputs, outputs, options.images, names.classes, names.columns)


def _probe(
    graph: Graph, outputs: list[Terminal], samples: SampleSet, statistics: Statistics, position: int
) -> Probe:
    part = samples.part([position])
    chunk = samples.take(part)
    expected = {y.name: statistics.expected[y.tensor][position] for y in outputs}
    places = {name: np.arange(array.size).reshape(1, *array.shape) for name, array in expected.items()}
    return Probe(
        {
            x.name: chunk[x.tensor].reshape(dims.resolve(x.shape, part.lengths)).astype(x.dtype)
            for x in graph.inputs
        },
        expected,
        {y.name: part.real(y.tensor, places[y.name]).ravel() for y in outputs},
    )


def _check_names(graph: Graph, options: Options) -> None:
    inputs = [terminal.name for terminal in graph.inputs]
    for name in options.inputs.keys() - inputs:
        raise IntoneError(f'inputs: the model has no input "{name}".{suggestion(name, inputs)}')
    operators = [name for node in graph.nodes for name in node.names[1:]]
    names = list(dict.fromkeys(operators + [node.name for node in graph.nodes]))
    for pattern in options.layers:
        if not matches(pattern, names):
            raise IntoneError(f'layers: "{pattern}" matches no node or operator.{suggestion(pattern, names)}')

"""The stages from an ONNX file to a model, in order."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from concurrent import futures
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intone import data
from intone.core import dims
from intone.core.dims import Shape
from intone.core.files import PathLike, as_path, check_writable, replacing
from intone.core.images import ImagePreparation
from intone.core.progress import track
from intone.errors import IntoneError, suggestion
from intone.graph import Graph, Tensor
from intone.graph.input_roles import is_additive_mask
from intone.graph.passes.counts import Trims, with_counts
from intone.graph.passes.sentence_embedding import SENTENCE_EMBEDDING
from intone.importers.onnx.cut import body_of, body_outputs, tail_bytes, tail_of
from intone.importers.onnx.labels import with_numbered_labels
from intone.importers.onnx.model import OnnxModel, read_model
from intone.lowering import lower
from intone.model import Embedding, Model
from intone.model.ports import Trim
from intone.quantization.calibration.cache import saved_statistics
from intone.quantization.calibration.intake import frames_of, graph_and_items
from intone.quantization.calibration.sample_set import SampleSet
from intone.quantization.calibration.statistics import gather_statistics
from intone.quantization.calibration.visit import Visitor
from intone.quantization.default_widths import Trial, verified
from intone.quantization.exact_import import fully_quantized, import_exactly, reference_of, warn_if_inexact
from intone.quantization.options import Options, matches
from intone.quantization.outline import plan_without_samples
from intone.quantization.plan import Plan
from intone.quantization.planner import Planner
from intone.quantization.points import QuantPoint, find_points
from intone.quantization.saved_plan import saved
from intone.quantization.unused_options import warn_of_unused_options
from intone.quantization.verification import FAILING, Compared, Verifier

log = logging.getLogger(__name__)


_FEW_SAMPLES = 8


@dataclass(frozen=True)
class Outcome:
    """A model, and what a summary of its making needs."""

    model: Model
    files: tuple[Path, ...]  # of the original: the model, and its external data
    samples: int
    compared: list[Compared]  # on some of them, which it was not fitted to if there were enough
    fixed: dict[str, Shape]  # inputs whose open dimensions were fixed
    widened: list[str]
    tail: tuple[Path, bytes] | None = None  # the file that the option tail asks for
    reference: str | None = None  # what ran the original, where that was not its own runtime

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
    if exact := fully_quantized(path := as_path(path), options.cut):
        model, compared = import_exactly(path, exact, calibration, given)
        return Outcome(model, (path,), 0, compared, {}, [], reference=reference_of(path))
    if options.lstm_state:
        raise IntoneError(f"lstm_state is for .tflite files that are fully quantized, and {path} is none.")
    source, tail = _body_and_tail(read_model(path), calibration, options)
    if options.context:
        raise IntoneError(
            f"context is for language models, and {path} is no decoder with a cache. Use shapes."
        )
    source = with_numbered_labels(source)
    with ExitStack() as stack:
        graph, first, items = graph_and_items(source, calibration, options, stack)
        graph, trims = with_counts(graph)
        _check_names(graph, options)
        if options.images and max(options.images.mean) > 1:
            log.warning("mean is over 1: mean and std are on a scale of 0 to 1, so divide both by 255")
        if first and first.placement and not options.images:
            options = dataclasses.replace(options, images=ImagePreparation())
        names = data.names_in(calibration, None if options.cut else dims.capacity(graph.outputs[0].shape))
        names = dataclasses.replace(names, classes=source.classes or names.classes)

        typical: dict[str, int] = {}

        def build(plan: Plan) -> Model:
            return _described(lower(plan, typical), graph, options, names, trims)

        warn_of_unused_options(graph, points := find_points(graph), options)
        if first:
            frames = enumerate(track(frames_of(graph, first, items, options), "Reading samples"))
            picked = (frame for position, frame in frames if calibrates is None or calibrates(position))
            samples = stack.enter_context(closing(SampleSet(graph, picked)))
            typical |= samples.typical_lengths
            trial = _calibrated(source, Visitor(graph, samples, executor), points, options, build)
            if trial.noise > FAILING and calibrates is None:  # a search reports its own tries
                log.warning(
                    "with these widths, %s. Give it more bits, or let `intone tune` find them.",
                    trial.measured,
                )
            plan, model, count, compared = trial.plan, trial.model, samples.given, trial.measured.compared
        elif options.state:
            raise IntoneError("state needs samples: the frames of a stream, in their order.")
        else:
            plan, count, compared = plan_without_samples(graph, points, options), 0, []
            model = build(plan)
    warn_if_inexact(path, source.tflite)
    rate = options.sample_rate or (first.sample_rate if first else None)
    model = dataclasses.replace(model, plan=saved(plan, model.program, source.digest()), sample_rate=rate)
    fixed = {x.name: x.shape for x in graph.inputs if x.was_open}
    rest = (options.tail, tail_bytes(tail, source, graph)) if options.tail and tail else None
    return Outcome(model, source.files, count, compared, fixed, list(plan.widened), rest, reference_of(path))


def _body_and_tail(
    source: OnnxModel, calibration: Any, options: Options
) -> tuple[OnnxModel, OnnxModel | None]:
    if not options.cut:
        return source, None
    if options.tail:
        check_writable(options.tail, keep=[*source.files, calibration, options.statistics])
    outputs = body_outputs(source, options.cut)
    return body_of(source, outputs), tail_of(source, outputs) if options.tail else None


def _calibrated(
    source: OnnxModel,
    visitor: Visitor,
    points: Mapping[Tensor, QuantPoint],
    options: Options,
    build: Callable[[Plan], Model],
) -> Trial:
    graph, samples = visitor.graph, visitor.samples
    if samples.distinct < _FEW_SAMPLES:
        log.warning(
            "only %d of the calibration samples differ, so other inputs may be clipped, however well "
            "these come out. Give about 100 typical ones.",
            samples.distinct,
        )
    if options.statistics:
        statistics = saved_statistics(options.statistics, visitor, points)
    else:
        statistics = gather_statistics(visitor, points)
    planner = Planner(graph, points, statistics, samples, options)
    return verified(planner, visitor, build, Verifier(source, graph, samples, statistics))


def _described(model: Model, graph: Graph, options: Options, names: data.Names, trims: Trims) -> Model:
    """With what the other commands need to read samples, and to compare it with the original."""
    pairs, counts = zip(model.inputs, graph.inputs, strict=True), {count for _, count in trims.values()}
    inputs = tuple(dataclasses.replace(port, is_mask=is_additive_mask(graph, x.tensor)) for port, x in pairs)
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


def _check_names(graph: Graph, options: Options) -> None:
    inputs = [terminal.name for terminal in graph.inputs]
    for name in options.inputs.keys() - inputs:
        raise IntoneError(f'inputs: the model has no input "{name}".{suggestion(name, inputs)}')
    operators = [name for node in graph.nodes for name in node.names[1:]]
    names = list(dict.fromkeys(operators + [node.name for node in graph.nodes]))
    for pattern in options.layers:
        if not matches(pattern, names):
            raise IntoneError(f'layers: "{pattern}" matches no node or operator.{suggestion(pattern, names)}')

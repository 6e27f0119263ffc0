"""The stages from an ONNX file to a model, in order."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intone import data, dims, frontend
from intone.calibrate import Executor, SampleSet, Statistics, find_sites, gather_statistics
from intone.calibrate.saved import saved_statistics
from intone.channels import Array
from intone.dims import Shape
from intone.errors import IntoneError
from intone.files import PathLike
from intone.frontend import Graph, Source, Terminal
from intone.frontend.inputs import is_additive_mask
from intone.lowering import lower
from intone.model import Embedding, Model
from intone.options import ImagePreparation, Options, matches, suggestion
from intone.plan import Planner, make_plan, plan_without_samples
from intone.progress import track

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

    @property
    def float_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)


def quantize_file(path: PathLike, calibration: Any, given: Mapping[str, Any]) -> Outcome:
    options = Options.parse(given)
    source = frontend.read_source(path)
    with ExitStack() as stack:
        graph, first, items = _graph_and_items(source, calibration, options, stack)
        _check_names(graph, options)
        if first is None:
            model = lower(graph, plan_without_samples(graph, find_sites(graph), options))
            return Outcome(_described(model, graph, options, ()), source.files, 0, [], {}, [])
        if options.images and max(options.images.mean) > 1:
            log.warning("mean is over 1: mean and std are on a scale of 0 to 1, so divide both by 255")
        if first.is_picture and not options.images:
            options = dataclasses.replace(options, images=ImagePreparation())
        sites, run = find_sites(graph), Executor()
        read = track(data.split(items, [_slot(graph, x) for x in graph.inputs]), "Reading samples")
        samples = stack.enter_context(closing(SampleSet(graph, read, run)))
        if options.statistics:
            statistics = saved_statistics(options.statistics, graph, sites, samples, run)
        else:
            statistics = gather_statistics(graph, sites, samples, run)
        plan = make_plan(Planner(graph, sites, statistics, samples, run, options))
        probed = statistics.probed[statistics.probed < samples.given]
        probes = [_probe(graph, samples, statistics, position) for position in probed.tolist()]
    classes = data.class_names(calibration)
    named = len(classes) == math.prod(graph.outputs[0].tensor.shape) and not all(map(str.isdecimal, classes))
    model = _described(lower(graph, plan), graph, options, tuple(classes) * named)
    fixed = {x.name: x.shape for x in graph.inputs if x.was_open}
    return Outcome(model, source.files, samples.given, probes, fixed, list(plan.widened))


def _described(model: Model, graph: Graph, options: Options, classes: tuple[str, ...]) -> Model:
    """With what the other commands need to read samples, and to compare it with the original."""
    pairs, outputs = zip(model.inputs, graph.inputs, strict=True), model.outputs
    inputs = tuple(dataclasses.replace(port, is_mask=_is_mask(graph, x)) for port, x in pairs)
    if options.pooling or options.normalize:
        embedding = Embedding(options.pooling, options.normalize)
        outputs = (*outputs[:-1], dataclasses.replace(outputs[-1], embedding=embedding))
    return Model(model.program, inputs, outputs, options.images, classes)


def _is_mask(graph: Graph, terminal: Terminal) -> bool:
    return terminal.tensor not in graph.integers and is_additive_mask(graph, terminal.tensor)


def _slot(graph: Graph, terminal: Terminal) -> data.Slot:
    return data.Slot(
        terminal.name, terminal.dtype, terminal.shape, terminal.batch_axis, _is_mask(graph, terminal)
    )


def _probe(graph: Graph, samples: SampleSet, statistics: Statistics, position: int) -> Probe:
    part = samples.part([position])
    chunk, outputs = samples.take(part), [y for y in graph.outputs if y.tensor in statistics.expected]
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


def _graph_and_items(
    source: Source, calibration: Any, options: Options, stack: ExitStack
) -> tuple[Graph, data.Item | None, Iterable[data.Item]]:
    """Unless the samples' sizes matter, only the first is read before the graph is known to be supported."""
    shapes = frontend.requested_shapes(source, options.shapes)
    preparation = options.images or ImagePreparation()
    rest = data.read_items(
        () if calibration is None else calibration, shapes, preparation, source.takes_integers
    )
    first = next(rest, None)
    if first is None:
        frontend.check_supported(source, shapes)
    if first is None and not source.is_quantized:
        raise IntoneError(
            f"{source.path} is a float model, and there are no calibration samples. "
            "Give about 100 typical inputs (--data on the command line)."
        )
    items: Iterable[data.Item] = itertools.chain([first] if first else [], rest)
    if first is None:
        seen = frontend.shapes_without_samples(shapes)
    elif frontend.may_vary(shapes):
        spool = stack.enter_context(closing(data.Spool()))
        items = data.Preview(track(items, "Finding the samples' sizes"), spool)
        seen = items.shapes
    else:
        seen = [{name: tuple(array.shape) for name, array in first.arrays.items()}]
    graph = frontend.with_embedding(
        frontend.load_graph(source, shapes, seen), options.pooling, options.normalize
    )
    return graph, first, items


def _check_names(graph: Graph, options: Options) -> None:
    inputs = [terminal.name for terminal in graph.inputs]
    for name in options.inputs.keys() - inputs:
        raise IntoneError(f'inputs: the model has no input "{name}".{suggestion(name, inputs)}')
    names = list(
        dict.fromkeys([node.source_op for node in graph.nodes] + [node.name for node in graph.nodes])
    )
    for pattern in options.layers:
        if not matches(pattern, names):
            raise IntoneError(f'layers: "{pattern}" matches no node or operator.{suggestion(pattern, names)}')

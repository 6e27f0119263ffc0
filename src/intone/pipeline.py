"""The stages from an ONNX file to a model, in order."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intone import data, frontend
from intone.calibrate import Executor, SampleSet, find_sites, gather_statistics
from intone.calibrate.saved import saved_statistics
from intone.channels import Array
from intone.errors import IntoneError
from intone.files import PathLike
from intone.frontend import Graph, Source
from intone.lowering import lower
from intone.model import Model
from intone.options import ImagePreparation, Options, matches, suggestion
from intone.plan import Planner, make_plan
from intone.progress import track

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """A model, and what a summary of its making needs."""

    model: Model
    files: tuple[Path, ...]  # of the original: the model, and its external data
    samples: int
    probes: list[dict[str, Array]]  # some of the samples
    expected: dict[str, Array]  # the float model's outputs for those, stacked
    fixed: dict[str, tuple[int, ...]]  # inputs whose open dimensions were fixed
    widened: list[str]

    @property
    def float_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)


def quantize_file(path: PathLike, calibration: Any, given: Mapping[str, Any]) -> Outcome:
    options = Options.parse(given)
    source = frontend.read_source(path)
    graph, first, items = _graph_and_items(source, calibration, options)
    _check_names(graph, options)
    if options.images and max(options.images.mean) > 1:
        log.warning("mean is over 1: mean and std are on a scale of 0 to 1, so divide both by 255")
    if first.is_picture and not options.images:
        options = dataclasses.replace(options, images=ImagePreparation())
    slots = [data.Slot(x.name, x.dtype, x.shape, x.batch_axis) for x in graph.inputs]
    with closing(SampleSet(graph, track(data.split(items, slots), "Reading samples"))) as samples:
        sites, run = find_sites(graph), Executor()
        if options.statistics:
            statistics = saved_statistics(options.statistics, graph, sites, samples, run)
        else:
            statistics = gather_statistics(graph, sites, samples, run)
        plan = make_plan(Planner(graph, sites, statistics, samples, run, options))
        probes = samples.take(statistics.probed)
    classes = data.class_names(calibration)
    named = len(classes) == math.prod(graph.outputs[0].shape) and not all(map(str.isdecimal, classes))
    model = dataclasses.replace(lower(graph, plan), images=options.images, classes=tuple(classes) * named)
    return Outcome(
        model,
        source.files,
        samples.count,
        [
            {x.name: probes[x.tensor][i].reshape(x.shape).astype(x.dtype) for x in graph.inputs}
            for i in range(len(statistics.probed))
        ],
        {y.name: statistics.expected[y.tensor] for y in graph.outputs if y.tensor in statistics.expected},
        {x.name: x.shape for x in graph.inputs if x.was_open},
        list(plan.widened),
    )


def _graph_and_items(
    source: Source, calibration: Any, options: Options
) -> tuple[Graph, data.Item, Iterator[data.Item]]:
    """Only the first item is read before the graph is known to be supported."""
    shapes = frontend.requested_shapes(source, options.shapes)
    preparation = options.images or ImagePreparation()
    items = data.read_items(
        () if calibration is None else calibration, shapes, preparation, source.takes_integers
    )
    first = next(items, None)
    if first is None:
        frontend.check_supported(source, shapes)
        raise IntoneError(
            f"{source.path} is a float model, and there are no calibration samples. "
            "Give about 100 typical inputs (--data on the command line)."
        )
    graph = frontend.load_graph(
        source, shapes, {name: tuple(array.shape) for name, array in first.arrays.items()}
    )
    return graph, first, itertools.chain([first], items)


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

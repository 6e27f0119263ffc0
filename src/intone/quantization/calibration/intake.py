"""The graph and its samples, which depend on each other: samples show sizes, and the graph splits them."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any

from intone import data
from intone.core.images import ImagePreparation
from intone.core.progress import track
from intone.errors import IntoneError, suggestion
from intone.graph import Graph, Terminal
from intone.graph.input_roles import is_additive_mask
from intone.graph.passes.sentence_embedding import with_embedding
from intone.importers.onnx.load import load_graph, survey
from intone.importers.onnx.model import OnnxModel
from intone.importers.onnx.refusals import explained
from intone.importers.onnx.symbols import may_vary, requested_shapes, shapes_without_samples
from intone.quantization.calibration.streams import carried, fed_back
from intone.quantization.options import Options


def graph_and_items(
    source: OnnxModel, calibration: Any, options: Options, stack: ExitStack
) -> tuple[Graph, data.Item | None, Iterable[data.Item]]:
    """Unless the samples' sizes matter, only the first is read before the graph is known to be supported."""
    shapes = requested_shapes(source, options.shapes)
    for name in set(options.state.values()) - shapes.keys():
        raise IntoneError(f'state: the model has no input "{name}".{suggestion(name, list(shapes))}')
    preparation = options.images or ImagePreparation()
    rest = data.read_items(
        () if calibration is None else calibration,
        shapes,
        preparation,
        source.takes_integers,
        options.state.values(),
        sample_rate=options.sample_rate,
    )
    first = next(rest, None)
    if first is None and (refusals := survey(source, shapes)):
        raise explained(source, refusals)
    if first is None and not source.is_quantized:
        raise IntoneError(
            f"{source.path} is a float model, and there are no calibration samples. "
            "Give about 100 typical inputs (--data on the command line)."
        )
    items: Iterable[data.Item] = itertools.chain([first] if first else [], rest)
    if first is None:
        seen = shapes_without_samples(shapes)
    elif may_vary(shapes):
        spool = stack.enter_context(closing(data.Spool()))
        items = data.Preview(track(items, "Finding the samples' sizes"), spool)
        seen = items.shapes
    else:
        seen = [{name: tuple(array.shape) for name, array in first.arrays.items()}]
    states = {name: shape for name, shape in shapes.items() if any(name not in sample for sample in seen)}
    seen = [{**shapes_without_samples(states)[0], **sample} for sample in seen]
    graph = with_embedding(load_graph(source, shapes, seen), options.pooling, options.normalize)
    return graph, first, items


def frames_of(
    graph: Graph, first: data.Item, items: Iterable[data.Item], options: Options
) -> Iterator[data.Sample]:
    """Single samples, each with the states that the one before it left."""
    slots = [_slot(graph, x) for x in graph.inputs if x.name not in options.state.values()]
    frames = data.split(items, slots)
    if any(name in first.arrays for name in options.state.values()):
        whole = [_slot(graph, x) for x in graph.inputs if x.name in first.arrays]
        frames = itertools.chain(
            itertools.islice(data.split([first], whole), 1), itertools.islice(frames, 1, None)
        )
    return carried(graph, fed_back(graph, options.state), frames)


def _slot(graph: Graph, terminal: Terminal) -> data.Slot:
    return data.Slot(
        terminal.name,
        terminal.dtype,
        terminal.shape,
        terminal.batch_axis,
        is_additive_mask(graph, terminal.tensor),
    )

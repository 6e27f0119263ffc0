"""Models that run frame by frame, with outputs that are fed back as inputs."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.data import Sample
from intone.errors import IntoneError, suggestion
from intone.graph import Graph, Terminal
from intone.graph.executor import Extent, forward
from intone.quantization.calibration.padding_mask import chunk_of

Pairs = list[tuple[Terminal, Terminal]]  # an output, and the input that takes it


def fed_back(graph: Graph, state: Mapping[str, str]) -> Pairs:
    def find(name: str, terminals: tuple[Terminal, ...], kind: str) -> Terminal:
        names = [terminal.name for terminal in terminals]
        if name not in names:
            raise IntoneError(f'state: the model has no {kind} "{name}".{suggestion(name, names)}')
        return terminals[names.index(name)]

    pairs = [(find(y, graph.outputs, "output"), find(x, graph.inputs, "input")) for y, x in state.items()]
    for y, x in pairs:
        is_alike = (y.shape, y.batch_axis) == (x.shape, x.batch_axis) and dims.is_fixed(x.shape)
        if not is_alike or y.tensor.data is not None or not all(end.is_real for end in (x, y)):
            raise IntoneError(f'state: "{y.name}" and "{x.name}" must be variable floats of one fixed shape.')
        if list(state.values()).count(x.name) > 1:
            raise IntoneError(f'state: the input "{x.name}" can take only one output.')
    return pairs


def carried(graph: Graph, pairs: Pairs, frames: Iterable[Sample]) -> Iterator[Sample]:
    """Each frame with the states that the one before it left. The first has its own, or zeros."""
    states: dict[str, Array] = {}
    for frame in frames:
        zeros = {x.name: np.zeros(x.tensor.largest, x.dtype) for _, x in pairs}
        frame = dataclasses.replace(frame, arrays=zeros | frame.arrays | states)
        yield frame
        if pairs:
            after = forward(
                graph.nodes, chunk_of(graph, frame), Extent(1, frame.lengths), [y.tensor for y, _ in pairs]
            )
            states = {x.name: after[y.tensor][0].astype(x.dtype) for y, x in pairs}

"""What a comparison with the original needs of its graph: the padding, and an appended embedding."""

from collections.abc import Mapping

import numpy as np

from intone.core.channels import Array
from intone.data import Sample
from intone.evaluation.original import graph_of
from intone.graph.executor import Extent, forward
from intone.graph.graph import needed
from intone.importers.onnx.model import OnnxModel
from intone.model import Model
from intone.quantization.calibration.padding_mask import PaddingMask, chunk_of, without_padding


def has_tokens(model: Model, source: OnnxModel) -> bool:
    """False where reading the graph, which takes seconds, could change nothing."""
    may_mask = len(model.inputs) > 1 or not model.inputs[0].is_real
    attends = any(node.op_type in ("Softmax", "Attention") for node in source.model.graph.all_nodes())
    return model.outputs[-1].embedding is not None or (may_mask and attends and _has_rows(model))


def _has_rows(model: Model) -> bool:
    """Whether an output may have a position for each token."""
    lengths = {dim for port in model.inputs for dim in port.shape} - {1}
    return any(lengths.intersection(port.shape) for port in model.outputs)


class Tokens:
    def __init__(self, model: Model, source: OnnxModel) -> None:
        self._graph = graph_of(model, source)
        self._positions = PaddingMask(self._graph)

    def embedding(self, sample: Sample, first: Array) -> Array:
        """In float, from the original's first output."""
        graph = self._graph
        start, end = graph.outputs[0].tensor, graph.outputs[-1].tensor
        nodes = needed([node for node in graph.nodes if node.output is not start], [end])
        live = chunk_of(graph, sample) | {start: first.astype(np.float32)[None]}
        return np.asarray(forward(nodes, live, Extent(1, sample.lengths), [end])[end][0])

    def without_padding(self, sample: Sample, outputs: Mapping[str, Array]) -> dict[str, Array]:
        found = self._positions.of(chunk_of(self._graph, sample), sample.lengths)
        reals = [(own, picks[None]) for own, picks in zip(self._positions.paddings, found, strict=True)]
        return {
            y.name: without_padding(y.tensor, outputs[y.name][None], reals)[0] for y in self._graph.outputs
        }

"""Appending a sentence embedding to a model that gives a vector for each token."""

from typing import Literal

from intone.core import dims
from intone.errors import IntoneError
from intone.graph import ops
from intone.graph.builder import Builder, operand
from intone.graph.graph import Graph, Terminal
from intone.graph.padding import find_paddings
from intone.graph.passes.normalization import to_unit_length

Pooling = Literal["mean", "cls"]
SENTENCE_EMBEDDING = "sentence_embedding"  # the output that `pooling` and `normalize` append


def with_embedding(graph: Graph, pooling: Pooling | None, normalize: bool) -> Graph:
    """One more output, made from the first."""
    if not pooling and not normalize:
        return graph
    _check(graph, pooling)
    first, build = graph.outputs[0], Builder(SENTENCE_EMBEDDING, "Pooling", {})
    x, axis = operand(first.tensor), first.tensor.rank - 2
    padding = next((found for found in find_paddings(graph) if axis in found.axes.get(x.tensor, ())), None)
    if pooling == "cls":
        x = build.slice(x, axis, 0, 1)
    elif pooling and padding:
        others = [i for i, dim in enumerate(padding.keep.shape) if i != padding.axis and dim != 1]
        keep = build.reshape(build.reduce(ops.ReduceMax, operand(padding.keep), others), (*x.shape[:-1], 1))
        total, count = (
            build.reduce(ops.ReduceSum, terms, [axis]) for terms in (build.multiply(x, keep), keep)
        )
        x = build.emit(ops.Div(), total, build.clip(count, low=1.0))
    elif pooling:
        x = build.reduce(ops.ReduceMean, x, [axis])
    x = build.reshape(x, (*x.shape[:-2], x.shape[-1])) if pooling else x
    x = to_unit_length(build, x, [x.rank - 1], 0.0, centred=False) if normalize else x
    embedding = Terminal(SENTENCE_EMBEDDING, first.dtype, x.tensor, batch_axis=first.batch_axis)
    return Graph(
        graph.inputs, (*graph.nodes, *build.made.values()), (*graph.outputs, embedding), graph.guards
    )


def _check(graph: Graph, pooling: Pooling | None) -> None:
    option, first = "pooling" if pooling else "normalize", graph.outputs[0]
    x, shape = first.tensor, dims.format_shape(first.shape)
    if any(terminal.name == SENTENCE_EMBEDDING for terminal in graph.outputs):
        raise IntoneError(
            f'{option}: the model has an output "{SENTENCE_EMBEDDING}" already. Leave the option out.'
        )
    is_vectors = x.data is None and isinstance(x.shape[-1], int)
    leading = dims.size(x.shape[:-2] if pooling else x.shape[:-1])
    if pooling and not (is_vectors and x.rank in (2, 3) and leading == 1 and first.batch_axis != x.rank - 2):
        raise IntoneError(
            f'pooling needs a first output of [batch, tokens, channels], but "{first.name}" is {shape}. '
            "Export the model without its head, or leave the option out."
        )
    if not pooling and not (is_vectors and leading == 1):
        raise IntoneError(
            f'normalize needs one vector, but "{first.name}" is {shape}. Add the option pooling.'
        )

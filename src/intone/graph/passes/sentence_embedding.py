"""Appending a sentence embedding to a model that gives a vector for each token."""

import math
from typing import Any, Literal

import numpy as np

from intone.core import dims
from intone.core.dims import Shape
from intone.errors import IntoneError
from intone.graph.graph import Graph, Node, Tensor, Terminal
from intone.graph.padding import find_paddings

Pooling = Literal["mean", "cls"]
SENTENCE_EMBEDDING = "sentence_embedding"  # the output that `pooling` and `normalize` append


def with_embedding(graph: Graph, pooling: Pooling | None, normalize: bool) -> Graph:
    """One more output, made from the first."""
    if not pooling and not normalize:
        return graph
    first, nodes = graph.outputs[0], list(graph.nodes)
    _check(graph, pooling)

    def emit(op: str, inputs: tuple[Tensor, ...], shape: Shape, **attributes: Any) -> Tensor:
        output = Tensor(tuple(map(dims.most, shape)), open=None if dims.is_fixed(shape) else shape)
        nodes.append(Node(op, inputs, output, attributes, SENTENCE_EMBEDDING, op))
        return output

    x = first.tensor
    axis, one = x.rank - 2, (*x.dims[:-2], 1, x.dims[-1])
    padding = next((own for own in find_paddings(graph) if axis in own.axes.get(x, ())), None)
    if pooling == "cls":
        x = emit("Slice", (x,), one, starts=(0,) * x.rank, steps=(1,) * x.rank)
    elif pooling and padding:
        keep, others = padding.keep, tuple(i for i in range(padding.keep.rank) if i != padding.axis)
        along = tuple(1 if i in others else dim for i, dim in enumerate(keep.dims))
        real = emit("ReduceMax", (keep,), along, axes=others) if along != keep.dims else keep
        real = emit("Reshape", (real,), (*[1] * axis, x.dims[axis], 1))
        total = emit("ReduceSum", (emit("Mul", (x, real), x.dims),), one, axes=(axis,))
        count = emit("ReduceSum", (real,), (1,) * x.rank, axes=(axis,))
        x = emit("Div", (total, emit("Clip", (count,), count.dims, min=1.0, max=math.inf)), one)
    elif pooling:
        x = emit("ReduceMean", (x,), one, axes=(axis,))
    if pooling:
        x = emit("Reshape", (x,), (*one[:-2], one[-1]))
    if normalize:
        x = emit("Normalize", (x,), x.dims, axes=(x.rank - 1,), epsilon=0.0, centred=False)
        x = emit("Mul", (x, Tensor.of(np.full((1,) * x.rank, x.shape[-1] ** -0.5, np.float32))), x.dims)
    embedding = Terminal(SENTENCE_EMBEDDING, first.dtype, x, batch_axis=first.batch_axis)
    return Graph(graph.inputs, tuple(nodes), (*graph.outputs, embedding))


def _check(graph: Graph, pooling: Pooling | None) -> None:
    option, first = "pooling" if pooling else "normalize", graph.outputs[0]
    x, shape = first.tensor, dims.format_shape(first.shape)
    if any(terminal.name == SENTENCE_EMBEDDING for terminal in graph.outputs):
        raise IntoneError(
            f'{option}: the model has an output "{SENTENCE_EMBEDDING}" already. Leave the option out.'
        )
    is_vectors = x.data is None and isinstance(x.dims[-1], int)
    leading = math.prod(x.shape[:-2] if pooling else x.shape[:-1])
    if pooling and not (is_vectors and x.rank in (2, 3) and leading == 1 and first.batch_axis != x.rank - 2):
        raise IntoneError(
            f'pooling needs a first output of [batch, tokens, channels], but "{first.name}" is {shape}. '
            "Export the model without its head, or leave the option out."
        )
    if not pooling and not (is_vectors and leading == 1):
        raise IntoneError(
            f'normalize needs one vector, but "{first.name}" is {shape}. Add the option pooling.'
        )

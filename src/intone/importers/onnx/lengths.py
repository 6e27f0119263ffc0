"""Open dimensions: from the graphs at several lengths to one graph for all.

Exporters compute shapes, positions and masks from the input's length in many ways, and at any one length
all of that folds to constants. So the model is read at the bound, and at several shorter lengths. It can
stay open if those graphs have the same nodes, if each size is one affine function of the length, and if each
constant is the start of the one at the bound. Any other use of the length is refused.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from intone.core import dims
from intone.core.dims import Dim, Expr, Symbol
from intone.errors import IntoneError
from intone.graph.graph import Graph, Node, Tensor

_SHORT = (2, 7)  # at the length 1, readers drop nodes that change nothing


class NotOpenError(Exception):
    """Says what keeps a dimension from staying open."""

    def __init__(self, symbol: str, problem: str) -> None:
        super().__init__(problem)
        self.symbol = symbol


def open_graph(whole: Graph, bounds: Mapping[str, int], read: Callable[[Mapping[str, int]], Graph]) -> Graph:
    """`whole` is what `read` gives at the bounds."""
    shapes: dict[Tensor, list[Dim]] = {}
    from_end: dict[Node, set[int]] = {}
    for symbol, bound in bounds.items():
        lengths = sorted({n for n in (*_SHORT, bound // 2 + 1, bound - 1) if 1 < n < bound}, reverse=True)
        for length in lengths or [1]:
            try:
                shorter = read({**bounds, symbol: length})
            except IntoneError as error:
                raise NotOpenError(symbol, f"the model fails at the length {length}: {error}") from None
            fit = _Fit(Symbol(symbol, bound), length, shapes, from_end, length == max(lengths, default=1))
            fit.compare(whole, shorter)

    @functools.cache
    def opened(tensor: Tensor) -> Tensor:
        own = shapes.get(tensor, ())
        return tensor if dims.is_fixed(own) else dataclasses.replace(tensor, open=tuple(own))

    nodes = tuple(_counting_from_end(node, from_end.get(node, set())) for node in whole.nodes)
    graph = Graph(whole.inputs, nodes, whole.outputs).with_tensors(opened)
    for node in graph.nodes:
        for dim in _must_be_fixed(node):
            if isinstance(dim, Expr):
                raise NotOpenError(
                    dims.symbols_in([dim])[0].name,
                    f'node "{node.name}" ({node.source_op}) needs a fixed size',
                )
    return graph


@dataclasses.dataclass(frozen=True)
class _Fit:
    symbol: Symbol
    length: int
    shapes: dict[Tensor, list[Dim]]
    from_end: dict[Node, set[int]]  # the axes along which a Slice keeps its distance from the end
    is_first: bool  # the first shorter length decides each function, and the others check it

    def compare(self, whole: Graph, shorter: Graph) -> None:
        same = {x.tensor: y.tensor for x, y in zip(whole.inputs, shorter.inputs, strict=True)}
        for node, other in zip(whole.nodes, shorter.nodes, strict=False):
            same[node.output] = other.output
            if (node.op, len(node.inputs)) != (other.op, len(other.inputs)) or not all(
                [
                    *(self._fits(x, y) for x, y in zip(node.inputs, other.inputs, strict=True)),
                    *(same[x] is y for x, y in zip(node.inputs, other.inputs, strict=True) if x.data is None),
                    self._fits(node.output, other.output),
                    self._has_same_attributes(node, other),
                ]
            ):
                raise self._refusal(f'node "{node.name}" ({node.source_op})')
        for x, y in zip(whole.inputs + whole.outputs, shorter.inputs + shorter.outputs, strict=True):
            matches = x.batch_axis == y.batch_axis and same.get(x.tensor, y.tensor) is y.tensor
            if not (matches and self._fits(x.tensor, y.tensor)):
                raise self._refusal(f'"{x.name}"')

    def _refusal(self, what: str) -> NotOpenError:
        return NotOpenError(self.symbol.name, f"{what} does different things at different lengths")

    def _fits(self, whole: Tensor, shorter: Tensor) -> bool:
        if whole.rank != shorter.rank or (whole.data is None) != (shorter.data is None):
            return False
        own, symbol = self.shapes.setdefault(whole, list(whole.shape)), self.symbol
        for axis, (most, size) in enumerate(zip(whole.shape, shorter.shape, strict=True)):
            if self.is_first and size < most and isinstance(own[axis], int):
                factor = (most - size) // (symbol.bound - self.length)
                own[axis] = dims.symbol(symbol.name, symbol.bound) * factor + (most - factor * symbol.bound)
            dim = own[axis]
            moves = symbol in dims.symbols_in([dim])
            expected = dims.resolve([dim], {symbol.name: self.length})[0] if moves else most
            if size != expected or dims.least(dim) < 1:
                return False
        return whole.data is None or np.array_equal(whole.data[*map(slice, shorter.shape)], shorter.constant)

    def _has_same_attributes(self, node: Node, other: Node) -> bool:
        if node.op != "Slice":
            return node.attributes == other.attributes
        sizes = zip(node.inputs[0].shape, other.inputs[0].shape, strict=True)
        starts = zip(node.attributes["starts"], other.attributes["starts"], strict=True)
        from_end = self.from_end.setdefault(node, set())
        for axis, ((most, size), (first, start)) in enumerate(zip(sizes, starts, strict=True)):
            if self.is_first and first != start:
                from_end.add(axis)
            if first - start != (most - size if axis in from_end else 0):
                return False
        return bool(node.attributes["steps"] == other.attributes["steps"])


def _counting_from_end(node: Node, axes: set[int]) -> Node:
    if not axes:
        return node
    pairs = enumerate(zip(node.attributes["starts"], node.inputs[0].shape, strict=True))
    starts = tuple(start - size * (axis in axes) for axis, (start, size) in pairs)
    return dataclasses.replace(node, attributes={**node.attributes, "starts": starts})


def _must_be_fixed(node: Node) -> Iterator[Dim]:
    x = node.inputs[0].dims
    match node.op:
        case "Conv" | "Interleave" | "MaxPool" | "AveragePool":
            yield from x[1:]
        case "Dense" | "Embedding":
            yield from node.inputs[1].dims
        case "Recur":
            yield from x[1:]
        case "Suppress":
            yield from node.inputs[1].dims
        case "Normalize":
            yield from (x[axis] for axis in node.attributes["axes"])
        case "Gather" | "Resample":
            yield x[node.attributes["axis"]]
        case "Pick":
            yield from x
        case "Slice":  # what it takes must be there at every length
            ends = zip(x, node.attributes["starts"], node.output.dims, strict=True)
            for dim, start, size in ends:
                if isinstance(size, int) and max(-start, start + size) > dims.least(dim) < dims.most(dim):
                    yield dim

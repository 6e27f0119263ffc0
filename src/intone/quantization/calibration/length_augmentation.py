"""Samples of every length, cut and joined from those that were given.

A model with an open dimension must serve lengths that no sample has. Without these, its late positions and
its very short inputs would go unseen, and the rounded weights would be fitted to the others alone.
"""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.guards import nearest_lengths
from intone.graph import Graph, Tensor

_MOST_ELEMENTS = 1 << 24  # of a tensor. Attention's memory grows with the square of the length.

Pieces = Mapping[Tensor, Array]


def splices(
    graph: Graph, count: int, sources: Array, take: Callable[[int], Pieces]
) -> Iterator[tuple[dict[str, int], Pieces]]:
    """So many, each with its lengths, from the samples at these positions.

    Each keeps one sample's first and last element, which mark the ends of a text.
    """
    rng = np.random.default_rng(0)
    for lengths in _spread_lengths(graph, count, rng):
        frame = take(int(rng.choice(sources)))
        for name in lengths:
            # Several samples can be joined only along one axis, and only if they agree in the others.
            other = (lambda: take(int(rng.choice(sources)))) if _is_one_axis(graph) else None
            frame = _spliced(frame, _axes(graph, name), lengths[name], other)
        yield lengths, frame


def _spread_lengths(graph: Graph, count: int, rng: np.random.Generator) -> Iterator[dict[str, int]]:
    """From the least to the greatest that memory allows. In between, each symbol goes its own way."""
    symbols, shapes = graph.symbols, {x.shape for x in graph.users}
    longest = {x.name: x.bound for x in symbols}
    while symbols and max(math.prod(dims.resolve(shape, longest)) for shape in shapes) > _MOST_ELEMENTS:
        shorter = {x.name: max(longest[x.name] * 3 // 4, x.least) for x in symbols}
        if shorter == longest:
            break
        longest = shorter
    columns = [np.rint(np.geomspace(x.least, longest[x.name], count)).astype(int) for x in symbols]
    for column in columns[1:]:
        rng.shuffle(column[1:-1])
    for row in zip(*columns, strict=True):
        yield nearest_lengths(symbols, graph.guards, dict(zip(longest, map(int, row), strict=True)))


def _axes(graph: Graph, name: str) -> list[tuple[Tensor, int]]:
    sizes = ((x.tensor, axis, dims.length_of(dim)) for x in graph.inputs for axis, dim in enumerate(x.shape))
    return [(tensor, axis) for tensor, axis, symbol in sizes if symbol and symbol.name == name]


def _is_one_axis(graph: Graph) -> bool:
    places = _axes(graph, graph.symbols[0].name)
    return len(graph.symbols) == 1 and len(dict(places)) == len(places)


def _spliced(
    frame: Pieces, places: list[tuple[Tensor, int]], length: int, other: Callable[[], Pieces] | None
) -> Pieces:
    parts, size, (first, axis) = [(frame, [0])], 1, places[0]
    while size < length - 1:
        source = other() if other else frame
        whole = list(range(source[first].shape[axis]))
        parts.append((source, (whole[1:-1] or whole)[: length - 1 - size]))
        size += len(parts[-1][1])
    if length > 1:
        parts.append((frame, [-1]))
    joined = dict(frame)
    for x, axis in places:
        picked = [(source if other else joined)[x].take(picks, axis) for source, picks in parts]
        joined[x] = np.concatenate(picked, axis)
    return joined

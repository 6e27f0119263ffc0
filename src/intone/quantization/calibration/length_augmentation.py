"""Samples of every length, cut and joined from those that were given.

A model with an open dimension must serve lengths that no sample has. Without these, its late positions and
its very short inputs would go unseen, and the rounded weights would be fitted to the others alone.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from intone.core.channels import Array
from intone.core.dims import Symbol, length_of
from intone.graph import Graph, Tensor

_COUNT = 48
_LONGEST = 1024  # attention's memory grows with the square of this

Pieces = Mapping[Tensor, Array]


def open_axes(graph: Graph) -> tuple[Symbol, dict[Tensor, int]] | None:
    """The one open dimension, and its axis in each input that has it."""
    found = [
        (x.tensor, axis, symbol)
        for x in graph.inputs
        for axis, dim in enumerate(x.tensor.dims)
        if (symbol := length_of(dim))
    ]
    axes = {tensor: axis for tensor, axis, _ in found}
    return (found[0][2], axes) if len({dim for *_, dim in found}) == 1 and len(axes) == len(found) else None


def splices(
    dim: Symbol, axes: Mapping[Tensor, int], count: int, take: Callable[[int], Pieces]
) -> Iterator[tuple[int, Pieces]]:
    """Each with its length. It keeps one sample's first and last element, which mark the ends of a text."""
    rng, (first, axis) = np.random.default_rng(0), next(iter(axes.items()))
    for length in np.rint(np.geomspace(1, min(dim.bound, _LONGEST), _COUNT)).astype(int).tolist():
        frame, size = take(int(rng.integers(count))), 1
        parts = [(frame, [0])]
        while size < length - 1:
            own = take(int(rng.integers(count)))
            whole = list(range(own[first].shape[axis]))
            parts.append((own, (whole[1:-1] or whole)[: length - 1 - size]))
            size += len(parts[-1][1])
        parts += [(frame, [-1])] * (length > 1)
        joined = {
            x: np.concatenate([own[x].take(picks, i) for own, picks in parts], i) for x, i in axes.items()
        }
        yield length, {**frame, **joined}

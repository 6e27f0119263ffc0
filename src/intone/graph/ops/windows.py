"""Pools, and what they share with convolutions. Their input is [rows, channels, *space]."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.dims import Dim, Lengths, Shape
from intone.core.window import Window
from intone.graph.ops.base import AxisMap, Op, Pullback, fixed, require_less


@dataclass(frozen=True)
class Windowed(Op):
    window: Window

    def counts(self, shape: Shape) -> Shape:
        for count in (counts := self.window.counts(shape[2:])):
            require_less(0, count, "its window is larger than its input")
        return counts

    def must_be_fixed(self, *shapes: Shape) -> Iterable[Dim]:
        return shapes[0][1:2]

    @property
    def sizes(self) -> list[Dim]:
        return [dim for dim in self.window.before + self.window.after if not isinstance(dim, int)]

    def at(self, lengths: Lengths) -> Self:
        return dataclasses.replace(self, window=self.window.at(lengths)) if self.sizes else self

    def _padded(self, x: Array, first: int, value: float = 0) -> Array:
        amounts = [(0, 0)] * first + list(
            zip(fixed(self.window.before), fixed(self.window.after), strict=True)
        )
        amounts += [(0, 0)] * (x.ndim - len(amounts))
        return np.pad(x, amounts, constant_values=value) if self.window.is_padded else x

    def views(self, x: Array, first: int = 2) -> Array:
        """With positions in place of the axes of space, which start at `first`, then the kernel's axes."""
        window, rank = self.window, len(self.window.kernel)
        view = sliding_window_view(self._padded(x, first), window.reach, tuple(range(first, first + rank)))
        steps = (*[1] * first, *window.strides, *[1] * (x.ndim - first - rank), *window.dilations)
        return view[*(slice(None, None, step) for step in steps)]

    def by_tap(self, chunk: Array, value: float = 0) -> Iterator[Array]:
        padded = self._padded(chunk, 3, value)
        return (padded[:, :, :, *place] for _, place in self.window.slices(chunk.shape[3:]))

    def spread(self, by_tap: Iterable[Array], shape: tuple[int, ...]) -> Array:
        """The transpose of `by_tap`."""
        total = self._padded(np.zeros(shape, np.float32), 3)
        for part, (_, place) in zip(by_tap, self.window.slices(shape[3:]), strict=False):
            total[:, :, :, *place] += part
        return total[:, :, :, *(slice(a, a + n) for a, n in zip(self.window.before, shape[3:], strict=True))]


class Pool(Windowed):
    keeps_small = True

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:2], *self.counts(shapes[0]))

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap([[0, 1, *[None] * len(self.window.kernel)]])


class MaxPool(Pool):
    def evaluate(self, *chunks: Array) -> Array:
        x = chunks[0].astype(np.float32, copy=False)
        return functools.reduce(np.maximum, self.by_tap(x, float(np.finfo(np.float32).min)))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        x = exact[0] + noisy[0]
        top = self.evaluate(x)
        wins = [seen == top for seen in self.by_tap(x, -np.inf)]
        count = np.maximum(np.sum(wins, 0, np.float32), 1)
        return lambda gradient: [
            self.spread((share * x for share in [gradient / count] for x in wins), x.shape)
        ]


@dataclass(frozen=True)
class AveragePool(Pool):
    counted: Shape  # how much of the padding before each axis is in the divisor, and then of that after each

    @property
    def margins(self) -> list[Shape]:
        rank = len(self.window.kernel)
        return [self.counted[axis::rank] for axis in range(rank)]

    def at(self, lengths: Lengths) -> Self:
        return dataclasses.replace(super().at(lengths), counted=dims.resolve(self.counted, lengths))

    def divisors(self, space: Sequence[int]) -> Array:
        """Each position's count of taps, as it broadcasts against the result."""
        axes = zip(self.window.coordinates(space), space, self.margins, strict=True)
        counts = [((at >= -before) & (at < size + after)).sum(1) for at, size, (before, after) in axes]
        return channels.compact(np.maximum(functools.reduce(np.multiply.outer, counts), 1)[None, None])

    def evaluate(self, *chunks: Array) -> Array:
        (x,) = chunks
        return np.asarray(sum(self.by_tap(x)) / self.divisors(x.shape[3:]).astype(np.float32))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        shape = exact[0].shape
        divisors = self.divisors(shape[3:]).astype(np.float32)
        return lambda gradient: [self.spread([gradient / divisors] * self.window.taps, shape)]

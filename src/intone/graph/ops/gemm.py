"""Sums of products, and tables of rows."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.core.window import Window
from intone.graph.ops.base import AxisMap, Op, Pullback, broadcast, require_equal, summed_to
from intone.graph.ops.windows import Windowed

_PATCH_ELEMENTS = 1 << 19  # of a convolution's input as a matrix, which is made in parts that stay in cache


class Gemm(Op):
    """Its inputs are a variable, constant weights and a constant bias."""

    @abstractmethod
    def channel_axis(self, rank: int) -> int:
        """Of its input, and of its result."""

    @abstractmethod
    def matrix(self, weights: Array) -> Array:
        """The weights as [groups, outputs of a group, taps, channels of a group]."""

    @abstractmethod
    def weights(self, matrix: Array) -> Array:
        """The inverse of `matrix`."""

    @abstractmethod
    def patches(self, chunk: Array, rows: Array) -> Array:
        """[taps, channels, rows]: what its sums read at these positions, which count on through the chunk."""

    @abstractmethod
    def patch_sum(self, chunk: Array) -> Array:
        """[taps, channels], over all positions."""


class Dense(Gemm):
    """[..., k] by weights [k, n]."""

    def shape(self, *shapes: Shape) -> Shape:
        x, weights, _ = shapes
        require_equal(x[-1:], weights[:1], _mismatch(x, weights))
        return (*x[:-1], weights[1])

    def axes(self, *shapes: Shape) -> AxisMap:
        last = len(shapes[0]) - 1
        return AxisMap([[*range(last), -1], [-1, last], [last]])

    def evaluate(self, *chunks: Array) -> Array:
        x, weights, bias = chunks
        sums = x.reshape(-1, x.shape[-1]) @ weights[0]
        return np.asarray(sums + bias).reshape(*x.shape[:-1], -1)

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        return lambda gradient: [self.evaluate(gradient, exact[1].mT, np.zeros(1, np.float32))]

    def must_be_fixed(self, *shapes: Shape) -> Iterable[Dim]:
        return shapes[1]

    def channel_axis(self, rank: int) -> int:
        return rank - 1

    def matrix(self, weights: Array) -> Array:
        return weights.T[None, :, None]

    def weights(self, matrix: Array) -> Array:
        return np.ascontiguousarray(matrix[0, :, 0].T)

    def patches(self, chunk: Array, rows: Array) -> Array:
        return np.asarray(chunk.reshape(-1, chunk.shape[-1])[rows].T[None])

    def patch_sum(self, chunk: Array) -> Array:
        return np.asarray(chunk.reshape(-1, chunk.shape[-1]).sum(0, np.float64)[None])


@dataclass(frozen=True)
class Conv(Windowed, Gemm):
    """[rows, channels, *space] by weights [outputs, channels of a group, *kernel]."""

    window: Window
    groups: int

    def shape(self, *shapes: Shape) -> Shape:
        x, weights, _ = shapes
        wanted = (weights[0], weights[1] * self.groups, *self.window.kernel)
        require_equal(
            (weights[0] // self.groups * self.groups, x[1], *weights[2:]), wanted, _mismatch(x, weights)
        )
        return (x[0], weights[0], *self.counts(x))

    def axes(self, *shapes: Shape) -> AxisMap:
        x, weights, _ = shapes
        return AxisMap([[0, *[None] * (len(x) - 1)], [1, *[None] * (len(weights) - 1)], [1]])

    def evaluate(self, *chunks: Array) -> Array:
        x, weights, bias = chunks
        rank, matrix = x.ndim - 3, weights.reshape(self.groups, weights.shape[1] // self.groups, -1)
        seen = self.views(x.reshape(-1, *x.shape[2:]))  # [images, channels, *positions, *kernel]
        seen = np.moveaxis(seen, range(2, 2 + rank), range(2 + rank, 2 + 2 * rank))
        lines, *rest = seen.shape[2 + rank :]
        sums = np.empty((len(seen), *matrix.shape[:2], lines * math.prod(rest)), np.float32)
        at_once = max(1, _PATCH_ELEMENTS * lines // seen[0].size, 256 // math.prod(rest))
        for image in range(0, len(seen), images := max(1, at_once // lines)):
            for line in range(0, lines, at_once):
                part = seen[image : image + images, :, *[slice(None)] * rank, line : line + at_once]
                columns = slice(line * math.prod(rest), (line + at_once) * math.prod(rest))
                terms = part.reshape(len(part), self.groups, matrix.shape[2], -1)
                np.matmul(matrix, np.ascontiguousarray(terms), out=sums[image : image + images, ..., columns])
        sums += bias.reshape(*matrix.shape[:2], 1)
        return sums.reshape(*x.shape[:2], -1, lines, *rest)

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        x, matrix = exact[0], np.ascontiguousarray(self.matrix(exact[1][0]).transpose(2, 0, 3, 1))

        def pull(gradient: Array) -> list[Array]:
            rows = gradient.reshape(math.prod(x.shape[:2]), self.groups, matrix.shape[3], -1)
            parts = (tap * rows if rows.shape[2] == 1 else tap @ rows for tap in matrix)
            return [self.spread((part.reshape(*x.shape[:3], *gradient.shape[3:]) for part in parts), x.shape)]

        return pull

    def channel_axis(self, rank: int) -> int:
        return 1

    def matrix(self, weights: Array) -> Array:
        return weights.reshape(self.groups, len(weights) // self.groups, weights.shape[1], -1).swapaxes(2, 3)

    def weights(self, matrix: Array) -> Array:
        return np.ascontiguousarray(matrix.swapaxes(2, 3).reshape(-1, matrix.shape[3], *self.window.kernel))

    def patches(self, chunk: Array, rows: Array) -> Array:
        images, space = chunk.reshape(-1, *chunk.shape[2:]), chunk.shape[3:]
        under = self.window.coordinates(space)
        image, *places = np.unravel_index(rows, (len(images), *map(len, under)))
        flat, is_inside = image[None], np.ones((1, len(rows)), bool)
        for at, size in (
            (along[place].T, size) for along, place, size in zip(under, places, space, strict=True)
        ):
            flat = (flat[:, None] * size + at.clip(0, size - 1)).reshape(len(flat) * len(at), len(rows))
            is_inside = (is_inside[:, None] & (at >= 0) & (at < size)).reshape(flat.shape)
        picked = images.swapaxes(0, 1).reshape(images.shape[1], -1).take(flat, 1)
        return np.asarray((picked if is_inside.all() else picked * is_inside).swapaxes(0, 1))

    def patch_sum(self, chunk: Array) -> Array:
        total, space = chunk.reshape(-1, *chunk.shape[2:]), chunk.shape[3:]
        for at, size in reversed(list(zip(self.window.coordinates(space), space, strict=True))):
            reads = np.zeros((size + 2, at.shape[1]), total.dtype)  # how often each tap meets each place
            reads[at.clip(-1, size) + 1, np.arange(at.shape[1])] = 1
            sums = (total.reshape(-1, size) @ reads[1:-1]).reshape(*total.shape[:-1], -1)
            total = np.moveaxis(sums.astype(np.float64), -1, 0)
        return np.asarray(total.reshape(self.window.taps, -1, chunk.shape[2]).sum(1))


class MatMul(Op):
    """Two of one rank, whose leading axes broadcast."""

    keeps_whole = True

    def shape(self, *shapes: Shape) -> Shape:
        a, b = shapes
        require_equal(
            a[-1:], b[-2:-1], f"the shapes {dims.format_shape(a)} and {dims.format_shape(b)} do not match"
        )
        return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])

    def axes(self, *shapes: Shape) -> AxisMap:
        last = len(shapes[0]) - 1
        return AxisMap([[*range(last), -1], [*range(last - 1), -1, last]])

    def evaluate(self, *chunks: Array) -> Array:
        a, b = (np.ascontiguousarray(x) for x in chunks)
        return np.asarray(a @ b)

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        a, b = exact[0], noisy[1]
        return lambda gradient: [summed_to(gradient @ b.mT, a), summed_to(a.mT @ gradient, b)]


class Embedding(Op):
    """Ids, and a constant table [rows, n]. A negative id counts from the end."""

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0], shapes[1][1])

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap([range(len(shapes[0])), [None, len(shapes[0])]])

    def evaluate(self, *chunks: Array) -> Array:
        ids, (table,) = chunks
        return np.asarray(table[np.clip(ids, -len(table), len(table) - 1).astype(np.intp)])

    def must_be_fixed(self, *shapes: Shape) -> Iterable[Dim]:
        return shapes[1]


def _mismatch(x: Shape, weights: Shape) -> str:
    return f"its weights {dims.format_shape(weights)} do not match its input {dims.format_shape(x)}"

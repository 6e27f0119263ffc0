"""Reductions, and the operators that divide by one: normalisation, softmax and attention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.core.dims import Shape
from intone.graph.ops.base import AxisMap, Op, Pullback, broadcast, in_chunk, same_axes, summed_to
from intone.graph.ops.gemm import MatMul

LEAST_EPSILON = 1e-35  # a vector of zeros stays zeros


@dataclass(frozen=True)
class Reduce(Op):
    """The reduced axes stay, with size 1."""

    keeps_small = keeps_whole = True
    over: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        return tuple(1 if axis in self.over else dim for axis, dim in enumerate(shapes[0]))

    def axes(self, *shapes: Shape) -> AxisMap:
        return same_axes(shapes, self.over)


class ReduceSum(Reduce):
    def evaluate(self, *chunks: Array) -> Array:
        """NumPy adds along any axis but the last in one long run, which float32 is too short for."""
        return np.asarray(chunks[0].sum(in_chunk(self.over), np.float64, keepdims=True))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        return lambda gradient: [np.broadcast_to(gradient, exact[0].shape)]


class ReduceMean(Reduce):
    keeps_whole = False

    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(chunks[0].mean(in_chunk(self.over), np.float64, keepdims=True), np.float32)

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        count = math.prod(exact[0].shape[axis] for axis in in_chunk(self.over))
        return lambda gradient: [np.broadcast_to(gradient / count, exact[0].shape)]


class Extreme(Reduce):
    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        wins = (x := exact[0] + noisy[0]) == self.evaluate(x)
        shares = wins / wins.sum(in_chunk(self.over), np.float32, keepdims=True)
        return lambda gradient: [gradient * shares]


class ReduceMax(Extreme):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(chunks[0].max(in_chunk(self.over), keepdims=True))


class ReduceMin(Extreme):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(chunks[0].min(in_chunk(self.over), keepdims=True))


@dataclass(frozen=True)
class Normalize(Op):
    """`d / sqrt(mean(d * d) + epsilon)`, where `d` is the input, less its mean if it is `centred`."""

    over: tuple[int, ...]
    epsilon: float
    centred: bool

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def axes(self, *shapes: Shape) -> AxisMap:
        return same_axes(shapes, self.over)

    def _deviation(self, x: Array) -> Array:
        return x - ReduceMean(self.over).evaluate(x) if self.centred else x

    def _root(self, deviation: Array) -> Array:
        return np.sqrt(
            ReduceMean(self.over).evaluate(deviation * deviation) + max(self.epsilon, LEAST_EPSILON)
        )

    def evaluate(self, *chunks: Array) -> Array:
        deviation = self._deviation(chunks[0])
        return np.asarray(deviation / self._root(deviation))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        """A vector of zeros takes its length from its error."""
        y, mean = self.evaluate(*exact), ReduceMean(self.over).evaluate
        root = np.maximum(*(self._root(self._deviation(x)) for (x,) in (exact, noisy)))
        return lambda gradient: [self._deviation(gradient - y * mean(gradient * y)) / root]


@dataclass(frozen=True)
class Softmax(Op):
    """Of the first input. Where the second is 0, the first does not count and the result is 0."""

    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        return broadcast(*shapes)

    def axes(self, *shapes: Shape) -> AxisMap:
        return same_axes(shapes, [self.axis])

    def evaluate(self, *chunks: Array) -> Array:
        (x, keep), axis, lowest = chunks, self.axis + 1, np.finfo(np.float32).min
        x = x if keep.all() else np.where(keep, x, -np.inf)
        powers = np.exp(x - x.max(axis, keepdims=True, initial=lowest))
        return np.asarray(powers / np.maximum(powers.sum(axis, keepdims=True), 1))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        y = (self.evaluate(*exact) + self.evaluate(*noisy)) / 2

        def pull(gradient: Array) -> list[Array]:
            return [summed_to(y * (gradient - (gradient * y).sum(self.axis + 1, keepdims=True)), exact[0])]

        return pull


class Attend(Op):
    """The softmax of the first two inputs along their last axis, times the matrix that is the third."""

    def shape(self, *shapes: Shape) -> Shape:
        return MatMul().shape(broadcast(*shapes[:2]), shapes[2])

    def axes(self, *shapes: Shape) -> AxisMap:
        left, right = MatMul().axes(*shapes[1:]).inputs
        return AxisMap([left, left, right])

    def evaluate(self, *chunks: Array) -> Array:
        return MatMul().evaluate(Softmax(chunks[0].ndim - 2).evaluate(*chunks[:2]), chunks[2])

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        softmax = Softmax(exact[0].ndim - 2)
        first = softmax.pullback(exact[:2], noisy[:2])
        second = MatMul().pullback([softmax.evaluate(*exact[:2])], noisy[1:])

        def pull(gradient: Array) -> list[Array | None]:
            weights, values = second(gradient)
            assert weights is not None
            return [*first(weights), None, values]

        return pull

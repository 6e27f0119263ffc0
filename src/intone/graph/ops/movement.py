"""Operators that move values without changing them, and the leaves that follow from the lengths."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.graph.ops.base import (
    AxisMap,
    Op,
    Pullback,
    Sized,
    UnsupportedError,
    broadcast,
    in_chunk,
    require_equal,
    require_less,
    same_axes,
    summed_to,
)


class Movement(Op):
    """Each element of the result is one of its first input. Any other input is constant."""

    keeps_small = keeps_whole = True

    def carry(self, array: Array, *shapes: Shape) -> Array | None:
        """A per-channel array of the input, laid out for the result, if one axis can hold it there."""
        axis = channels.axis_of(array)
        if axis is None:
            return array
        kept = self.axes(*shapes).kept(0, axis)
        return None if kept is None else channels.along(array, kept, len(self.shape(*shapes)))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        return scattering(self, exact)


def scattering(op: Op, chunks: Sequence[Array]) -> Pullback:
    """For an operator that picks from its first input: picking positions shows where each gradient goes."""
    x, *others = chunks
    picks = op.evaluate(np.arange(x.size).reshape(x.shape), *others).ravel()
    return lambda gradient: [np.bincount(picks, gradient.ravel(), x.size).astype(np.float32).reshape(x.shape)]


class Reshape(Sized, Movement):
    def shape(self, *shapes: Shape) -> Shape:
        old, new = shapes[0], self.dims
        if dims.size(old) != dims.size(new):
            problem = f"it cannot reshape {dims.format_shape(old)} to {dims.format_shape(new)}"
            require_equal([dims.size(old)], [dims.size(new)], problem)
        return new

    def axes(self, *shapes: Shape) -> AxisMap:
        """An axis is kept if it has the same size, and as many elements lie before it."""
        old, new = (
            [(dims.size(x[:axis]), dim) for axis, dim in enumerate(x)] for x in (shapes[0], self.dims)
        )
        return AxisMap([[new.index(place) if place in new else None for place in old]])

    def carry(self, array: Array, *shapes: Shape) -> Array | None:
        moved = channels.reshaped(array, shapes[0], self.dims)
        return super().carry(array, *shapes) if moved is None else moved

    def evaluate(self, *chunks: Array) -> Array:
        return chunks[0].reshape(len(chunks[0]), *dims.fixed(self.dims))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        return lambda gradient: [gradient.reshape(exact[0].shape)]


class Expand(Sized, Movement):
    """Broadcasts. Of a constant it makes a variable, for an operator that cannot be folded."""

    def shape(self, *shapes: Shape) -> Shape:
        return broadcast(shapes[0], self.dims)

    def axes(self, *shapes: Shape) -> AxisMap:
        return same_axes(shapes)

    def evaluate(self, *chunks: Array) -> Array:
        return np.broadcast_to(chunks[0], (len(chunks[0]), *dims.fixed(self.dims)))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        return lambda gradient: [summed_to(gradient, exact[0])]


@dataclass(frozen=True)
class Transpose(Movement):
    """Axis `i` of the result is axis `order[i]` of the input."""

    order: tuple[int, ...]

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(map(self.order.index, range(len(self.order))))

    def shape(self, *shapes: Shape) -> Shape:
        if sorted(self.order) != list(range(len(shapes[0]))):
            raise UnsupportedError(f"{list(self.order)} is not an order of {len(shapes[0])} axes")
        return tuple(shapes[0][axis] for axis in self.order)

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap([self.inverse])

    def evaluate(self, *chunks: Array) -> Array:
        return chunks[0].transpose(0, *in_chunk(self.order))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        return lambda gradient: [Transpose(self.inverse).evaluate(gradient)]


@dataclass(frozen=True)
class Slice(Sized, Movement):
    """Along each axis, so many elements from a start, a stride apart."""

    starts: Shape
    strides: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        for size, count, start, stride in zip(shapes[0], self.dims, self.starts, self.strides, strict=True):
            require_less(0, count, "its result would be empty")
            for end in (start, start + (count - 1) * stride):
                require_less(-1, end, f"it reads before the start of an axis of {size}")
                require_less(end, size, f"it reads past the end of an axis of {size}")
        return self.dims

    def axes(self, *shapes: Shape) -> AxisMap:
        whole = enumerate(zip(shapes[0], self.dims, self.strides, strict=True))
        return AxisMap(
            [[axis if (size, stride) == (count, 1) else None for axis, (size, count, stride) in whole]]
        )

    def carry(self, array: Array, *shapes: Shape) -> Array | None:
        return channels.sliced(array, self.starts, self.dims, self.strides)

    def evaluate(self, *chunks: Array) -> Array:
        tail = chunks[0][
            :, *(slice(*pair) for pair in zip(self.starts, itertools.repeat(None), self.strides))
        ]
        return np.asarray(tail[:, *map(slice, self.dims)])


@dataclass(frozen=True)
class Gather(Movement):
    """Picks along one axis by a constant list of positions."""

    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        x, indices = shapes
        return (*x[: self.axis], *indices, *x[self.axis + 1 :])

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap([[None if i == self.axis else i for i in range(len(shapes[0]))], [self.axis]])

    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(chunks[0].take(chunks[1][0].astype(np.intp), self.axis + 1))


@dataclass(frozen=True)
class Pick(Op):
    """Picks along one axis by indices of the same rank, which broadcast along the others.

    A negative index counts from the end, and one out of bounds picks the nearest end.
    """

    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        x, indices = shapes
        return broadcast((*x[: self.axis], 1, *x[self.axis + 1 :]), indices)

    def axes(self, *shapes: Shape) -> AxisMap:
        every = range(len(shapes[0]))
        return AxisMap([[None if i == self.axis else i for i in every], every])

    def evaluate(self, *chunks: Array) -> Array:
        size = chunks[0].shape[self.axis + 1]
        return np.take_along_axis(
            chunks[0], np.clip(chunks[1], -size, size - 1).astype(np.intp), self.axis + 1
        )

    def is_whole(self, inputs: Sequence[bool]) -> bool:
        return inputs[0]


@dataclass(frozen=True)
class Concat(Op):
    keeps_small = keeps_whole = True
    axis: int

    def shape(self, *shapes: Shape) -> Shape:
        rests = [x[: self.axis] + x[self.axis + 1 :] for x in shapes]
        for rest in set(rests) - {rests[0]}:
            require_equal(
                rest, rests[0], f"the shapes {' and '.join(map(dims.format_shape, shapes))} do not match"
            )
        return (*rests[0][: self.axis], sum(x[self.axis] for x in shapes), *rests[0][self.axis :])

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap([[None if i == self.axis else i for i in range(len(x))] for x in shapes], [self.axis])

    def evaluate(self, *chunks: Array) -> Array:
        count = max(map(len, chunks))
        return np.concatenate([np.broadcast_to(x, (count, *x.shape[1:])) for x in chunks], self.axis + 1)

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        ends = np.cumsum([x.shape[self.axis + 1] for x in exact[:-1]])
        return lambda gradient: np.split(gradient, ends, self.axis + 1)


@dataclass(frozen=True)
class Pad(Op):
    keeps_small = True
    before: Shape
    after: Shape
    value: float

    def shape(self, *shapes: Shape) -> Shape:
        return tuple(a + dim + b for a, dim, b in zip(self.before, shapes[0], self.after, strict=True))

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap(
            [[None if a + b else i for i, (a, b) in enumerate(zip(self.before, self.after, strict=True))]]
        )

    def evaluate(self, *chunks: Array) -> Array:
        return np.pad(
            chunks[0],
            [(0, 0), *zip(dims.fixed(self.before), dims.fixed(self.after), strict=True)],
            constant_values=self.value,
        )

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        inner = Slice(exact[0].shape[1:], self.before, (1,) * len(self.before))
        return lambda gradient: [inner.evaluate(gradient)]


class Leaf(Sized):
    """It has no inputs, and gives whole numbers that follow from the lengths."""

    keeps_whole = True

    def shape(self, *shapes: Shape) -> Shape:
        return self.dims

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap([])


@dataclass(frozen=True)
class Sizes(Leaf):
    """Sizes as values, in row-major order."""

    values: Shape

    def evaluate(self, *chunks: Array) -> Array:
        return np.array(self.values).reshape(1, *dims.fixed(self.dims))


class Iota(Leaf):
    """0, 1, 2 and so on, along an axis that has no bound. Along any other, that is a constant."""

    def evaluate(self, *chunks: Array) -> Array:
        return np.arange(*dims.fixed(self.dims))[None]

    def must_be_fixed(self, *shapes: Shape) -> Iterable[Dim]:
        return self.dims

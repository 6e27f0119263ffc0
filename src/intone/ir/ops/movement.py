"""Operators that move values without changing them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array, Ints
from intone.core.dims import Lengths, Shape
from intone.ir.interval import MOST_CHANNELS, Interval
from intone.ir.ops.leaves import data_of
from intone.ir.value import Operator, Value, check_size, require


@dataclass(frozen=True, eq=False)
class Movement(Operator):
    """Rearranges its first input. Per-channel arrays follow it in both directions, where they can."""

    @abstractmethod
    def forward(self, array: Array, inputs: Sequence[Value]) -> Array | None:
        """A per-channel array of the input, laid out for the result."""

    @abstractmethod
    def backward(self, array: Array, inputs: Sequence[Value]) -> Array | None:
        """A per-channel array of the result, laid out for the input."""

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        x = inputs[0].range
        low, high = self.forward(x.low, inputs), self.forward(x.high, inputs)
        if low is None or high is None or len(channels.long_axes(low, high)) > 1:
            return x.whole()
        return Interval(low, high)


@dataclass(frozen=True, eq=False)
class Reshape(Movement):
    name = "reshape"
    dims: Shape

    def shape(self, inputs: Sequence[Value]) -> Shape:
        require(dims.size(inputs[0].shape) == dims.size(self.dims), "it changes the number of elements")
        return self.dims

    def forward(self, array: Array, inputs: Sequence[Value]) -> Array | None:
        return channels.reshaped(array, inputs[0].shape, self.dims)

    def backward(self, array: Array, inputs: Sequence[Value]) -> Array | None:
        return channels.reshaped(array, self.dims, inputs[0].shape)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return arrays[0].reshape(shape)

    def steps(self, inputs: Sequence[Value]) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class Transpose(Movement):
    """Axis `i` of the result is axis `order[i]` of the input."""

    name = "transpose"
    order: tuple[int, ...]

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.order.index(axis) for axis in range(len(self.order)))

    def keeps_memory_order(self, shape: Shape) -> bool:
        """Whether only axes of size 1 move, which makes it a reshape."""
        long = [axis for axis in self.order if shape[axis] != 1]
        return long == sorted(long)

    def shape(self, inputs: Sequence[Value]) -> Shape:
        require(sorted(self.order) == list(range(inputs[0].rank)), "its order must name each axis once")
        return tuple(inputs[0].shape[axis] for axis in self.order)

    def forward(self, array: Array, inputs: Sequence[Value]) -> Array:
        return channels.transposed(array, self.order)

    def backward(self, array: Array, inputs: Sequence[Value]) -> Array:
        return channels.transposed(array, self.inverse)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return arrays[0].transpose(self.order)


@dataclass(frozen=True, eq=False)
class Slice(Movement):
    """Along each axis, `size` elements from `start`, `stride` apart. A stride may be negative."""

    name = "slice"
    starts: Shape
    sizes: Shape
    strides: tuple[int, ...]

    def shape(self, inputs: Sequence[Value]) -> Shape:
        shape = inputs[0].shape
        lists = (self.starts, self.sizes, self.strides)
        require(
            {len(x) for x in lists} == {len(shape)}, "it needs a start, a size and a stride for each axis"
        )
        for dim, start, size, stride in zip(shape, *lists, strict=True):
            require(0 < abs(stride) <= dims.most(dim), "a stride is out of range")
            ends = start, (size - 1) * stride + start
            require(
                all(dims.least(end) >= 0 and dims.least(dim - end) >= 1 for end in ends),
                "it can index out of bounds",
            )
            check_size(start)
        return self.sizes

    @property
    def offsets(self) -> Shape:
        return self.starts

    def at(self, lengths: Lengths) -> "Slice":
        return Slice(dims.resolve(self.starts, lengths), self.sizes, self.strides)

    def forward(self, array: Array, inputs: Sequence[Value]) -> Array | None:
        return channels.sliced(array, self.starts, self.sizes, self.strides)

    def backward(self, array: Array, inputs: Sequence[Value]) -> Array | None:
        axis = channels.axis_of(array)
        if axis is None:
            return array
        size, start = inputs[0].shape[axis], self.starts[axis]
        if not (isinstance(size, int) and isinstance(start, int)):
            return None
        # A channel that the slice skips takes a neighbour's entry: nothing reads its result.
        return array.take((np.arange(size) - start) // self.strides[axis], axis, mode="clip")

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        axes = zip(dims.fixed(self.starts), shape, self.strides, strict=True)
        return arrays[0][np.ix_(*(start + stride * np.arange(size) for start, size, stride in axes))]


@dataclass(frozen=True, eq=False)
class Broadcast(Movement):
    name = "broadcast"
    dims: Shape

    def shape(self, inputs: Sequence[Value]) -> Shape:
        require(dims.broadcast([inputs[0].shape, self.dims]) == self.dims, "it cannot shrink an axis")
        return self.dims

    def forward(self, array: Array, inputs: Sequence[Value]) -> Array:
        return array

    def backward(self, array: Array, inputs: Sequence[Value]) -> Array | None:
        return array if channels.fits(array, inputs[0].shape) else None

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return np.broadcast_to(arrays[0], shape)


@dataclass(frozen=True, eq=False)
class Gather(Movement):
    """Picks along one axis of the first input. The axes of the second, the indices, take its place.

    Along an open axis, an index past the end picks the last element.
    """

    name = "gather"
    arity = 2
    axis: int

    def shape(self, inputs: Sequence[Value]) -> Shape:
        x, indices = inputs
        require(0 <= self.axis < x.rank, "its axis is not an axis of its input")
        size = x.shape[self.axis]
        inside = indices.range.least >= 0 and indices.range.most < dims.most(size)
        require(inside, f"indices in {indices.range} can be out of bounds on an axis of {size}")
        return (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :])

    def forward(self, array: Array, inputs: Sequence[Value]) -> Array | None:
        axis, (x, indices) = channels.axis_of(array), inputs
        if axis is None:
            return array
        if axis != self.axis:
            moved = axis if axis < self.axis else axis + indices.rank - 1
            return channels.along(array, moved, x.rank + indices.rank - 1)
        picks = data_of(indices)
        if picks is None or len(channels.long_axes(picks)) > 1:
            return None
        return channels.compact(array.take(picks, axis))

    def backward(self, array: Array, inputs: Sequence[Value]) -> Array | None:
        axis, (x, indices) = channels.axis_of(array), inputs
        if axis is None:
            return array
        if self.axis <= axis < self.axis + indices.rank:
            return None
        return channels.along(array, axis if axis < self.axis else axis - indices.rank + 1, x.rank)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return arrays[0].take(arrays[1], self.axis, mode="clip")


@dataclass(frozen=True, eq=False)
class Concat(Operator):
    name = "concat"
    arity = None
    axis: int

    def shape(self, inputs: Sequence[Value]) -> Shape:
        require(all(0 <= self.axis < x.rank for x in inputs), "its axis is not an axis of its inputs")
        rests = {(x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in inputs}
        require(len(rests) == 1, "its inputs differ along another axis")
        outer, inner = rests.pop()
        return (*outer, sum(x.shape[self.axis] for x in inputs), *inner)

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        sizes, rank = [x.shape[self.axis] for x in inputs], inputs[0].rank
        ranges = [x.range.on(self.axis) for x in inputs]
        if sum(map(dims.most, sizes)) <= MOST_CHANNELS:
            low = channels.joined([r.low for r in ranges], sizes, self.axis, rank)
            high = channels.joined([r.high for r in ranges], sizes, self.axis, rank)
            if low is not None and high is not None:
                return Interval(low, high)
        return Interval(min(r.least for r in ranges), max(r.most for r in ranges))

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return np.concatenate(arrays, self.axis)


@dataclass(frozen=True, eq=False)
class Pad(Operator):
    """Surrounds the input with `value`, a per-channel array of the result."""

    name = "pad"
    before: Shape
    after: Shape
    value: Ints

    @property
    def offsets(self) -> Shape:
        return self.before + self.after

    def at(self, lengths: Lengths) -> "Pad":
        return Pad(dims.resolve(self.before, lengths), dims.resolve(self.after, lengths), self.value)

    def shape(self, inputs: Sequence[Value]) -> Shape:
        x = inputs[0]
        require(len(self.before) == len(self.after) == x.rank, "it needs two amounts for each axis")
        for amount in self.offsets:
            require(dims.least(amount) >= 0, "an amount is negative")
            check_size(amount)
        shape = tuple(dim + a + b for dim, a, b in zip(x.shape, self.before, self.after, strict=True))
        require(channels.fits(self.value, shape), "its value does not match its result")
        return shape

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        x = inputs[0].range
        grows = x.axis is not None and self.before[x.axis] + self.after[x.axis] != 0
        return (x.whole() if grows else x).including(self.value)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return pad_array(arrays[0], self.before, self.after, self.value)


def pad_array(x: Array, before: Shape, after: Shape, value: Array) -> Array:
    padded = np.empty(np.add(dims.fixed(before), dims.fixed(after)) + x.shape, np.int64)
    padded[...] = value
    padded[tuple(slice(start, start + size) for start, size in zip(before, x.shape, strict=True))] = x
    return padded

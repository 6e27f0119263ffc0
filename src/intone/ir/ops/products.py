"""Sums of products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array, Ints
from intone.core.dims import Shape
from intone.ir.interval import Interval, exact
from intone.ir.ops.leaves import data_of
from intone.ir.ops.window import Window, Windowed
from intone.ir.value import Operator, Value, require


@dataclass(frozen=True, eq=False)
class Conv(Windowed):
    """`[rows, *space, channels]` against constant weights `[outputs, *kernel, channels / groups]`."""

    name = "conv"
    is_product = True
    arity = 2
    window: Window
    pad_value: Ints
    groups: int = 1

    def shape(self, inputs: Sequence[Value]) -> Shape:
        x, weights = inputs[0], data_of(inputs[1])
        positions = self.window.positions(x.shape)
        require(weights is not None, "its weights are not constant")
        require(inputs[1].rank == x.rank, "its weights do not match its input")
        outputs, *kernel, depth = dims.fixed(inputs[1].shape)
        grouped = self.groups >= 1 and outputs % self.groups == 0 and depth * self.groups == x.shape[-1]
        require(grouped and tuple(kernel) == self.window.kernel, "its weights do not match its input")
        return (x.shape[0], *positions, outputs)

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        x, weights = inputs[0], data_of(inputs[1])
        assert weights is not None
        grouped = weights.reshape(self.groups, -1, self.window.taps, weights.shape[-1])
        return _weighted_bounds(self.window.seen(x, self.pad_value), grouped, x.rank)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        x, weights = arrays
        depth, per_group = weights.shape[-1], shape[-1] // self.groups
        total = np.zeros((self.groups, int(np.prod(shape[:-1])), per_group), np.int64)
        for tap, seen in self.window.slide(x, self.pad_value):
            rows = seen.reshape(-1, self.groups, depth).transpose(1, 0, 2)
            total += _matmul(rows, np.moveaxis(weights, 0, -2)[tap].reshape(self.groups, per_group, depth).mT)
        return total.transpose(1, 0, 2).reshape(shape)

    def steps(self, inputs: Sequence[Value]) -> int:
        return dims.capacity(inputs[1].shape[1:])


class MatMul(Operator):
    """`[..., m, k]` by `[k, n]`, or by `[..., k, n]` of the same rank, where leading axes broadcast."""

    name = "matmul"
    is_product = True
    arity = 2

    def shape(self, inputs: Sequence[Value]) -> Shape:
        a, b = (value.shape for value in inputs)
        require(len(a) >= 2 and len(b) in (2, len(a)) and a[-1] == b[-2], "its inputs' shapes do not match")
        leading = a[:-2] if len(b) == 2 else dims.broadcast([a[:-2], b[:-2]])
        return (*leading, a[-2], b[-1])

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        a, b = inputs
        weights = data_of(b)
        if weights is not None and b.rank == 2:
            return _weighted_bounds(a.range.on(a.rank - 1), weights.T[None, :, None], a.rank)
        corners = [x * y for x in (a.range.least, a.range.most) for y in (b.range.least, b.range.most)]
        return Interval(min(0, *corners) * self.steps(inputs), max(0, *corners) * self.steps(inputs))

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return _matmul(*arrays)

    def steps(self, inputs: Sequence[Value]) -> int:
        return dims.most(inputs[0].shape[-1])


_WEIGHTS_AT_ONCE = 1 << 16  # since their sums take eight bytes each


def _magnitude(array: Array) -> int:
    return max(-int(array.min()), int(array.max()))


def _matmul(a: Array, b: Array) -> Array:
    """Exact. float64 is much faster, and holds every integer under 2**53."""
    if _magnitude(a) * _magnitude(b) * a.shape[-1] < 2**53:
        return np.asarray(a.astype(np.float64) @ b.astype(np.float64), np.int64)
    return np.asarray(a @ b, np.int64)


def _weighted_bounds(x: Interval, weights: Array, rank: int) -> Interval:
    """Each weight times the end of its input's range that hurts most.

    `weights` is [groups, outputs of a group, taps, channels of a group]. Letting each input be 0 as
    well makes the result hold for every partial sum, in any order.
    """
    groups, _, taps, depth = weights.shape
    x = x.including(0)
    safe = _magnitude(weights) * max(x.magnitude, 1) * taps * depth < 2**62
    dtype = np.dtype(np.int64 if safe else object)
    weights = weights if safe else exact(weights)
    summed = (2, 3) if x.axis is None else (2,)
    width = 1 if x.axis is None else depth
    low, high = (
        channels.spread(end.astype(dtype), groups * width).reshape(groups, width, 1)
        for end in (x.low, x.high)
    )
    ends = []
    for block in np.array_split(weights, -(-weights.size // _WEIGHTS_AT_ONCE), axis=1):
        rising = np.maximum(block, np.zeros((), block.dtype)).sum(summed, dtype, keepdims=True)[:, :, 0]
        falling = block.sum(summed, dtype, keepdims=True)[:, :, 0] - rising
        ends.append((rising @ low + falling @ high, rising @ high + falling @ low))
    least, most = np.concatenate(ends, axis=2)
    return Interval(channels.along(least, -1, rank), channels.along(most, -1, rank))

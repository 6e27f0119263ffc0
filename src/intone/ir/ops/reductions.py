"""Sums, maxima and minima: along axes, or under a window."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from intone.core import dims
from intone.core.channels import Array, Ints
from intone.core.dims import Shape
from intone.ir.interval import Interval
from intone.ir.ops.window import Window, Windowed
from intone.ir.value import Operator, Value, require

Kind = Literal["sum", "max", "min"]
_COMBINE: dict[Kind, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def _bounds(kind: Kind, x: Interval, count: int) -> Interval:
    """A sum's range covers every number of terms up to `count`, and so every partial sum."""
    return Interval.spanning(x.low, x.high, x.low * count, x.high * count) if kind == "sum" else x


@dataclass(frozen=True, eq=False)
class Reduce(Operator):
    """The reduced axes stay, with size 1."""

    name = "reduce"
    kind: Kind
    axes: tuple[int, ...]

    def shape(self, inputs: Sequence[Value]) -> Shape:
        shape = inputs[0].shape
        ordered = self.axes == tuple(axis for axis in range(len(shape)) if axis in self.axes)
        require(self.axes and ordered, "its axes must be axes of its input, in order")
        return tuple(1 if axis in self.axes else dim for axis, dim in enumerate(shape))

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        x = inputs[0].range
        return _bounds(self.kind, x.whole() if x.axis in self.axes else x, self.steps(inputs))

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return np.asarray(_COMBINE[self.kind].reduce(arrays[0], self.axes, keepdims=True))

    def steps(self, inputs: Sequence[Value]) -> int:
        return dims.capacity([inputs[0].shape[axis] for axis in self.axes])


@dataclass(frozen=True, eq=False)
class Pool(Windowed):
    """Reduces each channel of `[rows, *space, channels]` under a window. Padding counts as its value."""

    name = "pool"
    kind: Kind
    window: Window
    pad_value: Ints

    def shape(self, inputs: Sequence[Value]) -> Shape:
        shape = inputs[0].shape
        return (shape[0], *self.window.positions(shape), shape[-1])

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        return _bounds(self.kind, self.window.seen(inputs[0], self.pad_value), self.window.taps)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        taps = (seen for _, seen in self.window.slide(arrays[0], self.pad_value))
        return functools.reduce(_COMBINE[self.kind], taps)

    def steps(self, inputs: Sequence[Value]) -> int:
        return self.window.taps

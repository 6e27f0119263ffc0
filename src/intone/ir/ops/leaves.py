"""Where values start: inputs and constants."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from intone.core.channels import Array, Ints
from intone.core.dims import Shape
from intone.ir.interval import Interval
from intone.ir.origin import NO_ORIGIN, Origin
from intone.ir.value import Operator, Value, require


@dataclass(frozen=True, eq=False)
class Leaf(Operator):
    arity = 0

    def steps(self, inputs: Sequence[Value]) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class Input(Leaf):
    """Codes from the caller. The proof rests on their range, so every backend checks it."""

    name = "input"
    label: str
    dims: Shape
    low: int
    high: int

    def shape(self, inputs: Sequence[Value]) -> Shape:
        return self.dims

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        require(self.low <= self.high, "its range is empty")
        return Interval(self.low, self.high)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return arrays[0]


@dataclass(frozen=True, eq=False)
class Constant(Leaf):
    name = "constant"
    data: Ints

    def shape(self, inputs: Sequence[Value]) -> Shape:
        return self.data.shape

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        return Interval.of(self.data)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return self.data


def constant(data: ArrayLike, rank: int = 1, origin: Origin = NO_ORIGIN) -> Value:
    """A constant of at least this rank, stored in the smallest type that holds it."""
    array = np.array(data, ndmin=rank, copy=None)
    dtype = Interval(int(array.min()), int(array.max())).checked("a constant").dtype
    return Value(Constant(np.ascontiguousarray(array, dtype)), origin=origin)


def data_of(value: Value) -> Array | None:
    """The numbers of a constant, and None for any other value."""
    return value.op.data if isinstance(value.op, Constant) else None

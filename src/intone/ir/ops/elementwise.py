"""Arithmetic on tensors of one rank, which broadcast."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.ir.interval import Interval
from intone.ir.value import Operator, Value, require


def _ranges_on_one_axis(values: Sequence[Value]) -> list[Interval]:
    axis = max((x.range.axis for x in values if x.range.axis is not None), default=None)
    return [x.range.on(axis) for x in values]


@dataclass(frozen=True, eq=False)
class Elementwise(Operator):
    """Each element of the result depends on the inputs' elements at the same place alone."""

    def shape(self, inputs: Sequence[Value]) -> Shape:
        return dims.broadcast([value.shape for value in inputs])


@dataclass(frozen=True, eq=False)
class Binary(Elementwise):
    """Monotone in each argument while the other is held, so its extremes lie at the corners."""

    arity = 2

    @abstractmethod
    def apply(self, a: Array, b: Array) -> Array:
        """Works on int64 and on Python's integers alike."""

    def check(self, b: Interval) -> None:
        """Fail unless the operator is defined for every second argument."""

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        a, b = _ranges_on_one_axis(inputs)
        self.check(b)
        return Interval.spanning(*(self.apply(x, y) for x in (a.low, a.high) for y in (b.low, b.high)))

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return self.apply(*arrays)


class Add(Binary):
    name = "add"

    def apply(self, a: Array, b: Array) -> Array:
        return np.add(a, b)


class Sub(Binary):
    name = "sub"

    def apply(self, a: Array, b: Array) -> Array:
        return np.subtract(a, b)


class Mul(Binary):
    name = "mul"

    def apply(self, a: Array, b: Array) -> Array:
        return np.multiply(a, b)


class Div(Binary):
    """Rounds down, towards minus infinity. The divisor is positive."""

    name = "div"

    def apply(self, a: Array, b: Array) -> Array:
        return np.floor_divide(a, b)

    def check(self, b: Interval) -> None:
        require(b.least > 0, f"the divisor's range {b} is not positive")


class Min(Binary):
    name = "min"

    def apply(self, a: Array, b: Array) -> Array:
        return np.minimum(a, b)


class Max(Binary):
    name = "max"

    def apply(self, a: Array, b: Array) -> Array:
        return np.maximum(a, b)


@dataclass(frozen=True, eq=False)
class Shift(Binary):
    """`a * 2**b` to the left; `a / 2**b`, rounded down, to the right."""

    name = "shift"
    direction: Literal["left", "right"]

    def apply(self, a: Array, b: Array) -> Array:
        return np.left_shift(a, b) if self.direction == "left" else np.right_shift(a, b)

    def check(self, b: Interval) -> None:
        require(b.least >= 0 and b.most <= 62, f"the shift's range {b} is not within [0, 62]")


@dataclass(frozen=True, eq=False)
class Compare(Elementwise):
    """1 where the relation holds between the first input and the second, and 0 elsewhere."""

    name = "compare"
    arity = 2
    relation: Literal["equal", "less"]

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        return Interval(0, 1)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return np.asarray((np.equal if self.relation == "equal" else np.less)(*arrays))


class Select(Elementwise):
    """The second input where the first is not 0, and the third elsewhere."""

    name = "select"
    arity = 3

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        a, b = _ranges_on_one_axis(inputs[1:])
        return Interval.spanning(a.low, a.high, b.low, b.high)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return np.where(*arrays)


class Rising(Elementwise):
    """A function of one number that is not negative, which never falls."""

    @abstractmethod
    def of(self, number: int) -> int: ...

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        x = inputs[0].range
        require(x.least >= 0, f"its input's range {x} can be negative")
        return Interval(self.of(x.least), self.of(x.most))

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return np.asarray(np.frompyfunc(self.of, 1, 1)(arrays[0]), np.int64)


class Isqrt(Rising):
    """The square root, rounded down."""

    name = "isqrt"

    def of(self, number: int) -> int:
        return math.isqrt(number)


class BitLength(Rising):
    """The least `n` with `x < 2**n`."""

    name = "bit_length"

    def of(self, number: int) -> int:
        return number.bit_length()

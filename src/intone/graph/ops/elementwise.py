"""Arithmetic, comparisons and roundings, on inputs of one rank, which broadcast."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.graph.ops.base import AxisMap, Op, Pullback, broadcast, same_axes, summed_to

NEARLY = 1e-6  # counts are kept from zero by constants such as 1e-9, which no code can hold


class Elementwise(Op):
    """Each element of the result depends on the inputs' elements at the same place alone."""

    rises: ClassVar[bool] = False  # it never turns back, as one input grows and the others are held

    def shape(self, *shapes: Shape) -> Shape:
        return broadcast(*shapes)

    def axes(self, *shapes: Shape) -> AxisMap:
        return same_axes(shapes)

    @property
    def is_monotone(self) -> bool:
        return self.rises

    def formula(self, *sizes: Dim) -> Dim | None:
        """Its result for whole numbers that follow from the lengths, where an expression can give it."""
        return None

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        """By secants, one input after another, so that it also holds across a bend or a jump."""
        slopes, arguments, before = list[Array | None](), list(exact), self.evaluate(*exact)
        for position, (old, new) in enumerate(zip(exact, noisy, strict=True)):
            arguments[position] = new
            after = before if old is new else self.evaluate(*arguments)
            slope = None if old is new else np.subtract(after, before, dtype=np.float32) / (new - old)
            slopes.append(slope if slope is None else np.nan_to_num(slope, copy=False, posinf=0, neginf=0))
            before = after
        pairs = list(zip(slopes, exact, strict=True))
        return lambda gradient: [s if s is None else summed_to(gradient * s, x) for s, x in pairs]


class Arithmetic(Elementwise):
    """NumPy's own function, which serves sizes too. Of Add and Mul, only the second input is constant."""

    keeps_small = keeps_whole = rises = True

    @property
    @abstractmethod
    def function(self) -> np.ufunc: ...

    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(self.function(*chunks))

    def formula(self, *sizes: Dim) -> Dim | None:
        result: Dim = self.function(*sizes, dtype=object)
        return result


class Add(Arithmetic):
    function = np.add

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        return lambda gradient: [summed_to(gradient, x) for x in exact]


class Sub(Arithmetic):
    function = np.subtract


class Mul(Arithmetic):
    function = np.multiply


class Max(Arithmetic):
    function = np.maximum

    def formula(self, *sizes: Dim) -> Dim:
        return dims.maximum(*sizes)


class Min(Arithmetic):
    function = np.minimum

    def formula(self, *sizes: Dim) -> Dim:
        return dims.minimum(*sizes)


@dataclass(frozen=True)
class Clip(Elementwise):
    keeps_small = rises = True
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_relu(self) -> bool:
        return self.low == 0 and self.high >= float(np.finfo(np.float32).max)

    def evaluate(self, *chunks: Array) -> Array:
        return np.clip(chunks[0], self.low, self.high)

    def is_whole(self, inputs: Sequence[bool]) -> bool:
        return inputs[0] and all(
            abs(x) >= 2**31 or abs(x - round(x)) <= NEARLY for x in (self.low, self.high)
        )

    def formula(self, *sizes: Dim) -> Dim | None:
        low, high = (min(max(limit, -(2**63)), 2**63) for limit in (self.low, self.high))
        return None if low % 1 or high % 1 else dims.minimum(dims.maximum(sizes[0], int(low)), int(high))


class Where(Elementwise):
    """The second input where the first is 1, and the third where it is 0."""

    keeps_small = True

    def evaluate(self, *chunks: Array) -> Array:
        return np.where(*chunks)

    def is_whole(self, inputs: Sequence[bool]) -> bool:
        return all(inputs[1:])

    def formula(self, *sizes: Dim) -> Dim:
        condition, a, b = sizes
        return condition * (a - b) + b


@dataclass(frozen=True)
class Hide(Elementwise):
    """The second input where the first is 1. Elsewhere it is below or above all of that, however far."""

    is_below: bool

    def evaluate(self, *chunks: Array) -> Array:
        keep, x = chunks
        farthest = 2 * np.abs(x).max(tuple(range(1, x.ndim)), keepdims=True) + np.finfo(np.float32).tiny
        return np.where(keep, x, -farthest if self.is_below else farthest)

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        return lambda gradient: [None, summed_to(gradient * exact[0], exact[1])]


@dataclass(frozen=True)
class Shrink(Elementwise):
    """0 within `lambd` of zero, and beyond that `bias` nearer to it."""

    lambd: float = 0.5
    bias: float = 0.0

    def evaluate(self, *chunks: Array) -> Array:
        (x,) = chunks
        return np.where(x < -self.lambd, x + self.bias, np.where(x > self.lambd, x - self.bias, 0))


class Comparison(Elementwise):
    """1 where it holds, and 0 elsewhere."""

    has_jumps = True


class Equal(Comparison):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(np.equal(*chunks))

    def formula(self, *sizes: Dim) -> Dim:
        return dims.equal(*sizes)


class Less(Comparison):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(np.less(*chunks))

    def formula(self, *sizes: Dim) -> Dim:
        return dims.less(*sizes)


class ToWhole(Elementwise):
    has_jumps = True

    def formula(self, *sizes: Dim) -> Dim:
        return sizes[0]


class Floor(ToWhole):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(np.floor(*chunks))


class Round(ToWhole):
    """Ties go to the even number."""

    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(np.rint(*chunks))


@dataclass(frozen=True)
class Quotient(Elementwise):
    """Of whole numbers. It rounds down unless it `truncates`, and a divisor of 0 gives 0."""

    has_jumps = True
    truncates: bool

    def evaluate(self, *chunks: Array) -> Array:
        a, b = (x.astype(np.int64) for x in chunks)
        return np.asarray((a - (np.fmod(a, b) if self.truncates else 0)) // b)

    def formula(self, *sizes: Dim) -> Dim | None:
        a, b = sizes if dims.least(sizes[1]) > 0 else (-sizes[0], -sizes[1])
        if dims.least(b) < 1:
            return None
        return dims.maximum(a, 0) // b - dims.maximum(-a, 0) // b if self.truncates else a // b


@dataclass(frozen=True)
class Remainder(Elementwise):
    """What the quotient leaves."""

    has_jumps = True
    truncates: bool

    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(chunks[0] - Quotient(self.truncates).evaluate(*chunks) * chunks[1])

    def formula(self, *sizes: Dim) -> Dim | None:
        quotient = Quotient(self.truncates).formula(*sizes)
        return None if quotient is None else sizes[0] - quotient * sizes[1]


class Singular(Elementwise):
    """Its slope has no bound as its last input nears zero, so small values matter as much as large."""


class Div(Singular):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(np.divide(*chunks))


class Log(Singular):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(np.log(*chunks))


@dataclass(frozen=True)
class Power(Singular):
    exponent: float

    def evaluate(self, *chunks: Array) -> Array:
        return chunks[0] ** self.exponent


class Periodic(Elementwise):
    """Its period is 2 pi, so a table of one turn serves every angle."""


class Sin(Periodic):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(np.sin(*chunks))


class Cos(Periodic):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(np.cos(*chunks))

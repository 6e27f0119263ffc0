"""Dimensions: an integer, or an affine function of a bounded symbol."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from intone.errors import IntoneError, VerificationError


@dataclass(frozen=True)
class Open:
    """`factor * symbol + offset`, where the symbol is any length from 1 to `bound`."""

    symbol: str
    bound: int
    factor: int = 1
    offset: int = 0

    def __add__(self, other: "Dim") -> "Dim":
        if isinstance(other, int):
            return Open(self.symbol, self.bound, self.factor, self.offset + other)
        if (other.symbol, other.bound) != (self.symbol, self.bound):
            raise VerificationError(f"the dimensions {self} and {other} cannot be added")
        factor, offset = self.factor + other.factor, self.offset + other.offset
        return Open(self.symbol, self.bound, factor, offset) if factor else offset

    __radd__ = __add__

    def __mul__(self, times: int) -> "Open":
        return Open(self.symbol, self.bound, self.factor * times, self.offset * times)

    def __str__(self) -> str:
        factor = "" if self.factor == 1 else f"{self.factor}*"
        return f"{factor}({self.symbol}<={self.bound})" + (f"{self.offset:+}" if self.offset else "")


Dim = int | Open
Shape = tuple[Dim, ...]


def least(dim: Dim) -> int:
    return dim if isinstance(dim, int) else min(dim.factor, dim.factor * dim.bound) + dim.offset


def most(dim: Dim) -> int:
    return dim if isinstance(dim, int) else max(dim.factor, dim.factor * dim.bound) + dim.offset


def capacity(shape: Sequence[Dim]) -> int:
    """The most elements that a tensor of this shape can have."""
    return math.prod(map(most, shape))


def resolve(shape: Sequence[Dim], lengths: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(d if isinstance(d, int) else d.factor * lengths[d.symbol] + d.offset for d in shape)


def lengths_in(shape: Sequence[Dim], sizes: Sequence[int]) -> dict[str, int]:
    """The length of each symbol, from the sizes that a tensor of this shape has."""
    pairs = zip(shape, sizes, strict=True)
    return {dim.symbol: (size - dim.offset) // dim.factor for dim, size in pairs if isinstance(dim, Open)}


def is_fixed(shape: Sequence[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in shape)


def fixed(shape: Sequence[Dim]) -> tuple[int, ...]:
    """The shape as integers, for the axes that an operator cannot have open."""
    sizes = tuple(dim for dim in shape if isinstance(dim, int))
    if len(sizes) != len(shape):
        raise VerificationError(f"the dimensions {format_shape(shape)} must be fixed")
    return sizes


def same_size(a: Shape, b: Shape) -> bool:
    """Whether two shapes hold equally many elements at every length."""
    return _factors(a) == _factors(b)


def _factors(shape: Shape) -> tuple[int, Counter[Open]]:
    number, primitives = 1, Counter[Open]()
    for dim in shape:
        if isinstance(dim, int):
            number *= dim
        else:
            common = math.gcd(dim.factor, dim.offset) or 1
            number *= common
            primitives[Open(dim.symbol, dim.bound, dim.factor // common, dim.offset // common)] += 1
    return number, primitives


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """The common shape of tensors of one rank."""
    if len({len(shape) for shape in shapes}) == 1:
        choices = [set(dims) - {1} or {1} for dims in zip(*shapes, strict=True)]
        if all(len(choice) == 1 for choice in choices):
            return tuple(choice.pop() for choice in choices)
    raise VerificationError(f"the shapes {' and '.join(map(format_shape, shapes))} do not broadcast")


def format_shape(shape: Sequence[Dim]) -> str:
    return f"[{','.join(map(str, shape))}]"


def too_long(what: str, dim: Open, size: int) -> IntoneError:
    advice = " Shorten it, or quantize with a higher bound in the option shapes." * (size > most(dim))
    return IntoneError(
        f'{what} has the length {size} along "{dim.symbol}", '
        f"but the model takes {least(dim)} to {most(dim)}.{advice}"
    )

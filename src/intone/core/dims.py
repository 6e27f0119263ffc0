"""Sizes: an integer, or an expression in bounded symbols.

An expression is a sum of products in one canonical form, so equal sizes compare equal. What the bounds
decide is simplified away: `min(n, 512)` is `n` if that is at most 256. A condition is a size of 1 or 0.
"""

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from intone.errors import IntoneError, VerificationError

T = TypeVar("T")

_MOST_PARTS = 200  # symbols and functions in one expression, which keeps a stranger's file quick to prove
_MOST_CASES = 5  # functions whose arguments a bound looks into; each doubles its work
_MOST_TRIED = 1 << 20  # lengths times parts, up to which a bound is exact


@dataclass(frozen=True)
class Symbol:
    """Any length from `least` to `bound`."""

    name: str
    bound: int
    least: int = 1

    def __str__(self) -> str:
        return (
            f"({self.name}<={self.bound})"
            if self.least == 1
            else f"({self.least}<={self.name}<={self.bound})"
        )


@dataclass(frozen=True)
class _Call:
    function: str  # "//", "min", "max", "<" or "=="
    a: "Dim"
    b: "Dim"


_Product = tuple[Symbol | _Call, ...]


@dataclass(frozen=True, repr=False)
class Expr:
    """Made by `symbol` and by arithmetic. Its greatest product comes first."""

    terms: tuple[tuple[_Product, int], ...]

    def __add__(self, other: "Dim") -> "Dim":
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: "Dim") -> "Dim":
        return _sum((a + b, m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: "Dim") -> "Dim":
        return _floor_divide(other, self)

    def __mod__(self, other: "Dim") -> "Dim":
        return self - self // other * other

    def __repr__(self) -> str:
        return format_dim(self)

    @functools.cached_property
    def parts(self) -> list[Symbol | _Call]:
        """Its symbols and functions, with those within the functions."""
        outer = [factor for product, _ in self.terms for factor in product]
        arguments = (x for call in outer if isinstance(call, _Call) for x in (call.a, call.b))
        return outer + [part for x in arguments if isinstance(x, Expr) for part in x.parts]


Dim = int | Expr
Shape = tuple[Dim, ...]
Lengths = Mapping[str, int]  # of each symbol


def symbol(name: str, bound: int, least: int = 1) -> Dim:
    return least if least == bound else _sum([((Symbol(name, bound, least),), 1)])


def _terms(dim: Dim) -> Sequence[tuple[_Product, int]]:
    return dim.terms if isinstance(dim, Expr) else [((), operator.index(dim))]


def _sum(terms: Iterable[tuple[_Product, int]]) -> Dim:
    total = Counter[_Product]()
    for product, coefficient in terms:
        total[tuple(sorted(product, key=repr))] += coefficient
    kept = sorted((term for term in total.items() if term[1]), key=lambda t: (-len(t[0]), [*map(repr, t[0])]))
    if not kept or not kept[0][0]:
        return total[()]
    if len((result := Expr(tuple(kept))).parts) > _MOST_PARTS:
        raise VerificationError("a size is too intricate an expression")
    return result


def _call(function: str, a: Dim, b: Dim) -> Dim:
    call = _Call(function, a, b)
    low, high = _factor_bounds(call, _MOST_CASES)
    return low if low == high else _sum([((call,), 1)])


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """None unless `b` divides `a` as a polynomial."""
    (divisor, factor), quotient = _terms(b)[0], list[tuple[_Product, int]]()
    while a != 0:
        product, coefficient = _terms(a)[0]
        if not factor or coefficient % factor or Counter(divisor) - Counter(product):
            return None
        quotient.append((tuple((Counter(product) - Counter(divisor)).elements()), coefficient // factor))
        a = a - _sum(quotient[-1:]) * b
    return _sum(quotient)


def _floor_divide(a: Dim, b: Dim) -> Dim:
    """What is left to divide at run time is never negative, so every language rounds it alike."""
    if least(b) < 1:
        raise VerificationError(f"the size {a} is divided by {b}, which may not be positive")
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, Expr):
        for factor in (_sum([((part,), 1)]) for part in b.terms[0][0]):
            top, bottom = exact_quotient(a, factor), exact_quotient(b, factor)
            if top is not None and bottom is not None and least(factor) > 0 and least(bottom) > 0:
                return _floor_divide(top, bottom)
        times = min(least(a) // least(b), 0)
        return _call("//", a - b * times, b) + times
    whole, rest = (
        _sum((product, split(n, b)) for product, n in _terms(a)) for split in (int.__floordiv__, int.__mod__)
    )
    if isinstance(rest, int):
        return whole
    if (common := math.gcd(b, *(n for product, n in rest.terms if product))) > 1:
        return whole + _sum((product, n // common) for product, n in rest.terms) // (b // common)
    match [term for term in rest.terms if term[0]]:
        case [((_Call("//", inner, int(first)) as call,), 1)]:
            return whole + (inner + (rest - _sum([((call,), 1)])) * first) // (first * b)
    times = min(least(rest) // b, 0)
    return whole + _call("//", rest - b * times, b) + times


def minimum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else _call("min", *sorted((a, b), key=repr))


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    return b if high <= 0 else a if low >= 0 else _call("max", *sorted((a, b), key=repr))


def less(a: Dim, b: Dim) -> Dim:
    return _call("<", a, b)


def equal(a: Dim, b: Dim) -> Dim:
    return _call("==", a, b)


FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": _floor_divide,
    "min": minimum,
    "max": maximum,
    "<": less,
    "==": equal,
}
_ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": np.minimum,
    "max": np.maximum,
    "<": lambda a, b: (a < b) * 1,
    "==": lambda a, b: (a == b) * 1,
}


def fold(dim: Dim, leaf: Callable[[int | Symbol], T], apply: Callable[[str, T, T], T]) -> T:
    """The expression in other terms, from its numbers and symbols up, through the names in `FUNCTIONS`."""

    def factor(part: Symbol | _Call) -> T:
        if isinstance(part, Symbol):
            return leaf(part)
        return apply(part.function, fold(part.a, leaf, apply), fold(part.b, leaf, apply))

    def term(product: _Product, coefficient: int) -> T:
        number = [] if coefficient == 1 and product else [leaf(coefficient)]
        return functools.reduce(functools.partial(apply, "*"), [*number, *map(factor, product)])

    first, *others = sorted(_terms(dim), key=lambda pair: pair[1] < 0)
    total = term(*first)
    for product, coefficient in others:
        total = apply("+" if coefficient > 0 else "-", total, term(product, abs(coefficient)))
    return total


def format_dim(dim: Dim, name: Callable[[Symbol], str] = str, spelled: Mapping[str, str] = {}) -> str:
    """`spelled` has a template for each function that a language writes otherwise, as C does "min"."""

    def apply(function: str, a: str, b: str) -> str:
        usual = f"{function}({{}}, {{}})" if function.isalpha() else f"({{}} {function} {{}})"
        return spelled.get(function, usual).format(a, b)

    return fold(dim, lambda leaf: name(leaf) if isinstance(leaf, Symbol) else str(leaf), apply)


def evaluate(dim: Dim, lengths: Mapping[str, Any]) -> Any:
    """The lengths may be arrays."""
    return fold(
        dim,
        lambda leaf: lengths[leaf.name] if isinstance(leaf, Symbol) else leaf,
        lambda f, a, b: _ON_NUMBERS[f](a, b),
    )


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    def leaf(x: int | Symbol) -> Dim:
        return sizes.get(x.name, symbol(x.name, x.bound, x.least)) if isinstance(x, Symbol) else x

    return dim if isinstance(dim, int) else fold(dim, leaf, lambda function, a, b: FUNCTIONS[function](a, b))


@functools.lru_cache(1 << 14)
def bounds(dim: Dim, cases: int = _MOST_CASES) -> tuple[int, int]:
    """No length takes it below the first or above the second."""
    if cases == _MOST_CASES and isinstance(dim, Expr) and (found := _exact_bounds(dim)):
        return found
    low = high = 0
    for product, coefficient in _terms(dim):
        ends = {coefficient}
        for factor in product:
            ends = {end * other for end in (min(ends), max(ends)) for other in _factor_bounds(factor, cases)}
        low, high = low + min(ends), high + max(ends)
    # Intervals forget that n - min(n, 4) has one n. Putting a function's arguments in its place does not.
    for product, n in _terms(dim) if cases else ():
        match product:
            case [_Call("min" | "max" as function, a, b)]:
                rest, pick = dim - _sum([(product, n)]), min if (function == "min") == (n > 0) else max
                lows, highs = zip(*(bounds(rest + x * n, cases - 1) for x in (a, b)), strict=True)
                return max(low, pick(lows)), min(high, pick(highs))
            case [_Call("//", a, int(b))]:
                lowest, highest = bounds((dim - _sum([(product, n)])) * b + a * n, cases - 1)
                return max(low, -((max(n, 0) * (b - 1) - lowest) // b)), min(
                    high, (highest - min(n, 0) * (b - 1)) // b
                )
    return low, high


def _exact_bounds(dim: Expr) -> tuple[int, int] | None:
    """By trying every length, where that is quick. Intervals fail on an expanded product of sums."""
    symbols = symbols_in([dim])
    if len(dim.parts) == len(symbols) == 1:
        return None
    for plain in symbols if len(symbols) > 1 else ():
        rest = exact_quotient(dim, _sum([((plain,), 1)]))
        if rest is not None and plain not in symbols_in([rest]):
            corners = [a * b for a in (plain.least, plain.bound) for b in bounds(rest)]
            return min(corners), max(corners)
    work = sum(x.bound for x in symbols) * len(dim.parts)
    if len(symbols) > 2 or work > _MOST_TRIED or magnitude(dim) >= 2**62:
        return None
    # A term is a function of one length times one of the other, so all values are a product of two matrices.
    sides = [np.ones((x.bound - x.least + 1, len(dim.terms)), np.int64) for x in symbols]
    for column, (product, _) in enumerate(dim.terms):
        for factor in (_sum([((part,), 1)]) for part in product):
            x, *others = symbols_in([factor])
            if others:
                return None
            sides[symbols.index(x)][:, column] *= evaluate(factor, {x.name: np.arange(x.least, x.bound + 1)})
    first, *second = (side[np.diff(side, axis=0, prepend=side[:1] + 1).any(1)] for side in sides)
    weighted = (second[0] if second else np.ones((1, 1), np.int64)) * [n for _, n in dim.terms]
    if first.size * len(weighted) > 8 * _MOST_TRIED:
        return None
    values = first @ weighted.T
    return int(values.min()), int(values.max())


def magnitude(dim: Dim) -> int:
    """That no step of working it out can pass."""

    def apply(function: str, a: int, b: int) -> int:
        return max(a, b, a * b if function == "*" else a + b if function in "+-" else 1)

    return fold(dim, lambda x: abs(x) if isinstance(x, int) else x.bound, apply)


def _factor_bounds(factor: Symbol | _Call, cases: int) -> tuple[int, int]:
    if isinstance(factor, Symbol):
        return factor.least, factor.bound
    if factor.function in ("<", "=="):
        low, high = bounds(factor.a - factor.b, cases)
        return (
            (int(high < 0), int(low < 0))
            if factor.function == "<"
            else (int(low == high == 0), int(low <= 0 <= high))
        )
    pairs = itertools.product(bounds(factor.a, cases), bounds(factor.b, cases))
    if factor.function == "//":
        corners = [a // max(b, 1) for a, b in pairs]
    else:
        corners = [min(pair) if factor.function == "min" else max(pair) for pair in pairs]
    return min(corners), max(corners)


def least(dim: Dim) -> int:
    return bounds(dim)[0] if isinstance(dim, Expr) else dim


def most(dim: Dim) -> int:
    return bounds(dim)[1] if isinstance(dim, Expr) else dim


def symbols_in(shape: Iterable[Dim]) -> list[Symbol]:
    parts = (part for dim in shape if isinstance(dim, Expr) for part in dim.parts)
    return list(dict.fromkeys(part for part in parts if isinstance(part, Symbol)))


def length_of(dim: Dim) -> Symbol | None:
    """The symbol whose length this is: `n` itself, or `32 * (n // 32)` where a guard asks for multiples."""
    found = symbols_in([dim])
    ends = [end for only in found if len(found) == 1 for end in (only.least, only.bound)]
    return found[0] if ends and all(evaluate(dim, {found[0].name: end}) == end for end in ends) else None


def lengths_in(shape: Sequence[Dim], sizes: Sequence[int]) -> dict[str, int]:
    """What a tensor of this shape shows by its sizes."""
    return {found.name: size for dim, size in zip(shape, sizes, strict=True) if (found := length_of(dim))}


def resolve(shape: Sequence[Dim], lengths: Lengths) -> tuple[int, ...]:
    return tuple(int(evaluate(dim, lengths)) if isinstance(dim, Expr) else dim for dim in shape)


def size(shape: Sequence[Dim]) -> Dim:
    """The number of elements."""
    return functools.reduce(operator.mul, shape, 1)


def capacity(shape: Sequence[Dim]) -> int:
    """The most elements that a tensor of this shape can have."""
    return math.prod(map(most, shape))


def is_fixed(shape: Sequence[Dim]) -> bool:
    return not any(isinstance(dim, Expr) for dim in shape)


def fixed(shape: Sequence[Dim]) -> tuple[int, ...]:
    """The shape as integers, for the axes along which an operator cannot vary."""
    sizes = tuple(dim for dim in shape if not isinstance(dim, Expr))
    if len(sizes) != len(shape):
        raise VerificationError(f"the dimensions {format_shape(shape)} must be fixed")
    return sizes


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """The common shape of tensors of one rank."""
    if len({len(shape) for shape in shapes}) == 1:
        choices = [set(dims) - {1} or {1} for dims in zip(*shapes, strict=True)]
        if all(len(choice) == 1 for choice in choices):
            return tuple(choice.pop() for choice in choices)
    raise VerificationError(f"the shapes {' and '.join(map(format_shape, shapes))} do not broadcast")


def format_shape(shape: Sequence[Dim]) -> str:
    return f"[{','.join(map(str, shape))}]"


def check_length(what: str, along: Symbol, length: int) -> None:
    if not along.least <= length <= along.bound:
        advice = (
            " Shorten it, or quantize with a higher bound in the option shapes."
            if length > along.bound
            else ""
        )
        raise IntoneError(
            f'{what} has the length {length} along "{along.name}", '
            f"but the model takes {along.least} to {along.bound}.{advice}"
        )

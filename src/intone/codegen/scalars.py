"""Scalar expressions of the generated C: sizes, strides, offsets and addresses.

They mix with Python's integers, so a size that is known stays a number, and one that varies becomes code.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from intone.core import dims

# The lowest are always in parentheses. After a pointer, `+ a - b` could leave its array on the way.
_PRECEDENCE = {"==": 0, "<": 0, "-": 0, "+": 1, "*": 2, "/": 2, "%": 2}
_IN_C = {"//": "/", "min": "size_min({}, {})", "max": "size_max({}, {})"}


@dataclass(frozen=True)
class Scalar:
    form: str  # a name that a template declares, an infix operator, or a pattern such as "MIN({}, {})"
    operands: tuple["Size | str", ...] = ()

    def __add__(self, other: "Size") -> "Size":
        return self if other == 0 else Scalar("+", (self, other))

    def __radd__(self, other: int) -> "Size":
        return self if other == 0 else Scalar("+", (other, self))

    def __sub__(self, other: "Size") -> "Size":
        return self if other == 0 else Scalar("-", (self, other))

    def __mul__(self, other: "Size") -> "Size":
        return 0 if other == 0 else self if other == 1 else Scalar("*", (self, other))

    __rmul__ = __mul__

    def __floordiv__(self, other: "Size") -> "Size":
        return self if other == 1 else Scalar("/", (self, other))

    def __mod__(self, other: "Size") -> "Size":
        return 0 if other == 1 else Scalar("%", (self, other))

    def __str__(self) -> str:
        """Safe beside any operator."""
        return format_scalar(self, least=max(_PRECEDENCE.values()) + 1)


Size = Scalar | int


def _applied(function: Callable[..., int], form: str, *operands: Size) -> Size:
    is_known = all(isinstance(x, int) for x in operands)
    return int(function(*operands)) if is_known else Scalar(form, operands)


minimum = functools.partial(_applied, min, _IN_C["min"])
maximum = functools.partial(_applied, max, _IN_C["max"])
less = functools.partial(_applied, operator.lt, "<")


def ceil_div(a: Size, b: Size) -> Size:
    return _applied(operator.floordiv, "/", a + b - 1, b)


def select(condition: Size, a: Size, b: Size) -> Size:
    return (
        (a if condition else b) if isinstance(condition, int) else Scalar("({} ? {} : {})", (condition, a, b))
    )


def format_scalar(x: Size | str, renamed: Mapping[str, str] = {}, least: int = 1) -> str:
    """In parentheses if its operator's precedence is below `least`."""
    if not isinstance(x, Scalar):
        return x if isinstance(x, str) else literal(x)
    if (precedence := _PRECEDENCE.get(x.form)) is None:
        return renamed.get(x.form) or x.form.format(*(format_scalar(part, renamed) for part in x.operands))
    a = format_scalar(x.operands[0], renamed, max(precedence, 1))
    b = format_scalar(x.operands[1], renamed, max(precedence, 1) + 1)
    return f"{a} {x.form} {b}" if precedence >= least else f"({a} {x.form} {b})"


def size_in_c(dim: dims.Dim, name: Callable[[dims.Symbol], str]) -> Size:
    def leaf(x: int | dims.Symbol) -> Size:
        return x if isinstance(x, int) else Scalar(name(x))

    return dims.fold(dim, leaf, lambda function, a, b: Scalar(_IN_C.get(function, function), (a, b)))


def literal(number: int) -> str:
    if -(2**31) < number < 2**31:
        return str(number)
    return "INT64_MIN" if number == -(2**63) else f"INT64_C({number})"


def counter(depth: int) -> Scalar:
    """Of the loops that the macro `loops` in parts.j2 nests."""
    return Scalar(f"i{depth}")


# A vector lies in `row`, which is in the block of rows that starts at `block`, from the channel `c` on.
ROW, BLOCK, CHANNEL = Scalar("row"), Scalar("block"), Scalar("c")

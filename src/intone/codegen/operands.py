"""A kernel's arguments, and the C expressions for sizes and places within them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from intone.channels import Array
from intone.ir import Dim, Value


@dataclass(frozen=True, eq=False)
class Operand:
    """A pointer that a kernel takes."""

    name: str
    content: Value | Array
    written: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.content.dtype

    @property
    def ctype(self) -> str:
        return f"{self.dtype.name}_t"

    @property
    def suffix(self) -> str:
        """Names the loads and stores of its type."""
        return f"{self.dtype.kind}{8 * self.dtype.itemsize}"

    def __str__(self) -> str:
        return self.name


class Operands:
    """Collects one kernel's arguments. Names depend on position alone, so equal kernels have equal text."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self.all: list[Operand] = []
        self._symbols = list(symbols)

    def read(self, value: Value, name: str = "in") -> Operand:
        return self._add(name, value, written=False)

    def write(self, value: Value) -> Operand:
        return self._add("out", value, written=True)

    def constant(self, name: str, array: Array) -> Operand:
        return self._add(name, array, written=False)

    def _add(self, name: str, content: Value | Array, written: bool) -> Operand:
        self.all.append(Operand(f"{name}{len(self.all)}", content, written))
        return self.all[-1]

    def size(self, dims: Sequence[Dim]) -> str:
        """The product of dimensions."""
        number, factors = 1, []
        for dim in dims:
            if isinstance(dim, int):
                number *= dim
            else:
                length = f"length[{self._symbols.index(dim.symbol)}]"
                plain = (dim.factor, dim.offset) == (1, 0)
                factors.append(length if plain else f"((idx){dim.factor} * {length} + {dim.offset})")
        if not factors:
            return str(number)
        return f"({' * '.join(factors if number == 1 else [str(number), *factors])})"

    def row_start(self, own: Sequence[Dim], rows: Sequence[Dim]) -> str:
        """The offset of `row`, which counts through the axes `rows`, in a tensor of the shape `own`.

        The tensor stands still along each axis where its size differs: a broadcast or a reduced one.
        """
        long = [axis for axis, dim in enumerate(rows) if dim != 1 or own[axis] != 1]
        terms = []
        for moves, run in itertools.groupby(long, key=lambda axis: own[axis] == rows[axis]):
            span = list(run)
            if moves:
                inner, stride = (self.size(shape[span[-1] + 1 :]) for shape in (rows, own))
                term = "row" if inner == "1" else f"row / {inner}"
                term += "" if span[0] == long[0] else f" % {self.size([rows[axis] for axis in span])}"
                terms.append(term if stride == "1" else f"{term} * {stride}")
        return " + ".join(terms) or "0"


def literal(number: int) -> str:
    if -(2**31) < number < 2**31:
        return str(number)
    return "INT64_MIN" if number == -(2**63) else f"INT64_C({number})"


def wrapped(numbers: Array, width: int) -> Array:
    """Exact integers, modulo 2**width. Lanes wrap, so a sum is right whenever its result fits."""
    half = 1 << (width - 1)
    return np.asarray((numbers.astype(object) + half) % (2 * half) - half, f"int{width}")

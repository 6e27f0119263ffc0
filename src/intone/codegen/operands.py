"""A kernel's arguments, and the C expressions for sizes and places within them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from intone.codegen.memory import aligned
from intone.core.channels import Array
from intone.core.dims import Symbol, format_dim
from intone.ir import Dim, Value


@dataclass(frozen=True)
class Later:
    """A flat constant that is made only when it is written out, so that few large ones exist at once."""

    dtype: np.dtype[Any]
    size: int
    make: Callable[[], Array]  # any view with its bytes in row-major order

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def made(constant: Array | Later) -> Array:
    if isinstance(constant, Later):
        return np.ascontiguousarray(constant.make()).reshape(-1).view(constant.dtype)
    return constant


@dataclass(frozen=True, eq=False)
class Operand:
    """A pointer that a kernel takes."""

    name: str
    dtype: np.dtype[Any]
    content: Value | Array | Later | int  # a tensor, a constant, or an offset in the thread's scratch
    written: bool = False
    stride: int = 0  # of a tensor in the scratch, which holds the rows of one block

    @property
    def is_scratch(self) -> bool:
        return isinstance(self.content, int)

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.content, Value)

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
        self.scratch_bytes = 0
        self._symbols = list(symbols)
        self._values: dict[Value, Operand] = {}

    def read(self, value: Value, name: str = "in") -> Operand:
        if value not in self._values:
            self._values[value] = self._add(name, value.dtype, value)
        return self._values[value]

    def write(self, value: Value) -> Operand:
        if value not in self._values:
            self._values[value] = self._add("out", value.dtype, value, written=True)
        return self._values[value]

    def constant(self, name: str, array: Array | Later) -> Operand:
        return self._add(name, array.dtype, array)

    def scratch(self, name: str, dtype: DTypeLike, rows: int, stride: int) -> Operand:
        offset = self.scratch_bytes
        self.scratch_bytes += aligned(rows * stride * np.dtype(dtype).itemsize)
        return self._add(name, np.dtype(dtype), offset, written=True, stride=stride)

    def keep_in_scratch(self, value: Value, rows: int, stride: int) -> None:
        self._values[value] = self.scratch("rows", value.dtype, rows, stride)

    def _add(
        self,
        name: str,
        dtype: np.dtype[Any],
        content: Value | Array | Later | int,
        written: bool = False,
        stride: int = 0,
    ) -> Operand:
        self.all.append(Operand(f"{name}{len(self.all)}", dtype, content, written, stride))
        return self.all[-1]

    def row_of(self, operand: Operand, own: Sequence[Dim], rows: Sequence[Dim]) -> str:
        """Like `row_start`, for an operand that may lie in the scratch."""
        return f"(row - block) * {operand.stride}" if operand.is_scratch else self.row_start(own, rows)

    def size(self, dims: Sequence[Dim]) -> str:
        """The product of dimensions."""
        number = math.prod(dim for dim in dims if isinstance(dim, int))
        factors = [self._length(dim) for dim in dims if not isinstance(dim, int)]
        if not factors:
            return str(number)
        return f"({' * '.join(factors if number == 1 else [str(number), *factors])})"

    def _length(self, dim: Dim) -> str:
        return size_in_c(dim, lambda symbol: f"(idx)length[{self._symbols.index(symbol.name)}]")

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


def size_in_c(dim: Dim, name: Callable[[Symbol], str]) -> str:
    spelled = {"//": "({} / {})", "min": "size_min({}, {})", "max": "size_max({}, {})"}
    return format_dim(dim, name, spelled)


def literal(number: int) -> str:
    if -(2**31) < number < 2**31:
        return str(number)
    return "INT64_MIN" if number == -(2**63) else f"INT64_C({number})"


def wrapped(numbers: Array, width: int) -> Array:
    """Exact integers, modulo 2**width. Lanes wrap, so a sum is right whenever its result fits."""
    half = 1 << (width - 1)
    return np.asarray((numbers.astype(object) + half) % (2 * half) - half, f"int{width}")

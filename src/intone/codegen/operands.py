"""A kernel's arguments, and sizes and offsets within them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from intone.codegen.scalars import BLOCK, ROW, Scalar, Size
from intone.codegen.targets.target import MemoryPolicy
from intone.core.channels import Array
from intone.core.pages import aligned
from intone.ir import Dim, Interval, Value
from intone.ir.text import type_name


@dataclass(frozen=True)
class Later:
    """A flat constant that is made only when it is written out, so that few large ones exist at once."""

    dtype: np.dtype[Any]
    size: int
    make: Callable[[], Array]  # any view with its bytes in row-major order

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Borrowed:
    """A constant that can stay where the program has it, so that its weights are in memory once."""

    array: Array

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype


def made(constant: Array | Later) -> Array:
    if isinstance(constant, Later):
        return np.ascontiguousarray(constant.make()).reshape(-1).view(constant.dtype)
    return constant


@dataclass(frozen=True, eq=False)
class Operand:
    """A pointer that a kernel takes."""

    name: str
    dtype: np.dtype[Any]
    content: (
        Value | Array | Later | Borrowed | int
    )  # a tensor, a constant, or an offset in the thread's scratch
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
        return type_name(self.dtype)

    @property
    def width(self) -> int:
        """Of the lanes that it loads into."""
        return 64 if self.dtype == np.int64 else 32

    @property
    def lanes(self) -> str:
        """That a load or a store touches. Rows in the scratch are whole vectors long."""
        return "LANES" if self.stride > 1 else "n"

    def address(self, offset: Size | str) -> Scalar:
        return Scalar("{} + {}", (self.name, offset))

    def element(self, offset: Size) -> Scalar:
        return Scalar("{}[{}]", (self.name, offset))

    def index(self, offset: Size) -> Scalar:
        """An element that is itself an offset."""
        return Scalar("(idx){}", (self.element(offset),))

    def __str__(self) -> str:
        return self.name


class Operands:
    """Collects one kernel's arguments. Names depend on position alone, so equal kernels have equal text."""

    def __init__(self, open_sizes: dict[Dim, int], memory: MemoryPolicy) -> None:
        """A network works out each of its open sizes once, into a table. These are their places in it."""
        self.all: list[Operand] = []
        self.is_compact = memory.is_compact
        self.scratch_bytes = 0
        self.has_open_sizes = False
        self._open_sizes, self._alignment = open_sizes, memory.alignment
        self._values: dict[Value, Operand] = {}

    def read(self, value: Value, name: str = "in") -> Operand:
        return self._tensor(name, value, written=False)

    def write(self, value: Value) -> Operand:
        return self._tensor("out", value, written=True)

    def _tensor(self, name: str, value: Value, written: bool) -> Operand:
        if value not in self._values:
            self._values[value] = self._add(name, value.dtype, value, written)
        return self._values[value]

    def constant(self, name: str, array: Array | Later | Borrowed) -> Operand:
        return self._add(name, array.dtype, array)

    def numbers(self, name: str, array: Array, width: int) -> Operand:
        """A constant at the lanes' width, where loading it is free; or at its least, to save memory."""
        least = Interval(int(array.min()), int(array.max())).dtype
        return self.constant(name, array.astype(least if self.is_compact else f"int{width}"))

    def scratch(self, name: str, dtype: DTypeLike, rows: int, stride: int) -> Operand:
        offset = self.scratch_bytes
        self.scratch_bytes += aligned(rows * stride * np.dtype(dtype).itemsize, self._alignment)
        return self._add(name, np.dtype(dtype), offset, True, stride)

    def keep_in_scratch(self, value: Value, rows: int, stride: int) -> None:
        self._values[value] = self.scratch("rows", value.dtype, rows, stride)

    def _add(self, name: str, *fields: Any) -> Operand:
        self.all.append(Operand(f"{name}{len(self.all)}", *fields))
        return self.all[-1]

    def size(self, shape: Sequence[Dim]) -> Size:
        """The product of dimensions."""
        size: Size = math.prod(dim for dim in shape if isinstance(dim, int))
        for dim in (dim for dim in shape if not isinstance(dim, int)):
            self.has_open_sizes = True
            size *= Scalar(f"(idx)length[{self._open_sizes.setdefault(dim, len(self._open_sizes))}]")
        return size

    def row_start(self, operand: Operand, shape: Sequence[Dim], rows: Sequence[Dim]) -> Size:
        """The offset of `row`, which counts through the axes `rows`, in an operand of this shape.

        The operand stands still along each axis where its size differs: a broadcast or a reduced one.
        """
        if operand.is_scratch:
            return (ROW - BLOCK) * operand.stride
        long = [axis for axis, dim in enumerate(rows) if dim != 1 or shape[axis] != 1]
        start: Size = 0
        for moves, run in itertools.groupby(long, key=lambda axis: shape[axis] == rows[axis]):
            axes = list(run)
            if moves:
                position = ROW // self.size(rows[axes[-1] + 1 :])
                if axes[0] != long[0]:
                    position = Scalar("%", (position, self.size([rows[axis] for axis in axes])))
                start += position * self.size(shape[axes[-1] + 1 :])
        return start


def wrapped(numbers: Array, width: int) -> Array:
    """Exact integers, modulo 2**width. Lanes wrap, so a sum is right whenever its result fits."""
    half = 1 << (width - 1)
    return np.asarray((numbers.astype(object) + half) % (2 * half) - half, f"int{width}")

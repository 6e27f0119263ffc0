"""Operators, and the values that they define. A value cannot be made without its proof."""

import dataclasses
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Lengths, Shape, Symbol
from intone.errors import VerificationError
from intone.ir.interval import Interval
from intone.ir.origin import NO_ORIGIN, Origin

MOST_AXES = 8
MOST_ELEMENTS = 1 << 30


def require(condition: object, problem: str) -> None:
    if not condition:
        raise VerificationError(problem)


def check_size(dim: Dim) -> None:
    """Generated code works a size out in as few as 32 bits."""
    require(dims.magnitude(dim) < 2**31, f"the size {dim} can outgrow 32 bits")


def check_shape(shape: Shape) -> Shape:
    text = dims.format_shape(shape)
    require(1 <= len(shape) <= MOST_AXES, f"the shape {text} must have 1 to {MOST_AXES} axes")
    require(min(map(dims.least, shape)) >= 1, f"the shape {text} can be empty")
    require(dims.capacity(shape) <= MOST_ELEMENTS, f"the shape {text} has over {MOST_ELEMENTS} elements")
    for dim in shape:
        if not isinstance(dim, int):
            check_size(dim)
    return shape


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """A function on mathematical integers. Its fields are its attributes."""

    name: ClassVar[str]
    arity: ClassVar[int | None] = 1  # None: one or more
    is_product: ClassVar[bool] = False  # its steps are multiply-accumulates

    @abstractmethod
    def shape(self, inputs: Sequence["Value"]) -> Shape:
        """Check the attributes against the inputs, and give the result's shape."""

    @abstractmethod
    def bounds(self, inputs: Sequence["Value"]) -> Interval:
        """The result's range. Fails unless every step fits 64 bits and every index is in bounds."""

    @abstractmethod
    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        """The reference result, from int64 arrays."""

    @property
    def offsets(self) -> Shape:
        """The sizes among its attributes that are not its result's."""
        return ()

    def at(self, lengths: Lengths) -> "Operator":
        """With numbers for its `offsets`."""
        return self

    def steps(self, inputs: Sequence["Value"]) -> int:
        """The operations for one element of the result, at most."""
        return 1

    @cached_property
    def key(self) -> Hashable:
        """Equal for operators that compute the same function."""
        attributes = (getattr(self, field.name) for field in dataclasses.fields(self))
        return (self.name, *(fingerprint(a) if isinstance(a, np.ndarray) else a for a in attributes))


def fingerprint(array: Array) -> Hashable:
    return array.dtype.str, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest()


class Value:
    """The result of an operator, with its inferred shape and its proven range."""

    __slots__ = ("inputs", "op", "origin", "range", "shape")

    def __init__(self, op: Operator, *inputs: "Value", origin: Origin = NO_ORIGIN) -> None:
        self.op, self.inputs, self.origin = op, inputs, origin
        try:
            count = len(inputs)
            require(count == op.arity if op.arity is not None else count, f"it cannot take {count} inputs")
            self.shape = check_shape(op.shape(inputs))
            self.range = op.bounds(inputs).checked("the result")
        except VerificationError as error:
            where = f' of node "{origin.node}"' if origin.node else ""
            raise VerificationError(f"{op.name}{where}: {error}") from None

    def annotated(self, origin: Origin) -> "Value":
        """A copy with another origin. The proof carries over."""
        copy = object.__new__(Value)
        copy.op, copy.inputs, copy.shape, copy.range = self.op, self.inputs, self.shape, self.range
        copy.origin = origin
        return copy

    def part(self, op: Operator, *inputs: "Value") -> "Value":
        """Some of its elements, computed from parts of its inputs. The proof carries over."""
        copy = self.annotated(dataclasses.replace(self.origin, tensor=""))
        copy.op, copy.inputs = op, inputs
        copy.shape = check_shape(op.shape(inputs))
        if (axis := self.range.axis) is not None and copy.shape[axis] != self.shape[axis]:
            copy.range = self.range.whole()
        return copy

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def symbols(self) -> list[Symbol]:
        return dims.symbols_in([*self.shape, *self.op.offsets])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.range.dtype

    @property
    def nbytes(self) -> int:
        """Its storage at the bound of every open dimension."""
        return dims.capacity(self.shape) * self.dtype.itemsize

    @property
    def cost(self) -> int:
        """Operations at the bound of every open dimension. A multiply-accumulate is one."""
        return dims.capacity(self.shape) * self.op.steps(self.inputs)

    def cost_at(self, lengths: Mapping[str, int]) -> int:
        """Operations where the open dimensions have these lengths."""
        inputs = [source.annotated(source.origin) for source in self.inputs]
        for copy in inputs:
            copy.shape = dims.resolve(copy.shape, lengths)
        return dims.capacity(dims.resolve(self.shape, lengths)) * self.op.steps(inputs)

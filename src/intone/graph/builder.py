"""Making nodes, for importers and passes. What constants and lengths decide is folded as it is made."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.graph import folding, ops
from intone.graph.graph import AnyNode, Node, OpT, Tensor, matching


@dataclass(frozen=True)
class Operand:
    """A tensor with its shape in the original model, where a scalar has no axis."""

    tensor: Tensor
    shape: Shape
    is_integer: bool = False  # by its type there

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def data(self) -> Array | None:
        data = self.tensor.data
        return data if data is None or self.shape else data.reshape(())

    @property
    def number(self) -> float | None:
        return self.tensor.number


def operand(tensor: Tensor) -> Operand:
    return Operand(tensor, tensor.shape)


def constant(data: ArrayLike, name: str = "", shape: Shape | None = None) -> Operand:
    """`shape` is for one with open axes."""
    array = np.asarray(data)
    is_integer = array.dtype.kind in "iub" or "int" in array.dtype.name  # NumPy has no kind for 4 bits
    with np.errstate(over="ignore"):
        array = array if is_integer else array.astype(np.float32, copy=False)
    array = array.view(np.uint8) if array.dtype == bool else array
    if shape is None or dims.is_fixed(shape):
        return Operand(Tensor.of(array, name), array.shape, is_integer)
    return Operand(Tensor(shape, name, array), shape, is_integer)


@dataclass(frozen=True)
class Builder:
    """Makes the nodes that stand for one node of the original."""

    name: str
    source_op: str
    earlier: Mapping[Tensor, AnyNode]
    aliases: tuple[str, ...] = ()
    made: dict[Tensor, AnyNode] = field(default_factory=dict)

    def producer(self, tensor: Tensor, kind: type[OpT]) -> Node[OpT] | None:
        return matching(self.made.get(tensor) or self.earlier.get(tensor), kind)

    def check(self, shape: Shape) -> None:
        """Called with each shape, before anything of that size is made."""

    def emit(self, op: ops.Op, *inputs: Operand) -> Operand:
        """Those of an elementwise operator may differ in rank."""
        rank = max((x.rank for x in inputs), default=0)
        is_elementwise = isinstance(op, ops.Elementwise)
        tensors = [(self.with_rank(x, rank) if is_elementwise else x).tensor for x in inputs]
        self.check(shape := op.shape(*(x.shape for x in tensors)))
        folded = folding.fold(op, tensors, shape, self.producer)
        if not isinstance(folded, Tensor):
            if folded:
                op, tensors = folded, []
            elif tensors and all(x.data is not None for x in tensors) and not isinstance(op, ops.Expand):
                tensors[0] = self.variable(operand(tensors[0])).tensor
            folded = self._node(op, tensors, shape)
        like = inputs[-1:] if isinstance(op, ops.Where | ops.Hide | ops.Embedding) else inputs[:1]
        is_integer = all(x.is_integer for x in like) or isinstance(op, ops.Comparison | ops.Selection)
        return Operand(folded, () if is_elementwise and not rank else shape, is_integer)

    def _node(self, op: ops.Op, tensors: Sequence[Tensor], shape: Shape) -> Tensor:
        output = Tensor(shape)
        self.made[output] = Node(op, tuple(tensors), output, self.name, self.source_op, self.aliases)
        return output

    def variable(self, x: Operand) -> Operand:
        """The same numbers as the result of a node."""
        shape = x.tensor.shape
        return (
            x
            if x.data is None
            else Operand(self._node(ops.Expand(shape), [x.tensor], shape), x.shape, x.is_integer)
        )

    def sizes(self, values: Sequence[Dim]) -> Operand:
        """As a list of values."""
        if dims.is_fixed(values):
            return constant(np.array(values, np.int64))
        return self.emit(ops.Sizes((len(values),), tuple(values)))

    def positions(self, length: Dim) -> Operand:
        """0, 1, 2 and so on."""
        self.check((length,))
        if folding.is_unbounded(length):
            return self.emit(ops.Iota((length,)))
        return constant(np.arange(dims.most(length)), shape=(length,))

    def reshape(self, x: Operand, shape: Iterable[Dim]) -> Operand:
        shape = tuple(shape)
        y = x if x.tensor.shape == (shape or (1,)) else self.emit(ops.Reshape(shape or (1,)), x)
        return Operand(y.tensor, shape, x.is_integer)

    def transpose(self, x: Operand, order: Iterable[int]) -> Operand:
        order = tuple(order)
        return x if order == tuple(range(x.rank)) else self.emit(ops.Transpose(order), x)

    def with_rank(self, x: Operand, rank: int) -> Operand:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def expand(self, x: Operand, shape: Iterable[Dim]) -> Operand:
        shape = ops.broadcast(x.shape, tuple(shape))
        x = self.with_rank(x, len(shape))
        return x if x.shape == shape else self.emit(ops.Expand(shape), x)

    def slice(self, x: Operand, axis: int, start: Dim, count: Dim, stride: int = 1) -> Operand:
        if (start, count, stride) == (0, x.shape[axis], 1):
            return x
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        starts, strides = (
            (*[usual] * axis, n, *[usual] * (x.rank - 1 - axis)) for usual, n in ((0, start), (1, stride))
        )
        op = ops.Slice(shape, starts, (1,) * x.rank if count == 1 else dims.fixed(strides))
        return Operand(folding.empty(shape), shape, x.is_integer) if 0 in shape else self.emit(op, x)

    def concat(self, parts: Sequence[Operand], axis: int) -> Operand:
        parts = [x for x in parts if 0 not in x.shape] or parts[:1]
        return self.emit(ops.Concat(axis), *parts) if len(parts) > 1 else parts[0]

    def add(self, a: Operand, b: Operand | float) -> Operand:
        return self._constant_last(ops.Add(), a, b)

    def multiply(self, a: Operand, b: Operand | float) -> Operand:
        return self._constant_last(ops.Mul(), a, b)

    def subtract(self, a: Operand, b: Operand) -> Operand:
        if a.data is None and b.data is None:
            return self.emit(ops.Sub(), a, b)
        return self.add(a, self.multiply(b, -1))

    def _constant_last(self, op: ops.Op, a: Operand, b: Operand | float) -> Operand:
        b = b if isinstance(b, Operand) else constant(b)
        return self.emit(op, *((a, b) if a.data is None or b.data is not None else (b, a)))

    def clip(self, x: Operand, low: float = -math.inf, high: float = math.inf) -> Operand:
        return self.emit(ops.Clip(low, high), x)

    def reduce(self, kind: type[ops.Reduce], x: Operand, axes: Iterable[int]) -> Operand:
        axes = tuple(sorted(axes))
        return self.emit(kind(axes), x) if axes else x

    def negated(self, condition: Operand) -> Operand:
        """1 where it is 0, and 0 elsewhere."""
        return self.emit(ops.Equal(), condition, constant(0))

    def both(self, a: Operand, b: Operand) -> Operand:
        for x, other in ((a, b), (b, a)):
            if other.number == 1:
                return self.expand(x, other.shape)
            if other.number == 0:
                return self.expand(other, x.shape)
        return self.multiply(a, b)

    def where(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        if condition.number is None:
            return self.emit(ops.Where(), condition, a, b)
        return self.expand(a if condition.number else b, ops.broadcast(condition.shape, a.shape, b.shape))

    def matmul(self, a: Operand, b: Operand) -> Operand:
        """Of two with at least two axes each. With one constant matrix, it is a Dense."""
        rank = max(a.rank, b.rank)
        shape = ops.MatMul().shape(*((1,) * (rank - x.rank) + x.shape for x in (a, b)))
        if _is_one_matrix(b):
            bias = constant(np.zeros(dims.fixed(b.shape[-1:])))
            return self.reshape(self.emit(ops.Dense(), a, self.reshape(b, b.shape[-2:]), bias), shape)
        if _is_one_matrix(a) and b.data is None:
            return self.reshape(self.swapped(self.matmul(self.swapped(b), self.swapped(a))), shape)
        return self.emit(ops.MatMul(), self.with_rank(a, rank), self.with_rank(b, rank))

    def swapped(self, x: Operand) -> Operand:
        return self.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _is_one_matrix(x: Operand) -> bool:
    return x.data is not None and dims.is_fixed(x.shape) and dims.size(x.shape[:-2]) == 1

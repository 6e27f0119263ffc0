"""What a reader works with: one ONNX node, and the means to spell it in canonical ones."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
import onnx_ir
from numpy.typing import ArrayLike

from intone.core.channels import Array
from intone.graph.graph import Node, Step, Tensor
from intone.importers.onnx.limits import check_shape


class RefusedError(Exception):
    """Says why a node cannot be lowered."""


@dataclass(frozen=True)
class Operand:
    """A tensor with its shape in ONNX, where a scalar has no axis."""

    tensor: Tensor
    shape: tuple[int, ...]
    is_integer: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def data(self) -> Array | None:
        return None if self.tensor.data is None else self.tensor.data.reshape(self.shape)


def operand(tensor: Tensor) -> Operand:
    """A tensor that a reader found by looking back."""
    return Operand(tensor, tensor.shape)


def constant(data: ArrayLike, name: str = "") -> Operand:
    array = np.asarray(data)
    is_integer = array.dtype.kind in "iub" or "int" in array.dtype.name  # NumPy has no kind for 4 bits
    with np.errstate(over="ignore"):
        array = array if is_integer else array.astype(np.float32, copy=False)
    array = array.view(np.uint8) if array.dtype == bool else array
    return Operand(Tensor.of(array, name), array.shape, is_integer)


def moved(x: Operand, move: Callable[[Array], Array]) -> Operand:
    """A constant, which keeps its grid."""
    data, grid = move(x.tensor.constant.reshape(x.shape)), x.tensor.grid
    return Operand(
        Tensor.of(data, grid=None if grid is None else move(grid.reshape(x.shape))), data.shape, x.is_integer
    )


@dataclass(frozen=True)
class OnnxNode:
    """Operators have moved their parameters from attributes to inputs over the opsets; this takes both."""

    source: onnx_ir.Node
    inputs: Sequence[Operand | None]
    opset: int
    earlier: Mapping[Tensor, Node]
    made: dict[Tensor, Node] = field(default_factory=dict)

    def decompose(self, op: str, *inputs: Operand) -> Operand:
        """What another operator's reader makes of these inputs and this node's attributes."""
        kin = onnx_ir.Node("", op, [], list(self.source.attributes.values()), name=self.source.name)
        result = IMPORTERS["", op].read(dataclasses.replace(self, source=kin, inputs=inputs))
        assert isinstance(result, Operand)
        return result

    def producer(self, tensor: Tensor, *ops: str) -> Node | None:
        """The node that gives a tensor, if it is one of these. A reader looks back to recognise a pattern."""
        node = self.made.get(tensor) or self.earlier.get(tensor)
        return node if node and (not ops or node.op in ops) else None

    def optional(self, position: int) -> Operand | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int) -> Operand:
        given = self.optional(position)
        if given is None:
            raise RefusedError(f"its input {position} is missing")
        return given

    def constant(self, position: int, what: str) -> Array:
        data = self.input(position).data
        if data is None:
            raise RefusedError(f"its {what} must be constant")
        return data

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, or the constant input at `position`, in Python's numbers and lists."""
        if name in self.source.attributes:
            value = self.source.attributes[name].value
            return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else value
        if position is not None and self.optional(position) is not None:
            return self.constant(position, name).tolist()
        return default

    def emit(self, op: str, inputs: Sequence[Operand], shape: Sequence[int], **attributes: Any) -> Operand:
        shape = tuple(map(int, shape))
        if min(shape, default=1) < 1:
            raise RefusedError(f"its result would be empty, with the shape {list(shape)}")
        check_shape(self.source.name, shape)
        output, tensors = Tensor(shape or (1,)), tuple(x.tensor for x in inputs)
        self.made[output] = Node(op, tensors, output, attributes, str(self.source.name), self.source.op_type)
        like = inputs[-1] if op in ("Where", "Embedding") else inputs[0]
        return Operand(output, shape, like.is_integer or op in ("Equal", "Less"))

    def reshape(self, x: Operand, shape: Sequence[int]) -> Operand:
        shape = tuple(shape)
        if math.prod(shape) != math.prod(x.shape):
            raise RefusedError(f"it cannot reshape {list(x.shape)} to {list(shape)}")
        if x.tensor.shape == (shape or (1,)):
            return Operand(x.tensor, shape, x.is_integer)
        return (
            self.emit("Reshape", [x], shape)
            if x.data is None
            else moved(x, lambda array: array.reshape(shape))
        )

    def transpose(self, x: Operand, order: Sequence[int]) -> Operand:
        if sorted(order) != list(range(x.rank)):
            raise RefusedError(f"{list(order)} is not an order of {x.rank} axes")
        if list(order) == sorted(order):
            return x
        if x.data is not None:
            return moved(x, lambda array: array.transpose(order))
        return self.emit("Transpose", [x], [x.shape[axis] for axis in order], perm=tuple(order))

    def with_rank(self, x: Operand, rank: int) -> Operand:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def expand(self, x: Operand, shape: Sequence[int]) -> Operand:
        shape = np.broadcast_shapes(x.shape, tuple(shape))
        check_shape(self.source.name, shape)
        x = self.with_rank(x, len(shape))
        if x.data is not None:
            return constant(np.broadcast_to(x.data, shape))
        return x if x.shape == shape else self.emit("Expand", [x], shape)

    def elementwise(self, op: str, *operands: Operand) -> Operand:
        """Broadcasts."""
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        return self.emit(op, [self.with_rank(x, len(shape)) for x in operands], shape)

    def binary(self, op: str, a: Operand, b: Operand) -> Operand:
        """Add, Sub or Mul, with a constant second."""
        if op == "Sub" and b.data is not None:
            return self.binary(
                "Add", a, constant(np.multiply(b.data, -1, dtype=np.result_type(b.data, "i1")))
            )
        if op == "Sub" and a.data is not None:
            return self.binary("Add", self.binary("Mul", b, constant(-1.0)), a)
        if a.data is not None and b.data is not None:
            return constant(a.data + b.data if op == "Add" else a.data * b.data)
        return self.elementwise(op, *([a, b] if a.data is None else [b, a]))

    def function(self, op: str, x: Operand, *numbers: float, **attributes: Any) -> Operand:
        """An ONNX operator on one variable, as a table."""
        return self.emit("Function", [x], x.shape, steps=(Step(op, (0, *numbers), attributes),))

    def clip(self, x: Operand, low: float = -math.inf, high: float = math.inf) -> Operand:
        return self.emit("Clip", [x], x.shape, min=low, max=high)

    def reduce(self, op: str, x: Operand, axes: Iterable[int]) -> Operand:
        """The axes stay, with size 1."""
        axes = tuple(sorted(axes))
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.emit(op, [x], shape, axes=axes) if axes else x

    def negated(self, condition: Operand) -> Operand:
        """1 where it is 0, and 0 elsewhere."""
        if condition.data is not None:
            return constant(condition.data == 0)
        return self.elementwise("Equal", condition, constant(0))


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise RefusedError(f"it names the axis {axis} of a tensor with {rank}")
    return axis % rank


Integers = Literal["none", "wide", "any"]
Read = Callable[[OnnxNode], Operand | Sequence[Operand]]
_R = TypeVar("_R", bound=Read)


@dataclass(frozen=True)
class Importer:
    read: Read
    integers: Integers  # which integer variables it takes; arithmetic on narrow ones would wrap around
    limits: str  # what it refuses or does otherwise than ONNX, for docs/operators.md


IMPORTERS: dict[tuple[str, str], Importer] = {}  # by domain and operator
MICROSOFT = "com.microsoft"


def imports(
    *operators: str, integers: Integers = "none", domains: Sequence[str] = ("",), limits: str = ""
) -> Callable[[_R], _R]:
    def register(read: _R) -> _R:
        reader = Importer(read, integers, limits)
        IMPORTERS.update(dict.fromkeys(itertools.product(domains, operators), reader))
        return read

    return register

"""What an operator's importer works with: one ONNX node, and the means to decompose it."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import onnx_ir

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.graph.builder import Builder, Operand
from intone.graph.folding import is_unbounded, sizes_of
from intone.graph.ops import UnsupportedError, fixed
from intone.importers.onnx.limits import check_shape

Item = Operand | tuple[Operand, ...]  # a tensor, or a sequence of them


class Scope(Protocol):
    """The walk through the model, as control flow needs it."""

    def inline(
        self,
        owner: "OnnxNode",
        graph: onnx_ir.Graph,
        arguments: Sequence[Item],
        name: str,
        is_sure: bool = True,
    ) -> list[Item]:
        """Of a branch or a body. Unless it `is_sure` to run, what it needs of the lengths is an error."""

    def assume(self, condition: Dim, name: str) -> bool:
        """Whether a condition holds for the samples. The model then runs only where that is so."""


@dataclass(frozen=True, kw_only=True)
class OnnxNode(Builder):
    """Operators have moved their parameters from attributes to inputs over the opsets; this takes both."""

    source: onnx_ir.Node
    inputs: Sequence[Item | None]
    dtypes: Sequence[onnx_ir.DataType | None]  # of the inputs
    opset: int
    scope: Scope

    @property
    def op_type(self) -> str:
        return self.source.op_type

    def check(self, shape: Shape) -> None:
        check_shape(self.name, [dims.least(dim) if is_unbounded(dim) else dims.most(dim) for dim in shape])

    def decompose(
        self, op_type: str, *inputs: Operand, attributes: Mapping[str, Any] | None = None
    ) -> Operand:
        """What another operator's importer makes of these inputs, by default with this node's attributes."""
        given = onnx_ir.convenience.convert_attributes(
            self.source.attributes if attributes is None else attributes
        )
        kin = onnx_ir.Node("", op_type, [], given, name=self.source.name)
        result = IMPORTERS["", op_type].run(dataclasses.replace(self, source=kin, inputs=inputs))
        assert isinstance(result, Operand)
        return result

    def optional(self, position: int) -> Operand | None:
        given = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(given, tuple):
            raise UnsupportedError("it must read a tensor, not a sequence")
        return given

    def input(self, position: int) -> Operand:
        given = self.optional(position)
        if given is None:
            raise UnsupportedError(f"its input {position} is missing")
        return given

    @property
    def operands(self) -> list[Operand]:
        return [self.input(position) for position in range(len(self.inputs))]

    def constant(self, position: int, what: str) -> Array:
        x = self.input(position)
        if x.data is None:
            raise UnsupportedError(f"its {what} must be constant")
        fixed(x.shape)
        return x.data

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, or the input at `position`, in Python's numbers and lists. Those may be sizes."""
        if name in self.source.attributes:
            value = self.source.attributes[name].value
            return list(value) if isinstance(value, list | tuple) else value
        if position is None or (x := self.optional(position)) is None:
            return default
        sizes = sizes_of(x.tensor, self.producer) if x.data is None else None
        return (self.constant(position, name) if sizes is None else sizes.reshape(fixed(x.shape))).tolist()

    def number(self, name: str, default: Any, position: int) -> Any:
        """Such a parameter that is one number, though it may come in a list."""
        found = self.get(name, default, position)
        while isinstance(found, list):
            found = found[0]
        return found

    def refuse(self, what: str, *positions: int, attributes: Sequence[str] = ()) -> None:
        """If it has any of these inputs, or any of these attributes is set."""
        if any(map(self.optional, positions)) or any(map(self.get, attributes)):
            raise UnsupportedError(f"{what} is not supported")


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise UnsupportedError(f"it names the axis {axis} of a tensor with {rank}")
    return axis % rank


Integers = Literal["none", "wide", "any"]
Run = Callable[[OnnxNode], Item | list[Any]]  # a list has an item or None for each output
_R = TypeVar("_R", bound=Run)


@dataclass(frozen=True)
class Importer:
    run: Run
    integers: Integers  # which integer variables it takes; arithmetic on narrow ones would wrap around
    limits: str  # what it refuses or does otherwise than ONNX, for docs/operators.md
    moves: bool  # it takes constants as it does variables, so that those keep their codes and their open axes


IMPORTERS: dict[tuple[str, str], Importer] = {}  # by domain and operator
MICROSOFT = "com.microsoft"
CLASSICAL = "ai.onnx.ml"
UNTRANSLATED = "tflite"  # the domain of what a .tflite file has and ONNX lacks; a node's doc string says why
# Keys of a translated node's metadata: the operator in the user's file that it is a part of.
STATED_OPERATOR, STATED_NAME = "intone.operator", "intone.name"


def imports(
    *operators: str,
    integers: Integers = "none",
    domains: Sequence[str] = ("",),
    limits: str = "",
    moves: bool = False,
) -> Callable[[_R], _R]:
    def register(run: _R) -> _R:
        importer = Importer(run, "any" if moves else integers, limits, moves)
        IMPORTERS.update(dict.fromkeys(itertools.product(domains, operators), importer))
        return run

    return register

"""Walking an ONNX graph with the importers, and collecting every node that they refuse."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
import onnx_ir
from onnx_ir import DataType, Value
from onnx_ir.convenience import get_const_tensor

from intone.core import dims
from intone.core.dims import Dim, Shape
from intone.core.dtypes import DType
from intone.core.guards import Guard
from intone.errors import IntoneError, VerificationError
from intone.graph import AnyNode, Graph, Tensor, Terminal, ops
from intone.graph.builder import Builder, Operand, constant
from intone.graph.lengths import Domain
from intone.graph.ops import SizeError, UnsupportedError
from intone.graph.passes.canonical import canonical
from intone.importers.onnx import inference, limits, operators  # noqa: F401  (registers them)
from intone.importers.onnx.node import IMPORTERS, STATED_OPERATOR, UNTRANSLATED, Importer, Item, OnnxNode

OWN_LAYOUT = "it has a memory layout for one kind of processor"

_TYPES = get_args(DType)
_DYNAMIC = "it finds a scale at run time, and more than products read that scale or its codes"
_MALFORMED = ValueError, TypeError, IndexError, KeyError, AttributeError, ArithmeticError, VerificationError


@dataclass(frozen=True)
class Refusal:
    node: str
    operator: str
    reason: str
    gap: Dim | None = None  # the original fails too, unless this is 0


@dataclass
class NarrowedError(Exception):
    """The model takes fewer lengths than were assumed, so the walk must start again."""

    domain: Domain


class _UnknownError(Exception):
    """A refused node has left the shape of something unknown."""


class Walk:
    def __init__(self, model: onnx_ir.Model, shapes: Mapping[str, Shape], domain: Domain) -> None:
        self.refusals: list[Refusal] = []
        self._model, self._domain = model, domain
        self._producers: dict[Tensor, AnyNode] = {}
        self._names: dict[Tensor, str] = {}
        self._guards: list[Guard] = []
        self._items: dict[Value, tuple[Item, DataType | None]] = {}
        self._assumed: list[Tensor] = []  # the inputs, and the results of refused nodes
        self._wanted: list[Item | None] = []  # by refused nodes
        self._from_shapes: set[Value] = set()  # unknown, but likely to be constant
        self._growth, self._count, self._prefix, self._is_sure = limits.Growth(), 0, "", True
        for value in model.graph.inputs:
            if value.name in shapes:
                self._assume(value, value.dtype, shapes[str(value.name)])
        self._walk(model.graph)

    def graph(self) -> Graph | None:
        """None if a node is refused. Some constants are supported only as masks, which shows in the whole."""
        graph = self._model.graph
        if self.refusals:
            ends = [x for x in (*map(self._item, graph.outputs), *self._wanted) if isinstance(x, Operand)]
            inputs = tuple(Terminal("", "float32", x) for x in self._assumed)
            outputs = tuple(Terminal("", "float32", x.tensor) for x in ends)
        else:
            inputs = tuple(self._terminal(value, "input") for value in graph.inputs)
            outputs = tuple(
                {y.name: y for y in (self._terminal(y, "output") for y in graph.outputs)}.values()
            )
        named = {x: dataclasses.replace(x, name=name) for x, name in self._names.items()}
        whole = Graph(inputs, (), outputs, (*self._domain.guards, *self._guards))
        whole = canonical(whole.with_nodes(self._producers.values()).with_tensors(named))
        for node in whole.nodes:
            if (reason := _problem(node)) and node.name not in (x.node for x in self.refusals):
                self.refusals.append(Refusal(node.name, node.source_op, reason))
        return None if self.refusals else whole

    def inline(
        self,
        owner: OnnxNode,
        graph: onnx_ir.Graph,
        arguments: Sequence[Item],
        name: str,
        is_sure: bool = True,
    ) -> list[Item]:
        self._producers |= owner.made
        outer = self._prefix, self._is_sure
        self._prefix, self._is_sure = f"{name}/", self._is_sure and is_sure
        try:
            self._items |= {
                x: (item, x.dtype or _guessed(item)) for x, item in zip(graph.inputs, arguments, strict=True)
            }
            self._walk(graph)
        finally:
            self._prefix, self._is_sure = outer
        results = [item for y in graph.outputs if (item := self._item(y)) is not None]
        if len(results) < len(graph.outputs):
            raise _UnknownError
        return results

    def assume(self, condition: Dim, name: str) -> bool:
        holds = self._domain.holds(condition)
        condition = condition if holds else 1 - condition
        if self._is_sure and (narrower := self._domain.narrowed(SizeError("", condition))):
            raise NarrowedError(narrower)
        self._guards.append(Guard(condition, f'node "{name}" takes the branch that it took for the samples'))
        return holds

    def _walk(self, graph: onnx_ir.Graph) -> None:
        for position, source in enumerate(graph):
            if (source.domain, source.op_type) == ("", "Constant"):
                continue
            limits.check_nodes(count := self._count + 1)
            self._count, name = count, self._prefix + (source.name or f"{source.op_type}_{position}")
            for value in source.outputs:  # of an earlier step
                self._items.pop(value, None)
            node = self._node(source, name)
            results = inference.inferred(node)
            try:
                self._import(node, results)
            except UnsupportedError as error:
                if not self._is_sure:
                    raise UnsupportedError(f'at node "{name}" ({node.op_type}), {error}') from None
                self._refuse(node, error, results)
            except _UnknownError:
                self._wanted += node.inputs

    def _node(self, source: onnx_ir.Node, name: str) -> OnnxNode:
        inputs = [self._item(value) if value else None for value in source.inputs]
        dtypes = [self._items[value][1] if value in self._items else None for value in source.inputs]
        aliases = ["MatMul"] * (source.op_type == "Gemm")  # exporters write one dense layer either way
        aliases += filter(None, [source.metadata_props.get(STATED_OPERATOR)])
        known = {
            "source": source,
            "inputs": inputs,
            "dtypes": dtypes,
            "opset": self._model.opset_imports.get("", 0),
        }
        return OnnxNode(name, source.op_type, self._producers, tuple(aliases), scope=self, **known)  # type: ignore[arg-type]

    def _item(self, value: Value) -> Item | None:
        if (
            value not in self._items
            and (known := get_const_tensor(value)) is not None
            and known.dtype != DataType.STRING
        ):
            self._items[value] = constant(known.numpy(), str(value.name)), known.dtype
        return self._items[value][0] if value in self._items else None

    def _assume(self, value: Value, dtype: DataType | None, shape: Shape) -> None:
        limits.check_shape(value.name, [dims.least(dim) for dim in shape])
        self._assumed.append(tensor := Tensor(shape or (1,), str(value.name)))
        self._items[value] = Operand(tensor, shape, _is_integer(dtype)), dtype

    def _refuse(self, node: OnnxNode, error: UnsupportedError, results: Sequence[inference.Inferred]) -> None:
        """The nodes after it are checked too, where ONNX knows its shapes."""
        if isinstance(error, SizeError) and (narrower := self._domain.narrowed(error)):
            raise NarrowedError(narrower)
        operator, gap = f"{node.source.domain}.{node.op_type}".lstrip("."), getattr(error, "gap", None)
        self.refusals.append(Refusal(node.name, operator, str(error), gap))
        self._wanted += node.inputs
        for value, (dtype, shape) in zip(node.source.outputs, results, strict=True):
            if shape is not None and not isinstance(error, SizeError):
                self._assume(value, dtype, shape)

    def _import(self, node: OnnxNode, results: Sequence[inference.Inferred]) -> None:
        source, importer = node.source, IMPORTERS.get((node.source.domain, node.op_type))
        if unknown := [
            value for value, item in zip(source.inputs, node.inputs, strict=True) if value and item is None
        ]:
            if node.op_type in ("Shape", "Size") or self._from_shapes.issuperset(unknown):
                self._from_shapes.update(source.outputs)
            elif importer is None:
                raise _unsupported(node)
            if not self.refusals and not unknown[0].producer() and not unknown[0].is_graph_input():
                raise UnsupportedError(f'its input "{unknown[0].name}" is not defined, or holds no numbers')
            raise _UnknownError
        for _, shape in results:
            node.check(shape or ())
        arrays = None if importer and importer.moves else inference.evaluated(node)
        items = _decomposed(node, importer) if arrays is None else list(map(constant, arrays))
        for position, value in enumerate(source.outputs):
            if (value.uses() or value.is_graph_output()) and (
                position >= len(items) or items[position] is None
            ):
                raise UnsupportedError(f'its output "{value.name}" is not supported')
        self._growth.add(_constant_size(node.inputs), _constant_size(items))
        self._producers |= node.made
        for value, item, (dtype, _) in zip(source.outputs, items, results, strict=False):
            if not value.name:  # an output that is left out
                continue
            dtype = dtype or value.dtype or _guessed(item)
            if isinstance(item, Operand):
                item = dataclasses.replace(item, is_integer=_is_integer(dtype))
                if item.tensor in node.made:
                    self._names[item.tensor] = f"{self._prefix}{value.name}"
            self._items[value] = item, dtype

    def _terminal(self, value: Value, kind: str) -> Terminal:
        x, name = self._item(value), str(value.name)
        if x is None:
            raise IntoneError(f'nothing defines the {kind} "{name}". Export the model again.')
        known = value.dtype or self._items[value][1]
        is_tensor = isinstance(x, Operand) and isinstance(value.type, onnx_ir.TensorType | None)
        dtype = np.dtype(known.numpy()).name if known and is_tensor else "of a sequence"
        if not isinstance(x, Operand) or dtype not in _TYPES:
            raise IntoneError(
                f'the {kind} "{name}" has the type {dtype}. It must be one of {", ".join(_TYPES)}.'
            )
        if 0 in x.shape:
            raise IntoneError(
                f'the {kind} "{name}" is empty, with the shape {list(x.shape)}. Export the model without it.'
            )
        if x.data is not None and not (dims.is_fixed(x.shape) and np.isfinite(x.data).all()):
            x = (build := Builder(name, "Constant", {})).variable(x)
            self._producers |= build.made
        return Terminal(name, dtype, x.tensor, is_scalar=not x.shape)


def _decomposed(node: OnnxNode, importer: Importer | None) -> list[Item]:
    if importer is None:
        raise _unsupported(node)
    for x, dtype in zip(node.inputs, node.dtypes, strict=True):
        if isinstance(x, Operand) and x.is_integer and x.data is None and importer.integers != "any":
            if importer.integers == "none":
                raise UnsupportedError("it computes on integers; put a Cast to float before it")
            if dtype and dtype.bitwidth < 32:
                raise UnsupportedError(
                    "it computes on integers that can wrap around; Cast them to float first"
                )
    try:
        result = importer.run(node)
    except _MALFORMED as error:
        raise UnsupportedError(f"its inputs or attributes are malformed ({error})") from error
    return result if isinstance(result, list) else [result]


def _unsupported(node: OnnxNode) -> UnsupportedError:
    if node.source.domain == UNTRANSLATED and node.source.doc_string:
        return UnsupportedError(node.source.doc_string)
    if node.source.domain.endswith((".nchwc", ".nhwc")) or node.op_type.startswith(("Nhwc", "QLinearConv")):
        return UnsupportedError(OWN_LAYOUT)
    is_dynamic = node.op_type == "DynamicQuantizeLinear"
    return UnsupportedError(_DYNAMIC if is_dynamic else "the operator is not supported")


def _is_integer(dtype: DataType | None) -> bool:
    return dtype is not None and (dtype.is_integer() or dtype == DataType.BOOL)


def _guessed(item: Item) -> DataType:
    return DataType.INT64 if any(x.is_integer for x in _tensors([item])) else DataType.FLOAT


def _tensors(items: Sequence[Item | None]) -> Iterator[Operand]:
    for item in filter(None, items):
        yield from item if isinstance(item, tuple) else [item]


def _constant_size(items: Sequence[Item | None]) -> int:
    return sum(x.data.size for x in _tensors(items) if x.data is not None)


def _problem(node: AnyNode) -> str | None:
    if not all(np.isfinite(x.data).all() for x in node.inputs if x.data is not None):
        return "its constants hold NaN or infinity"
    return (
        "it pads with NaN or infinity"
        if isinstance(node.op, ops.Pad) and not math.isfinite(node.op.value)
        else None
    )

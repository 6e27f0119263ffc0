"""Walking a folded ONNX graph with the readers, and collecting every node that they refuse."""

import dataclasses
import functools
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir
from onnx_ir.convenience import get_const_tensor

from intone.errors import IntoneError
from intone.graph.graph import Graph, Node, Tensor, Terminal, needed
from intone.importers.onnx import operators  # noqa: F401  (registers them)
from intone.importers.onnx.cut import cut_before
from intone.importers.onnx.folding import fold
from intone.importers.onnx.limits import LimitError
from intone.importers.onnx.model import OnnxModel
from intone.importers.onnx.node import IMPORTERS, Integers, OnnxNode, Operand, RefusedError, constant

_REALS = ("float16", "float32", "float64")
_INTEGERS = ("bool", "uint8", "int8", "uint16", "int16", "int32", "int64")
_UNSUPPORTED = "the operator is not supported"
_DYNAMIC_OPERATORS = ("DynamicQuantize", "MatMulIntegerToFloat")
_DYNAMIC = "the model finds its scales at run time, in float; give intone the float model that it came from"
_MOST_NAMES_LISTED = 8


@dataclass(frozen=True)
class Refusal:
    node: str
    operator: str
    reason: str


def refusals(source: OnnxModel, shapes: Mapping[str, tuple[int, ...]]) -> list[Refusal]:
    """The nodes that cannot be lowered."""
    return _walked(source, source.folded(shapes)).refusals


def convert(source: OnnxModel, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    model = source.folded(shapes)
    walk = _walked(source, model)
    if walk.refusals:
        raise explained(source, walk.refusals)
    inputs = tuple(walk.terminal(str(value.name), value, "input") for value in model.graph.inputs)
    pairs = zip(source.model.graph.outputs, model.graph.outputs, strict=True)
    outputs = {str(old.name): walk.terminal(str(old.name), new, "output") for old, new in pairs}
    named = functools.cache(lambda t: dataclasses.replace(t, name=walk.names[t]) if t in walk.names else t)
    return (
        Graph(inputs, (), tuple(outputs.values()))
        .with_nodes(list(walk.producers.values()))
        .with_tensors(named)
    )


def _walked(source: OnnxModel, model: onnx_ir.Model) -> "_Walk":
    try:
        return _Walk(model)
    except LimitError as error:
        raise error.of(source.path) from None


class _Walk:
    def __init__(self, model: onnx_ir.Model) -> None:
        self.producers: dict[Tensor, Node] = {}
        self.refusals: list[Refusal] = []
        self.names: dict[Tensor, str] = {}
        self._operands: dict[onnx_ir.Value, Operand] = {}
        self._opset = model.opset_imports.get("", 0)
        for value in model.graph.inputs:
            self._assume(value)
        results = list(model.graph.outputs)
        for node in model.graph:
            try:
                self._read(node)
            except RefusedError as error:
                operator = f"{node.domain}.{node.op_type}".lstrip(".")
                self.refusals.append(Refusal(str(node.name), operator, str(error)))
                results += filter(None, node.inputs)
                for value in node.outputs:
                    self._assume(value)
        self._check_what_is_left(results)

    def _check_what_is_left(self, results: Sequence[onnx_ir.Value]) -> None:
        """An infinite constant is supported only as a mask, and a reader that found one left it unused."""
        roots = [x.tensor for value in results if (x := self._operands.get(value))]
        for node in needed(list(self.producers.values()), roots):
            if (reason := _problem(node)) and node.name not in (x.node for x in self.refusals):
                self.refusals.append(Refusal(node.name, node.source_op, reason))

    def _assume(self, value: onnx_ir.Value) -> None:
        """Take a value's shape from the file, so that the nodes after a refused one are checked too."""
        if value.shape is not None and value.shape.is_static():
            shape, is_integer = value.shape.numpy(), _is_integer(value)
            self._operands[value] = Operand(Tensor(shape or (1,), str(value.name)), shape, is_integer)

    def _operand(self, value: onnx_ir.Value) -> Operand | None:
        if value not in self._operands and (known := get_const_tensor(value)) is not None:
            self._operands[value] = constant(known.numpy(), str(value.name))
        return self._operands.get(value)

    def _read(self, node: onnx_ir.Node) -> None:
        if node.op_type == "Constant" and not node.domain:
            return
        reader = IMPORTERS.get((node.domain, node.op_type))
        inputs = [self._operand(value) if value else None for value in node.inputs]
        if node.op_type != "DequantizeLinear" and (folded := fold(node, inputs, self._opset)):
            self._operands |= zip(node.outputs, folded, strict=False)
            return
        if reader is None:
            raise RefusedError(_DYNAMIC if node.op_type.startswith(_DYNAMIC_OPERATORS) else _UNSUPPORTED)
        for value, operand in zip(node.inputs, inputs, strict=True):
            if value and not operand:
                if self.refusals or value.producer() or value.is_graph_input():  # its shape is unknown
                    return
                raise RefusedError(f'nothing defines its input "{value.name}"')
        reading = OnnxNode(node, inputs, self._opset, self.producers)
        try:
            result = reader.read(reading)
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            raise RefusedError(f"its inputs or attributes are malformed ({error})") from error
        _check_integers(node, inputs, reader.integers)
        results = [result] if isinstance(result, Operand) else result
        if any(value.uses() or value.is_graph_output() for value in node.outputs[len(results) :]):
            raise RefusedError("only its first output is supported")
        self.producers |= reading.made
        for value, operand in zip(node.outputs, results, strict=False):
            self._operands[value] = operand
            if operand.tensor in reading.made:
                self.names[operand.tensor] = str(value.name)

    def terminal(self, name: str, value: onnx_ir.Value, kind: str) -> Terminal:
        operand, allowed = self._operand(value), _REALS + _INTEGERS
        dtype = np.dtype(value.dtype.numpy()).name if value.dtype else "unknown"
        if operand is None:
            raise IntoneError(f'nothing defines the {kind} "{name}". Export the model again.')
        if dtype not in allowed:
            raise IntoneError(
                f'the {kind} "{name}" has the type {dtype}. It must be one of {", ".join(allowed)}.'
            )
        return Terminal(name, dtype, operand.tensor, is_scalar=not operand.shape)


def _is_integer(value: onnx_ir.Value) -> bool:
    return value.dtype is not None and (value.dtype.is_integer() or value.dtype == onnx_ir.DataType.BOOL)


def _check_integers(node: onnx_ir.Node, operands: Sequence[Operand | None], allowed: Integers) -> None:
    for value, x in zip(node.inputs, operands, strict=True):
        if value and x and x.is_integer and x.data is None and allowed != "any":
            if allowed == "none":
                raise RefusedError("it computes on integers; put a Cast to float before it")
            if value.dtype and value.dtype.bitwidth < 32:
                raise RefusedError("it computes on integers that can wrap around; Cast them to float first")


def _problem(node: Node) -> str | None:
    if not all(np.isfinite(x.data).all() for x in node.inputs if x.data is not None):
        return "its constants hold NaN or infinity"
    return None if math.isfinite(node.attributes.get("value", 0)) else "it pads with NaN or infinity"


def explained(source: OnnxModel, found: Sequence[Refusal]) -> IntoneError:
    kinds: dict[tuple[str, str], list[str]] = {}
    for refusal in found:
        kinds.setdefault((refusal.operator, refusal.reason), []).append(f'"{refusal.node}"')
    if dynamic := {kind: names for kind, names in kinds.items() if kind[1] == _DYNAMIC}:
        return IntoneError(f"{source.path} is quantized dynamically ({next(iter(dynamic))[0]}): {_DYNAMIC}.")
    lines = [f"{source.path} has nodes that cannot run in integers:"]
    for (operator, reason), names in kinds.items():
        more = f" and {len(names) - _MOST_NAMES_LISTED} more" * (len(names) > _MOST_NAMES_LISTED)
        lines.append(f"  {operator}: {reason} ({', '.join(names[:_MOST_NAMES_LISTED])}{more})")
    advice = "Export the model without them."
    if cut := cut_before(source, {refusal.node for refusal in found}):
        advice = f"Quantize up to them with --cut {shlex.quote(','.join(cut))} --tail tail.onnx, or export "
        advice += "the model without them."
    return IntoneError("\n".join([*lines, advice]))

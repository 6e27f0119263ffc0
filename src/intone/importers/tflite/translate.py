"""A .tflite file as an ONNX model, with the file's names and layouts, and its quantizers as QDQ.

An operator without a translation becomes a node of the domain "tflite". So the ONNX importer lists it with
all that it refuses itself, and the model can still be cut before it.
"""

from pathlib import Path

import onnx_ir
from onnx_ir import Value

from intone.core.tflite import Operator, Tensor, TfliteModel
from intone.errors import IntoneError
from intone.graph.ops import UnsupportedError
from intone.importers.onnx import limits
from intone.importers.onnx.node import STATED_NAME, STATED_OPERATOR, UNTRANSLATED
from intone.importers.tflite import operators  # noqa: F401  (registers them)
from intone.importers.tflite.node import (
    OPSET,
    TRANSLATORS,
    Names,
    TfliteNode,
    Translation,
    is_coded,
    onnx_type,
    require,
    working_type,
)

_IR_VERSION = 10
_OPSET_OF_INT16 = 21  # only where needed: at it, ONNX Runtime fails to fuse int8 codes around a Transpose
_MALFORMED = ValueError, TypeError, LookupError, ArithmeticError
_AROUND = ("Transpose", "Reshape", "Cast", "DequantizeLinear", "QuantizeLinear")  # an operator's own node


def as_onnx(path: Path, original: TfliteModel) -> onnx_ir.Model:
    graph, names, nodes = Translation(original), Names(), list[onnx_ir.Node]()
    try:
        for x in original.inputs:
            graph.stored[x] = _port(path, x, Value(name=graph.name_of[x]))
            graph.stored[x].shape = onnx_ir.Shape(_sizes(x))
        for operator in original.operators:
            nodes += _named(_translated(operator, graph), operator, names)
            limits.check_nodes(len(nodes))
    except limits.LimitError as error:
        raise error.of(path) from None
    for y in original.outputs:
        if y not in graph.stored:
            raise IntoneError(
                f'{path}: nothing computes the output "{y.name}". Convert the model without it.'
            )
    used = dict.fromkeys(x for node in nodes for x in node.inputs if x and x.const_value is not None)
    has_int16 = any(x.dtype == "int16" and is_coded(x) for x in original.tensors)
    whole = onnx_ir.Graph(
        [graph.stored[x] for x in original.inputs],
        [_port(path, y, graph.stored[y]) for y in dict.fromkeys(original.outputs)],
        nodes=nodes,
        initializers=list(used),
        opset_imports={node.domain: 1 for node in nodes} | {"": _OPSET_OF_INT16 if has_int16 else OPSET},
        name="main",
    )
    return onnx_ir.Model(whole, ir_version=_IR_VERSION)


def _sizes(tensor: Tensor) -> list[int | str | None]:
    return [n if n >= 0 else None if axis else "batch" for axis, n in enumerate(tensor.shape_signature)]


def _port(path: Path, tensor: Tensor, value: Value) -> Value:
    try:
        value.dtype = onnx_type(tensor.dtype)
    except UnsupportedError:
        raise IntoneError(
            f'{path}: "{tensor.name}" has the type {tensor.dtype}. Convert the model with inputs and outputs '
            "of floats or integers."
        ) from None
    return value


def _translated(operator: Operator, graph: Translation) -> list[onnx_ir.Node]:
    node = TfliteNode(operator, graph)
    try:
        require(operator.name in TRANSLATORS, "the operator is not supported")
        for tensor in operator.outputs:
            onnx_type(working_type(tensor))
        results = TRANSLATORS[operator.name].run(node) if operator.outputs else []
        for tensor, y in zip(
            operator.outputs, results if isinstance(results, list) else [results], strict=True
        ):
            node.write(tensor, y)
        return node.made
    except UnsupportedError as error:
        reason = str(error)
    except _MALFORMED:
        reason = "its inputs or options are malformed"
    for tensor in operator.outputs:
        graph.read.pop((tensor, ()), None)
        if tensor in graph.stored:
            graph.stored[tensor].name = graph.names.fresh(tensor.name)
        graph.stored[tensor] = Value(name=graph.name_of[tensor])
    inputs = [graph.stored.get(x) for x in operator.inputs if x and x not in operator.outputs]
    outputs = [graph.stored[y] for y in operator.outputs]
    return [*node.made, onnx_ir.Node(UNTRANSLATED, operator.name, inputs, outputs=outputs, doc_string=reason)]


def _named(nodes: list[onnx_ir.Node], operator: Operator, names: Names) -> list[onnx_ir.Node]:
    """The one that does the work gets the operator's own name."""
    main = min(nodes, key=lambda node: node.op_type in _AROUND, default=None)
    for node in nodes:
        node.name = names.fresh(operator.label if node is main else f"{operator.label}/{node.op_type}")
        node.metadata_props.update({STATED_OPERATOR: operator.name, STATED_NAME: operator.label})
    return nodes

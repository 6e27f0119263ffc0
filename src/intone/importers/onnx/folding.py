"""Folding what onnxscript cannot: nodes on quantized constants, and shapes after operators that it lacks."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir
from onnx.reference import ReferenceEvaluator

from intone.core.channels import Array
from intone.graph.graph import Tensor
from intone.importers.onnx import limits
from intone.importers.onnx.node import Operand, constant

_MOST_SHAPE_ELEMENTS = 64  # a constant that decides a shape is no longer
_MOVERS = (
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Split", "Gather", "Concat", "Expand", "Tile"),
)


def fold(node: onnx_ir.Node, inputs: Sequence[Operand | None], opset: int) -> list[Operand] | None:
    """The node's results, if they are constant. A quantized constant keeps its grid as it moves."""
    if node.domain or not any(inputs) or node.op_type.startswith(("Random", "Bernoulli")):
        return None
    if any(x.type == onnx_ir.AttributeType.GRAPH for x in node.attributes.values()):
        return None  # a loop that was not unrolled might never end
    if any(value and not x for value, x in zip(node.inputs, inputs, strict=True)):
        return None
    if node.op_type in ("Shape", "Size"):
        inputs = [x and constant(np.broadcast_to(np.float32(0), x.shape)) for x in inputs]
    if any(x and x.data is None for x in inputs):
        return None
    results = _evaluate(node, [x.data if x else None for x in inputs], opset)
    if results is None:
        return None
    reals = [x for x in inputs if x and not x.is_integer]
    if node.op_type not in _MOVERS or not reals or any(x.tensor.grid is None for x in reals):
        return list(map(constant, results))
    grids = _evaluate(node, list(map(_grid, inputs)), opset) or ()
    pairs = zip(map(constant, results), grids, strict=True)
    return [Operand(Tensor.of(y.tensor.constant, grid=grid), y.shape, y.is_integer) for y, grid in pairs]


def _grid(x: Operand | None) -> Array | None:
    if x is None or x.tensor.grid is None:
        return x.data if x else None
    return x.tensor.grid.reshape(x.shape)


def _evaluate(node: onnx_ir.Node, arrays: Sequence[Array | None], opset: int) -> list[Array] | None:
    """A standard node's results, or None where ONNX's reference cannot give them."""
    names = [f"x{i}" if array is not None else "" for i, array in enumerate(arrays)]
    try:
        outputs, feeds = [f"y{i}" for i in range(len(node.outputs))], dict(zip(names, arrays, strict=True))
        proto = onnx.helper.make_node(node.op_type, names, outputs, node.name)
        proto.attribute.extend(map(onnx_ir.serde.serialize_attribute, node.attributes.values()))
        _check_results(proto, feeds, opset)
        with np.errstate(all="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(proto, {"": opset}).run(None, feeds)))
    except limits.LimitError:
        raise
    except Exception:  # of any type; the node's reader then says what is wrong
        return None


def _check_results(node: onnx.NodeProto, arrays: Mapping[str, Array | None], opset: int) -> None:
    """Before they are made."""
    given = {name: x for name, x in arrays.items() if x is not None}
    kinds = {name: onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in given.items()}
    types = {name: onnx.helper.make_tensor_type_proto(kinds[name], x.shape) for name, x in given.items()}
    small = {k: onnx.numpy_helper.from_array(x) for k, x in given.items() if x.size <= _MOST_SHAPE_ELEMENTS}
    with contextlib.suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        schema = onnx.defs.get_schema(node.op_type, opset)
        for result in onnx.shape_inference.infer_node_outputs(schema, node, types, small).values():
            limits.check_shape(node.name, [dim.dim_value for dim in result.tensor_type.shape.dim])

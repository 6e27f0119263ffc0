"""Folding what onnxscript cannot: nodes on quantized constants, and shapes after operators that it lacks."""

from collections.abc import Sequence

import numpy as np
import onnx_ir

from intone.channels import Array
from intone.frontend.graph import Tensor
from intone.frontend.reading import Operand, constant
from intone.frontend.source import evaluate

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
    results = evaluate(node, [x.data if x else None for x in inputs], opset)
    if results is None:
        return None
    reals = [x for x in inputs if x and not x.is_integer]
    if node.op_type not in _MOVERS or not reals or any(x.tensor.grid is None for x in reals):
        return list(map(constant, results))
    grids = evaluate(node, list(map(_grid, inputs)), opset) or ()
    pairs = zip(map(constant, results), grids, strict=True)
    return [Operand(Tensor.of(y.tensor.constant, grid=grid), y.shape, y.is_integer) for y, grid in pairs]


def _grid(x: Operand | None) -> Array | None:
    if x is None or x.tensor.grid is None:
        return x.data if x else None
    return x.tensor.grid.reshape(x.shape)

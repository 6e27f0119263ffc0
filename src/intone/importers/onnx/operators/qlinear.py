"""Operators on codes, from ONNX and ONNX Runtime: each dequantizes, acts as its float kin, and rounds."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx_ir

from intone.core.channels import Array
from intone.graph.builder import Operand, constant
from intone.graph.ops.quantizers import Quantize
from intone.importers.onnx.node import MICROSOFT, OnnxNode, imports
from intone.importers.onnx.operators.quantizers import code_range, dequantized, quantized

_ONE = np.ones(())
_LIMITS = "Constant scales and zero points."


def _number(node: OnnxNode, position: int) -> Array:
    """A zero point may be left out."""
    return node.constant(position, "scales and zero points") if node.optional(position) else np.zeros(())


def _real(node: OnnxNode, position: int, trailing: int = 0) -> Operand:
    """From codes, their scale and their zero point. `trailing` axes follow the one along which those lie."""
    return dequantized(node, node.input(position), *(_along(node, position + i, trailing) for i in (1, 2)))


def _along(node: OnnxNode, position: int, trailing: int) -> Array:
    array = _number(node, position)
    return array.reshape(-1, *[1] * trailing) if array.ndim == 1 else array


def _rounded(node: OnnxNode, y: Operand, position: int, like: int = 0) -> Operand:
    """With the scale at `position`. Without a zero point after it, the codes have the type of an input."""
    is_signed = node.dtypes[like] == onnx_ir.DataType.INT8
    dtype = _number(node, position + 1).dtype.name if node.optional(position + 1) else "uint8"[is_signed:]
    numbers = node.constant(position, "scale"), _number(node, position + 1)
    return quantized(node, y, Quantize(*code_range(dtype)), *numbers)


def _bias(node: OnnxNode, position: int, scale: Array) -> Sequence[Operand]:
    return [constant(node.constant(position, "bias") * scale.ravel())] if node.optional(position) else []


@imports("QLinearConv", integers="any", limits=_LIMITS)
def conv(node: OnnxNode) -> Operand:
    bias = _bias(node, 8, _number(node, 1).astype(np.float64) * _number(node, 4))
    return _rounded(
        node, node.decompose("Conv", _real(node, 0), _real(node, 3, node.input(3).rank - 1), *bias), 6
    )


@imports("QLinearMatMul", integers="any", limits=_LIMITS)
def matmul(node: OnnxNode) -> Operand:
    return _rounded(node, node.decompose("MatMul", _real(node, 0, 1), _real(node, 3)), 6)


@imports("ConvInteger", "MatMulInteger", integers="any", limits=_LIMITS)
def integer_product(node: OnnxNode) -> Operand:
    op = node.op_type.removesuffix("Integer")
    trailing = (0, node.input(1).rank - 1) if op == "Conv" else (1, 0)
    a, b = (dequantized(node, node.input(i), _ONE, _along(node, i + 2, trailing[i])) for i in range(2))
    return quantized(node, node.decompose(op, a, b), Quantize(*code_range("int32")), _ONE, 0 * _ONE)


@imports("QGemm", integers="any", domains=[MICROSOFT], limits=_LIMITS)
def gemm(node: OnnxNode) -> Operand:
    bias = _bias(node, 6, _number(node, 1).astype(np.float64) * _number(node, 4) * node.get("alpha", 1.0))
    y = node.decompose("Gemm", _real(node, 0), _real(node, 3, node.get("transB", 0)), *bias)
    return _rounded(node, y, 7) if node.optional(7) else y


@imports("QLinearAdd", "QLinearMul", integers="any", domains=[MICROSOFT], limits=_LIMITS)
def binary(node: OnnxNode) -> Operand:
    return _rounded(
        node, node.decompose(node.op_type.removeprefix("QLinear"), _real(node, 0), _real(node, 3)), 6
    )


@imports(
    "QLinearSigmoid",
    "QLinearLeakyRelu",
    "QLinearReduceMean",
    integers="any",
    domains=[MICROSOFT],
    limits=_LIMITS,
)
@imports(
    "QLinearAveragePool", "QLinearGlobalAveragePool", integers="any", domains=[MICROSOFT], limits=_LIMITS
)
def unary(node: OnnxNode) -> Operand:
    x, op = _real(node, 0), node.op_type.removeprefix("QLinear")
    order = (0, x.rank - 1, *range(1, x.rank - 1)) if node.get("channels_last", 0) else range(x.rank)
    y = node.decompose(op, node.transpose(x, order))
    return _rounded(node, node.transpose(y, np.argsort(order).tolist()) if y.rank == x.rank else y, 3)


@imports("QLinearSoftmax", integers="any", domains=[MICROSOFT], limits=_LIMITS)
def softmax(node: OnnxNode) -> Operand:
    as_of = dataclasses.replace(node, opset=node.get("opset", node.opset))
    return _rounded(node, as_of.decompose("Softmax", _real(node, 0)), 3)


@imports("QLinearConcat", integers="any", domains=[MICROSOFT], limits=_LIMITS)
def concat(node: OnnxNode) -> Operand:
    return _rounded(
        node, node.decompose("Concat", *(_real(node, i) for i in range(2, len(node.inputs), 3))), 0, 2
    )


@imports("QLinearWhere", integers="any", domains=[MICROSOFT], limits=_LIMITS)
def where(node: OnnxNode) -> Operand:
    return _rounded(node, node.decompose("Where", node.input(0), _real(node, 1), _real(node, 4)), 7, 1)

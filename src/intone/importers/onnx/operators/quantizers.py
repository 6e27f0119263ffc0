"""QuantizeLinear and DequantizeLinear.

A quantizer gives its codes as whole numbers. Dequantizing is an Add and a Mul, which only change an encoding.
"""

import math

import numpy as np
import onnx_ir

from intone.core import channels, dims
from intone.core.channels import Array
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.graph import Tensor
from intone.graph.ops import UnsupportedError
from intone.graph.ops.quantizers import COUNT, Quantize
from intone.importers.onnx.node import MICROSOFT, OnnxNode, axis_in, imports

_CODE_RANGES = {
    f"{'' if signed else 'u'}int{bits}": (-signed << (bits - 1), (1 << (bits - signed)) - 1)
    for bits in (2, 4, 8, 16, 32)
    for signed in (False, True)
}
_LIMITS = "Constant scales and zero points; integer codes."


def quantized(node: OnnxNode, x: Operand, quantizer: Quantize, *constants: Array) -> Operand:
    """The codes."""
    arrays = [np.asarray(array, np.float32) for array in constants]
    if quantizer.mode != COUNT and not (np.isfinite(arrays[0]) & (arrays[0] != 0)).all():
        raise UnsupportedError("its scale is zero or not finite")
    x = node.expand(x, np.broadcast_shapes(*(array.shape for array in arrays if array.size > 1)))
    shape, arrays = x.shape, [_beside(array, x) for array in arrays]
    if (
        len(axes := channels.long_axes(*arrays)) > 1 and x.data is None
    ):  # blocks: then each element is a channel
        whole = (*[1] * axes[0], *ops.fixed(shape[axes[0] :]))
        x = node.reshape(x, (*shape[: axes[0]], math.prod(whole)))
        arrays = [_beside(np.broadcast_to(array, whole).ravel(), x) for array in arrays]
    x = x if x.data is None else constant(x.data.astype(np.float32), shape=x.shape)
    y = node.emit(quantizer, x, *map(constant, arrays))
    return node.reshape(Operand(y.tensor, y.shape, is_integer=True), shape)


def _beside(array: Array, x: Operand) -> Array:
    array = channels.compact(array)
    return array.reshape((1,) * (x.tensor.rank - array.ndim) + array.shape)


def dequantized(node: OnnxNode, codes: Operand, scale: Array, zero_point: Array) -> Operand:
    scale, zero_point = (channels.compact(np.asarray(x, np.float32)) for x in (scale, zero_point))
    scale, zero_point = (x.reshape(()) if x.size == 1 else x for x in (scale, zero_point))
    if codes.data is not None:
        reals = np.asarray((codes.data.astype(np.float64) - zero_point).astype(np.float32) * scale)
        # A zero point of a half, as of +1 and -1, leaves whole numbers at half the scale.
        step = np.abs(scale) / (2 if (zero_point % 1).any() else 1)
        if not dims.is_fixed(codes.shape):
            return constant(reals, shape=codes.shape)
        return Operand(Tensor.of(reals, grid=np.broadcast_to(step, reals.shape)), reals.shape)
    x = node.add(codes, constant(-zero_point)) if zero_point.any() else codes
    x = node.multiply(x, constant(scale)) if (scale != 1).any() else x
    return Operand(x.tensor, x.shape)


def code_range(dtype: str) -> tuple[int, int]:
    if dtype not in _CODE_RANGES:
        raise UnsupportedError(f"its codes are {dtype}, not integers")
    return _CODE_RANGES[dtype]


def _parameter(node: OnnxNode, position: int, what: str) -> Array:
    """One number, one for each position along the axis, or one for each block along it."""
    x = node.input(0)
    array = node.constant(position, what).astype(np.float32) if node.optional(position) else np.zeros(1)
    if array.size == 1:
        return array.reshape(())
    axis, block = axis_in(node.get("axis", 1), x.rank), node.get("block_size", 0)
    if block:
        shape = ops.fixed(x.shape)
        return np.broadcast_to(array.take(np.arange(shape[axis]) // block, axis), shape)
    return array.reshape([-1 if i == axis else 1 for i in range(x.rank)])


@imports("QuantizeLinear", integers="any", domains=("", MICROSOFT), limits=_LIMITS)
def quantize(node: OnnxNode) -> Operand:
    dtype = np.dtype(onnx_ir.DataType(node.get("output_dtype") or onnx_ir.DataType.UINT8).numpy())
    dtype = np.dtype(node.dtypes[2].numpy()) if node.optional(2) and node.dtypes[2] else dtype
    scale, zero_point = _parameter(node, 1, "scale"), _parameter(node, 2, "zero point")
    return quantized(node, node.input(0), Quantize(*code_range(dtype.name)), scale, zero_point)


@imports("DequantizeLinear", moves=True, domains=("", MICROSOFT), limits=_LIMITS)
def dequantize(node: OnnxNode) -> Operand:
    if (given := node.dtypes[0]) and not given.is_integer():
        raise UnsupportedError(f"its codes are {given.name.lower()}, not integers")
    return dequantized(node, node.input(0), _parameter(node, 1, "scale"), _parameter(node, 2, "zero point"))

"""ONNX Runtime's operators on weights of few bits, with a scale for each block."""

import numpy as np

from intone.core.channels import Array
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import MICROSOFT, OnnxNode, axis_in, imports
from intone.importers.onnx.operators.gathers import gathered
from intone.importers.onnx.operators.quantizers import dequantized

_BITS = 2, 4, 8
_LIMITS = "Constant weights and scales; integer codes of 2, 4 or 8 bits."
# What the codes of bitsandbytes stand for: tiny floats, and the quantiles of a normal distribution.
_FP4 = np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12
_NF4 = np.concatenate(
    [
        [-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0],
        [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0],
    ]
)


@imports("MatMulNBits", domains=[MICROSOFT], limits=f"{_LIMITS} Not prepacked.")
def matmul_n_bits(node: OnnxNode) -> Operand:
    node.refuse("a prepacked layout of weights", attributes=["weight_prepacked"])
    depth, count, bits = node.get("K"), node.get("N"), node.get("bits", 4)
    codes = _unpacked(node.constant(1, "weights").reshape(count, -1), bits)
    if codes.shape[1] < depth:
        raise UnsupportedError(f"it has fewer than {depth} weights for each output")
    scales = node.constant(2, "scales").reshape(count, -1)
    zeros = np.full(scales.shape, 1 << bits >> 1)
    if node.optional(3):
        zeros = node.constant(3, "zero points").reshape(count, -1)
        zeros = _unpacked(zeros, bits) if node.input(3).is_integer else zeros
    blocks = (
        node.constant(4, "groups")[:depth] if node.optional(4) else np.arange(depth) // node.get("block_size")
    )
    weights = dequantized(node, constant(codes[:, :depth].T), scales.T[blocks], zeros.T[blocks])
    y = node.decompose("MatMul", node.input(0), weights)
    return node.add(y, node.input(5)) if node.optional(5) else y


@imports("MatMulBnb4", domains=[MICROSOFT], limits="Constant weights and scales.")
def matmul_bnb4(node: OnnxNode) -> Operand:
    """Its levels are not evenly spaced, so the weights count as floats."""
    shape, levels = (node.get("N"), node.get("K")), {0: _FP4, 1: _NF4}[node.get("quant_type")]
    codes = _unpacked(node.constant(1, "weights").reshape(-1, 1), 4)[:, ::-1].ravel()[: shape[0] * shape[1]]
    scales = node.constant(2, "scales").ravel()[np.arange(len(codes)) // node.get("block_size")]
    weights = (levels[codes] * scales).reshape(shape)
    return node.decompose("MatMul", node.input(0), constant(weights.T if node.get("transB", 1) else weights))


@imports(
    "GatherBlockQuantized",
    integers="any",
    domains=[MICROSOFT],
    limits=f"{_LIMITS} A run-time index out of bounds picks the nearest end.",
)
def gather_blocks(node: OnnxNode) -> Operand:
    codes, scales, bits = node.constant(0, "table"), node.constant(2, "scales"), node.get("bits", 4)
    if not node.input(0).is_integer:
        raise UnsupportedError("its codes are not integers")
    is_packed = codes.dtype == np.uint8
    zeros = np.full(scales.shape, is_packed << bits >> 1)
    if node.optional(3):
        zeros = node.constant(3, "zero points")
        zeros = _unpacked(zeros, bits)[..., : scales.shape[-1]] if is_packed else zeros
    codes, axis = (
        _unpacked(codes, bits) if is_packed else codes,
        axis_in(node.get("quantize_axis", 1), codes.ndim),
    )
    blocks = np.arange(codes.shape[axis]) // node.get("block_size", 128)
    table = dequantized(node, constant(codes), scales.take(blocks, axis), zeros.take(blocks, axis))
    return gathered(node, table, axis_in(node.get("gather_axis", 0), table.rank), node.input(1))


def _unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, from the lowest bits of each byte up."""
    if bits not in _BITS:
        raise UnsupportedError("its codes must have 2, 4 or 8 bits")
    codes = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(codes).reshape(*packed.shape[:-1], -1)

"""Weights that have their codes already, fitted without loss to the codes that they multiply."""

import math

import numpy as np

from intone.core.channels import Array
from intone.graph import AnyNode, Node, ops
from intone.quantization.plan import Embedding, QParams, Weights, by_channel, input_scale

_FLOAT_TOP = 2**24  # a code this large has all of a float32's precision
_FEW_SLICES, _LEAST_WIDTH = 8, 4  # each slice costs a kernel


def exact_weights(node: Node[ops.Gemm], planned: Weights | None, reads: QParams) -> Weights:
    """Those that were `planned` to multiply reals, or else those that the model came with."""
    if planned:
        reals = planned.per_code()
        grid = np.broadcast_to(by_channel(planned.scales, planned.width, reals.shape[-1]), reals.shape)
        codes: Array | None = planned.codes
    else:
        assert node.inputs[1].grid is not None
        reals, grid = (
            node.op.matrix(node.inputs[1].constant.astype(np.float64)),
            node.op.matrix(node.inputs[1].grid),
        )
        codes = None if (given := node.inputs[1].codes()) is None else node.op.matrix(given)
    scales = grid * input_scale(reads, reals)
    depth, width = reals.shape[-1], _block(scales)
    is_sliced = (scales == scales[:, :, :1]).all() and (width >= _LEAST_WIDTH or depth <= _FEW_SLICES * width)
    if codes is None or not is_sliced:
        reals = reals * input_scale(reads, reals)
        scales, width = np.abs(reals).max((2, 3), keepdims=True) / _FLOAT_TOP, depth
        scales = np.where(scales, scales, scales.max() or 1.0)
        codes = np.rint(reals / scales)
    bias = node.inputs[2].constant.astype(np.float64)
    return Weights(reads, codes.astype(np.int64), scales[:, :, 0, ::width], width, bias, 8)


def _block(scales: Array) -> int:
    """The length of the blocks of channels that share a scale. The last one may be shorter."""
    changes = np.flatnonzero((scales[..., 1:] != scales[..., :-1]).any((0, 1, 2))) + 1
    return math.gcd(*changes.tolist()) or scales.shape[-1]


def exact_table(node: AnyNode) -> Embedding:
    table, grid = node.inputs[1].constant.astype(np.float64), node.inputs[1].grid
    assert grid is not None
    codes, scales = node.inputs[1].codes(), grid[0].astype(np.float64)
    if codes is None or (grid != scales).any():
        scales = np.full(len(scales), (np.abs(table).max() or 1.0) / _FLOAT_TOP)
        codes = np.rint(table / scales)
    return Embedding(codes.astype(np.int32), np.ones((1, 1), np.int16), scales, 32)

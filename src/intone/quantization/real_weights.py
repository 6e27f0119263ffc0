"""Weights that are rounded without samples: a recurrence's, and those that read a model's own codes."""

import dataclasses

import numpy as np

from intone.graph import AnyNode, matching, ops
from intone.quantization.options import LayerOptions
from intone.quantization.plan import REALS, Weights
from intone.quantization.weights import Layer, round_weights

_ROOM = 2**16 - 1  # for the magnitudes of one output's weights, so that its sum with a state fits 32 bits


def round_real_weights(node: AnyNode, options: LayerOptions, bits: int | None) -> Weights:
    if gemm := matching(node, ops.Gemm):
        options = dataclasses.replace(options, bias_correction="none")
        return round_weights(Layer(gemm, options, bits or 16, REALS, None, False), None)
    matrix = ops.Dense().matrix(node.inputs[2].constant[:, 0].astype(np.float64))
    size, scales = matrix.shape[-1], np.abs(matrix).max(3) / (2 ** ((bits or 16) - 1) - 1)
    if not bits:
        scales = np.clip(np.abs(matrix).sum(3) / max(_ROOM - size / 2, 1), scales, scales * 2**8)
    scales = np.where(scales, scales, scales.max() or 1.0)
    codes = np.rint(matrix / scales[..., None]).astype(np.int32)
    return Weights(REALS, codes, scales, size, np.zeros(1), bits or 16)

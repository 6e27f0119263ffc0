"""From one grid to another: interpolation, and the last step of a transposed convolution."""

import dataclasses
import functools
import math

import numpy as np

from intone.core import channels
from intone.core.encoding import Encoding
from intone.graph import Node
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers
from intone.quantization.plan import QParams

_WEIGHT_BITS = 14  # with codes of 16, the sum fits 32


@lowers(real.Resample)
def resample(build: Builder, node: Node[real.Resample], x: Quantized) -> Quantized:
    """Each result's weights sum to exactly 1, so a flat input stays flat and the zero point carries over."""
    axis, reals = node.op.axis, np.array(node.op.weights)
    x = build.one_scale(x) if x.encoding.axis == axis or x.codes.dtype.itemsize > 4 else x
    bits = next((n for n in range(_WEIGHT_BITS) if not (reals * 2**n % 1).any()), _WEIGHT_BITS)
    weights = np.diff(np.rint(np.cumsum(reals, 0) * 2**bits), axis=0, prepend=0)
    terms = []
    for indices, tap_weights in zip(node.op.indices, weights, strict=True):
        seen = build.apply(ops.Gather(axis), x.codes, build.integers(indices))
        terms.append(build.arithmetic(ops.Mul(), seen, channels.along(tap_weights, axis, seen.rank)))
    total = functools.reduce(functools.partial(build.apply, ops.Add()), terms)
    return Quantized(total, Encoding(x.scale / 2**bits, x.zero_point * 2**bits))


@lowers(real.Interleave)
def interleave(build: Builder, node: Node[real.Interleave], x: Quantized) -> Quantized:
    """The phases of a channel must share an encoding. Where the plan has one, they go straight to that."""
    rounding = build.plan.qparams.get(node.output)
    is_output = node.output in build.graph.results
    if not rounding or rounding.encoding.axis not in (None, 1) or is_output:
        rounding = _without_loss(build, node, x)
    before = rounding.encoding.moved(node.op.for_each_phase)
    assert before is not None
    x = build.round(x, dataclasses.replace(rounding, encoding=before))
    return Quantized(
        build.channels_last(x.codes, functools.partial(_interleaved, build, node)), rounding.encoding
    )


def _without_loss(build: Builder, node: Node[real.Interleave], x: Quantized) -> QParams:
    """Phases with one scale, as imported weights have, differ only by whole codes."""
    scales, reach = node.op.by_phase(x.scale), node.op.by_phase(x.extent()).max(0)
    is_shared = (scales == scales[0]).all(0)
    scale = np.where(is_shared, scales[0], np.maximum(scales.min(0), reach / 2**30))
    zero_point = np.where(is_shared, node.op.by_phase(x.zero_point)[0] % 1, 0.0)
    limit, rank = math.ceil((reach / scale).max()) + 2, node.output.rank
    return QParams(
        Encoding(*(channels.along(v, 1, rank) for v in (scale, zero_point))), -limit, limit, build.mode
    )


def _interleaved(build: Builder, node: Node[real.Interleave], x: Value) -> Value:
    (rows, *space, _), blocks, count = x.shape, node.op.blocks, node.output.shape[1]
    rank, first = len(space), node.op.phases_first
    x = build.apply(ops.Reshape((rows, *space, *((*blocks, count) if first else (count, *blocks)))), x)
    pairs = (axis for i in range(rank) for axis in (1 + i, 2 - first + rank + i))
    x = build.apply(ops.Transpose((0, *pairs, 1 + rank + rank * first)), x)
    x = build.apply(
        ops.Reshape((rows, *(n * block for n, block in zip(space, blocks, strict=True)), count)), x
    )
    shape = (rows, *node.output.shape[2:], count)
    cut = ops.Slice((0, *node.op.starts, 0), shape, (1,) * x.rank)
    return x if x.shape == shape else build.apply(cut, x)

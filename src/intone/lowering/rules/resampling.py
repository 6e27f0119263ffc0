"""From one grid to another: interpolation, and the last step of a transposed convolution."""

import dataclasses
import functools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from intone.core import channels
from intone.core.channels import Array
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
    axis, (weights, bits) = node.op.axis, _whole_weights(node.op.weights)
    factors = (build.beside(channels.along(row, axis, x.codes.rank), node.output.shape) for row in weights)
    return _blended(build, x, axis, zip(map(build.integers, node.op.indices), factors, strict=True), bits)


@lowers(real.Interpolate)
def interpolate(build: Builder, node: Node[real.Interpolate], x: Quantized) -> Quantized:
    op, (weights, bits) = node.op, _whole_weights(node.op.weights)
    places, count = build.line(*op.size, *op.line), weights.shape[1]
    elements = build.arithmetic(ops.Div(), places, count)
    phases = build.apply(ops.Sub(), places, build.arithmetic(ops.Mul(), elements, count))
    phases, taps = build.clamp(phases, 0, count - 1), []
    for offset, row in enumerate(weights, op.first):
        indices = build.clamp(build.arithmetic(ops.Add(), elements, offset), 0, x.shape[op.axis] - 1)
        factors = build.apply(ops.Gather(0), build.integers(row), phases)
        taps.append((indices, build.along(factors, op.axis, x.codes.rank)))
    return _blended(build, x, op.axis, taps, bits)


@lowers(real.Nearest)
def nearest(build: Builder, node: Node[real.Nearest], x: Quantized) -> Quantized:
    op = node.op
    indices = build.clamp(build.line(*op.size, *op.line), 0, x.shape[op.axis] - 1)
    return build.move(ops.Gather(op.axis), x, indices)


def _whole_weights(reals: ArrayLike) -> tuple[Array, int]:
    """Each result's sum to a power of two, so a flat input stays flat and the zero point carries over."""
    bits = next((n for n in range(_WEIGHT_BITS) if not (np.multiply(reals, 2**n) % 1).any()), _WEIGHT_BITS)
    return np.diff(np.rint(np.cumsum(reals, 0) * 2**bits), axis=0, prepend=0), bits


def _blended(
    build: Builder, x: Quantized, axis: int, taps: Iterable[tuple[Value, Value]], bits: int
) -> Quantized:
    x = build.one_scale(x) if x.encoding.axis == axis or x.codes.dtype.itemsize > 4 else x
    terms = (
        build.apply(ops.Mul(), build.apply(ops.Gather(axis), x.codes, indices), w) for indices, w in taps
    )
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

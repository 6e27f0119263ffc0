"""Pools, and reductions along axes."""

import numpy as np

from intone.core import channels, dims
from intone.ir import Value, ops
from intone.ir.ops.reductions import Kind
from intone.lowering.tflite.fixed_point import Multiplier
from intone.lowering.tflite.layer import Layer, axis_in, require_int32, rule
from intone.lowering.tflite.rescaling import requantized, rescaled
from intone.lowering.tflite.windows import window_of


def _pooled(layer: Layer) -> tuple[Value, ops.Window]:
    x = layer.operand(0, rank=4)
    window = window_of(layer, x.shape[1:3], (layer.option("filter_height"), layer.option("filter_width")))
    layer.expect((x.shape[0], *window.positions(x.shape), x.shape[3]))
    return x, window


@rule("MAX_POOL_2D")
def max_pool(layer: Layer) -> Value:
    x, window = _pooled(layer)
    return layer.clamped(layer.apply(ops.Pool("max", window, np.array([x.range.least])), x), *layer.clamp)


@rule("AVERAGE_POOL_2D")
def average_pool(layer: Layer) -> Value:
    """The codes' mean over what is not padding, with ties away from zero.

    A multiplier just over the reciprocal pushes each tie away from zero, and nothing else as far as a tie.
    """
    x, window = _pooled(layer)
    sums = layer.apply(ops.Pool("sum", window, np.array([0])), x)
    require_int32(sums.range, "a sum")
    starts = (
        np.arange(dims.most(count)) * stride - dims.most(before)
        for count, stride, before in zip(sums.shape[1:3], window.strides, window.before, strict=True)
    )
    rows, columns = (
        channels.compact(np.minimum(start + taps, size) - np.maximum(start, 0))
        for start, taps, size in zip(starts, window.kernel, dims.fixed(x.shape[1:3]), strict=True)
    )
    counts = np.outer(rows, columns)[None, :, :, None]
    shift = (2 * int(counts.max()) ** 2 * x.range.magnitude).bit_length()
    multipliers = (1 << shift) // counts + 1
    if counts.size > 1:
        sums, multipliers = layer.apply(ops.Mul(), sums, multipliers), np.array(1)
    return requantized(layer, sums, multiplier=multipliers, shift=shift, clamp=layer.clamp)


def _reduced(layer: Layer, kind: Kind) -> tuple[Value, int]:
    """With the number of terms."""
    x = layer.operand(0)
    axes = tuple(sorted({axis_in(axis, x.rank) for axis in layer.integers(1)}))
    y = layer.apply(ops.Reduce(kind, axes), x) if axes else x
    return y, dims.capacity(x.shape) // dims.capacity(y.shape)


@rule("REDUCE_MAX", "REDUCE_MIN")
def extreme(layer: Layer) -> Value:
    y, _ = _reduced(layer, "max" if layer.operator.name == "REDUCE_MAX" else "min")
    return layer.reshaped(y, layer.output.shape)


@rule("MEAN", "SUM")
def mean(layer: Layer) -> Value:
    (sums, count), source, result = _reduced(layer, "sum"), layer.coding(0), layer.result
    require_int32(sums.range, "a sum")
    by = Multiplier.of(source.scale / result.scale)
    if layer.operator.name == "MEAN":  # the division goes into the mantissa, and rounds down
        bits = np.minimum(count.bit_length() - 1, 31 + by.exponent)
        by = Multiplier((by.mantissa << bits) // count, by.exponent - bits)
    origin = source.zero_point * count
    y = rescaled(layer, sums, by, origin=origin, zero_point=result.zero_point, clamp=result.limits)
    return layer.reshaped(y, layer.output.shape)


@rule("ARG_MAX", "ARG_MIN", types=("int32", "int64"))
def position(layer: Layer) -> Value:
    """The first of equal codes."""
    x = layer.input(0)
    axis = axis_in(layer.integers(1, 1)[0], x.rank)
    best = layer.apply(ops.Reduce("max" if layer.operator.name == "ARG_MAX" else "min", (axis,)), x)
    size = dims.most(x.shape[axis])
    positions = channels.along(np.arange(size), axis, x.rank)
    candidates = layer.apply(ops.Select(), layer.apply(ops.Compare("equal"), x, best), positions, size - 1)
    return layer.reshaped(layer.apply(ops.Reduce("min", (axis,)), candidates), layer.output.shape)

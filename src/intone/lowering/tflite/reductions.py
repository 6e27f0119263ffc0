"""Pools, and reductions along axes."""

import numpy as np

from intone.core import channels, dims
from intone.ir import Value, ops
from intone.lowering.tflite.layer import Layer, require_int32, rule
from intone.lowering.tflite.rescaling import requantized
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

"""Resizes over height and width."""

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.ir import Value, ops
from intone.lowering.tflite.fixed_point import rounded
from intone.lowering.tflite.layer import Layer, require, rule
from intone.lowering.tflite.rescaling import requantized

_FRACTION_BITS = 10  # of a coordinate


def _sizes(layer: Layer) -> tuple[Value, list[tuple[int, int, int]]]:
    """The input, and each axis with its size before and after."""
    x, wanted = layer.operand(0, rank=4), layer.integers(1, 2)
    layer.expect((x.shape[0], *wanted, x.shape[3]))
    return x, list(zip((1, 2), dims.fixed(x.shape[1:3]), wanted, strict=True))


def _spans(layer: Layer, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if layer.option("align_corners") and new > 1 else (old, new)


@rule("RESIZE_NEAREST_NEIGHBOR")
def nearest(layer: Layer) -> Value:
    x, axes = _sizes(layer)
    for axis, old, new in axes:
        source, target = map(np.float32, _spans(layer, old, new))
        offset = np.float32(0.5 if layer.option("half_pixel_centers") else 0)
        places = (np.arange(new, dtype=np.float32) + offset) * (source / target)
        picks = rounded(places) if layer.option("align_corners") else np.floor(places)
        x = layer.apply(ops.Gather(axis), x, layer.constant(np.minimum(picks, old - 1).astype(np.int64)))
    return x


def _neighbours(layer: Layer, old: int, new: int) -> tuple[Array, Array, Array]:
    """For each position, the two that it lies between, and the weight of the second."""
    one, (source, target) = 1 << _FRACTION_BITS, _spans(layer, old, new)
    step = (one * source + target // 2) // target
    places = np.arange(new) * step + (step // 2 - one // 2 if layer.option("half_pixel_centers") else 0)
    lower, fraction = np.divmod(np.maximum(places, 0), one)
    require(lower.max() < old, "TFLite Micro reads past the end of its input at these sizes")
    return lower, np.minimum(lower + 1, old - 1), fraction


@rule("RESIZE_BILINEAR", types=("int8",))
def bilinear(layer: Layer) -> Value:
    x, axes = _sizes(layer)
    low, high, shift = x.range.least, x.range.most, 0
    for axis, old, new in axes:
        lower, upper, fraction = _neighbours(layer, old, new)
        unit = np.gcd.reduce(fraction, initial=1 << _FRACTION_BITS)  # fewer bits keep the first pass narrow
        total, second = (1 << _FRACTION_BITS) // int(unit), channels.along(fraction // unit, axis, 4)
        terms = (
            layer.apply(ops.Mul(), layer.apply(ops.Gather(axis), x, layer.constant(picks)), weights)
            for picks, weights in ((lower, total - second), (upper, second))
        )
        x, shift = layer.apply(ops.Add(), *terms), shift + total.bit_length() - 1
    return requantized(layer, x, shift=shift, clamp=(low, high), ties="away")

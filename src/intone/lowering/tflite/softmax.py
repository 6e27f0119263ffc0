"""Softmax along the last axis."""

from collections.abc import Callable

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.ir import Interval, Value, ops
from intone.lowering.tflite import fixed_point
from intone.lowering.tflite.fixed_point import ONE, Multiplier, fixed, rounded
from intone.lowering.tflite.layer import QUANTIZED, Layer, limits_of, require, require_int32, rule
from intone.lowering.tflite.rescaling import high_product, requantized, rescaled

_DIFFERENCE_BITS, _SUM_BITS = 5, 12  # integer bits
_EXP_SPAN = 10  # below the greatest input, of the table for int16


@rule(
    "SOFTMAX",
    limits="Also from int8 to int16. Where 512 or more int8 inputs tie for the greatest, or nearly, "
    "TFLite Micro's shift is undefined, and each result is the least code.",
)
def softmax(layer: Layer) -> Value:
    x = layer.input(0)
    require(layer.tensor(0).dtype in QUANTIZED, "its input must be int8 or int16")
    below = layer.apply(ops.Sub(), layer.apply(ops.Reduce("max", (x.rank - 1,)), x), x)
    below = layer.clamped(below, 0, below.range.most)
    return (_of_bytes if layer.coding(0).dtype == "int8" else _of_words)(layer, below)


def _sum(layer: Layer, x: Value, least: int) -> Value:
    """The greatest input adds `least`. Long before a sum outgrows 32 bits, every result is 0."""
    return layer.clamped(layer.apply(ops.Reduce("sum", (x.rank - 1,)), x), least, ONE)


def _normalized(layer: Layer, total: Value) -> tuple[Value, Value]:
    """Its number of bits, and the same bits shifted to fill 31."""
    length = layer.apply(ops.BitLength(), total)
    shifted = layer.apply(ops.Shift("left"), total, layer.apply(ops.Sub(), 31, length))
    return length, layer.clamped(shifted, 2**30, ONE)


def _divided(layer: Layer, x: Value, bits: Value, zero_point: int, clamp: tuple[int, int]) -> Value:
    """By `2**bits`, with ties up: it shifts by all but one bit, and then rounds that one off."""
    doubled = layer.apply(ops.Shift("right"), x, layer.clamped(layer.plus(bits, -1), 0, 31))
    return requantized(layer, doubled, shift=1, zero_point=zero_point, clamp=clamp)


def _exponentials(layer: Layer) -> Array:
    """For each distance below the greatest code, up to the first that gives 0."""
    real = float(layer.option("beta")) * layer.coding(0).scale * 2 ** (31 - _DIFFERENCE_BITS)
    require(real > 1, "beta times its input's scale is too small")
    by = Multiplier.of(min(real, ONE))
    distances = np.arange(min(fixed_point.input_radius(_DIFFERENCE_BITS, by.exponent.item()), 255) + 1)
    table = fixed_point.exp_of_negative(by.times(-distances), _DIFFERENCE_BITS)
    return np.append(table, 0)[:256]


def _of_bytes(layer: Layer, below: Value) -> Value:
    """Each exponential comes from a table, and the reciprocal of their sum from Newton's iteration."""
    low, high = layer.result.limits
    table = _exponentials(layer)
    # An exponential this small adds nothing to the sum, and its own result is 0.
    table = np.append(table[table >= 1 << (_SUM_BITS - 1)], 0)[:256]
    powers = layer.apply(ops.Lookup(table.astype(np.int32)), layer.clamped(below, 0, len(table) - 1))
    total = _sum(layer, requantized(layer, powers, shift=_SUM_BITS), fixed(1, _SUM_BITS))
    length, half = _normalized(layer, total)
    shares = high_product(layer, powers, _reciprocal(layer, half))
    return _divided(
        layer, shares, layer.plus(length, _SUM_BITS - 1 - (high - low).bit_length()), low, (low, high)
    )


def _reciprocal(layer: Layer, half: Value) -> Value:
    """1 / (2 * half), for a half from 1/2 to 1. The error starts within 1/17, and each step squares it."""
    y = requantized(
        layer,
        half,
        multiplier=fixed_point.RECIPROCAL_SLOPE,
        shift=31,
        zero_point=fixed_point.RECIPROCAL_START,
    )
    for _ in range(fixed_point.RECIPROCAL_STEPS):
        error = layer.apply(ops.Sub(), fixed(1, 2), high_product(layer, half, y))
        error = layer.clamped(error, fixed(-1 / 16, 2), fixed(1 / 16, 2))
        y = layer.apply(ops.Add(), y, layer.apply(ops.Mul(), high_product(layer, y, error), 4))
    # Doubling saturates.
    at_most_half = layer.clamped(y, 0, 2**30)
    return layer.apply(ops.Add(), at_most_half, layer.clamped(at_most_half, 0, 2**30 - 1))


def _interpolated(
    layer: Layer, place: Value, function: Callable[[Array], Array], span: int, zero: int
) -> Value:
    """A function on reals whose 65536 codes have that span and zero point, in 32768ths. `place` starts at 0.

    TFLite fills the table in float32, and moves each entry by half of the error in the middle of its step.
    """
    scale, limits = np.float32(span) / np.float32(65535), np.array(limits_of("int16"), np.float32)
    first, last = scale * (limits - np.float32(zero))
    lowest, highest = np.float32(2) / np.float32(65535) * limits
    step, factor = (last - first) / np.float32(512), np.float32(65536) / (highest - lowest)
    knots = first + np.arange(513, dtype=np.float32) * step
    values, middles = function(knots) * factor, function(knots[:-1] + step / 2) * factor
    samples = rounded(values[:-1])
    errors = rounded((values[1:] + samples.astype(np.float32)) / 2) - rounded(middles)
    table = np.append(samples - rounded(errors / 2), rounded(function(last) * factor))
    return layer.apply(ops.Lookup(np.minimum(table, 2**15 - 1).astype(np.int16), 7), place)


def _exp(reals: Array) -> Array:
    return np.asarray(np.exp(reals.astype(np.float64)), np.float32)


def _of_words(layer: Layer, below: Value) -> Value:
    """Both the exponentials and the reciprocal of their sum are interpolated in tables."""
    require(layer.output.dtype == "int16" and not layer.result.zero_point, "its result must be int16, from 0")
    by = Multiplier.of(layer.coding(0).scale * float(layer.option("beta")) / (_EXP_SPAN / 65535))
    require(by.mantissa.item() >= 0, "its beta is negative")
    place = rescaled(layer, layer.apply(ops.Sub(), 0, below), by, zero_point=2**16 - 1, clamp=(0, 2**16 - 1))
    powers = _interpolated(layer, place, _exp, _EXP_SPAN, zero=2**15 - 1)
    require_int32(Interval(0, powers.range.most * dims.most(below.shape[-1])), "its sum")
    length, normalized = _normalized(layer, _sum(layer, powers, 2**14))
    place = requantized(layer, normalized, origin=2**30, shift=14, clamp=(0, 2**16 - 1))
    reciprocal = _interpolated(layer, place, lambda reals: 1 / (1 + reals), 1, zero=-(2**15))
    product = layer.apply(ops.Mul(), powers, reciprocal)
    return _divided(layer, product, layer.plus(length, -1), 0, (0, 2**15 - 1))

"""Softmax along the last axis."""

import numpy as np

from intone.core.channels import Array
from intone.ir import Value, ops
from intone.lowering.tflite import fixed_point
from intone.lowering.tflite.fixed_point import ONE, Multiplier, fixed
from intone.lowering.tflite.layer import Layer, require, rule
from intone.lowering.tflite.rescaling import high_product, requantized

_DIFFERENCE_BITS, _SUM_BITS = 5, 12  # integer bits


@rule("SOFTMAX")
def softmax(layer: Layer) -> Value:
    x = layer.input(0)
    below = layer.apply(ops.Sub(), layer.apply(ops.Reduce("max", (x.rank - 1,)), x), x)
    below = layer.clamped(below, 0, below.range.most)
    return _of_bytes(layer, below)


def _sum(layer: Layer, x: Value, least: int) -> Value:
    """The greatest input adds `least`. Long before a sum outgrows 32 bits, every result is 0."""
    return layer.clamped(layer.apply(ops.Reduce("sum", (x.rank - 1,)), x), least, ONE)


def _exponentials(layer: Layer) -> Array:
    """For each distance below the greatest code, up to the first that gives 0."""
    real = float(layer.option("beta")) * float(layer.coding(0).scale) * 2 ** (31 - _DIFFERENCE_BITS)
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
    length = layer.apply(ops.BitLength(), total)
    half = layer.apply(ops.Shift("left"), total, layer.apply(ops.Sub(), 31, length))
    shares = high_product(layer, powers, _reciprocal(layer, layer.clamped(half, 2**30, ONE)))
    # To round, it shifts by all but one bit, and then by that one.
    excess = layer.plus(length, _SUM_BITS - 2 - (high - low).bit_length())
    doubled = layer.apply(ops.Shift("right"), shares, layer.clamped(excess, 0, 31))
    return requantized(layer, doubled, shift=1, zero_point=low, clamp=(low, high))


def _reciprocal(layer: Layer, half: Value) -> Value:
    """1 / (2 * half), for a half from 1/2 to 1. The error starts at 1/17 at most, and each step squares it."""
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

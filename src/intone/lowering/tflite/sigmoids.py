"""The logistic function and tanh."""

import math

import numpy as np

from intone.core.channels import Array
from intone.ir import Value, ops
from intone.lowering.tflite import fixed_point
from intone.lowering.tflite.fixed_point import ONE, Multiplier, fixed, rounded, shifted_left, shifted_right
from intone.lowering.tflite.layer import Layer, require, rule
from intone.lowering.tflite.rescaling import requantized

_BYTE_BITS = 4  # integer bits of a byte once it is rescaled
GATE_EXPONENT = -12  # of the scale of int16 inputs that need no rescaling


@rule("LOGISTIC", "TANH")
def sigmoid(layer: Layer) -> Value:
    x, is_tanh = layer.operand(0), layer.operator.name == "TANH"
    source = layer.coding(0)
    if source.dtype == "int8":
        return layer.tabulated(x, lambda codes: _of_bytes(codes - source.zero_point, source.scale, is_tanh))
    require(not source.zero_point, "its int16 input has a zero point")
    left = exponent_of(source.scale) - GATE_EXPONENT
    is_power = abs(math.log2(source.scale) - exponent_of(source.scale)) < 1e-3
    if is_power and 0 <= left <= is_tanh:
        multiplier, shift = 3 << left, 0
    else:
        real = source.scale * 3 * 2**-GATE_EXPONENT
        shift = next((bits for bits in range(31) if real * 2**bits > 32767 / 2), 31)
        multiplier = int(real * 2**shift)
        require(0 < multiplier < 2**15, "its input's scale is out of range")
    return (tanh if is_tanh else logistic)(layer, x, multiplier, shift)


def exponent_of(scale: float) -> int:
    """Of the nearest power of two."""
    return int(rounded(math.log2(scale)))


def _of_bytes(x: Array, scale: float, is_tanh: bool) -> Array:
    by = Multiplier.of(scale * 2 ** (31 - _BYTE_BITS))
    require(by.exponent.item() >= 0 and by.mantissa.item(), "its input's scale is too small")
    radius = fixed_point.input_radius(_BYTE_BITS, by.exponent.item())
    real = by.times(np.clip(x, -radius, radius))
    # tanh takes the exponential of twice the number, which is the same bits with one more before the point.
    share = fixed_point.two_over_one_plus(fixed_point.exp_of_negative(-np.abs(real), _BYTE_BITS + is_tanh))
    if is_tanh:
        y = shifted_right(np.sign(real) * shifted_left(share - fixed(1, 2), 2), 24)
    else:
        upper = np.where(real == 0, fixed(1 / 2), shifted_left(share, 1))
        y = shifted_right(np.where(real < 0, ONE - upper, upper), 23) - 128
    return np.where(x <= -radius, -128, np.where(x >= radius, 127, np.clip(y, -128, 127)))


def _knots() -> Array:
    """TFLite's table of the logistic function, in 65536ths at each 24th.

    Each entry is moved by half of what a straight line to the next one errs by in the middle.
    """
    here, middle, following = (65536 / (1 + np.exp(-(np.arange(255) + part) / 24)) for part in (0, 0.5, 1))
    return np.append(rounded(here - ((here + following) / 2 - middle) / 2), [65535, 65535]).astype(np.int32)


def _upper_half(layer: Layer, x: Value, table: Array, fraction_bits: int) -> Value:
    """Interpolated at the magnitude. The last entry is there only to interpolate towards."""
    place = layer.clamped(layer.magnitude(x), 0, (len(table) - 2) << fraction_bits)
    return layer.apply(ops.Lookup(table, fraction_bits), place)


def _mirrored(layer: Layer, x: Value, y: Value, total: int) -> Value:
    is_negative = layer.apply(ops.Compare("less"), x, 0)
    return layer.apply(ops.Select(), is_negative, layer.apply(ops.Sub(), total, y), y)


def logistic(layer: Layer, x: Value, multiplier: int = 3, shift: int = 0) -> Value:
    """From int16 to 32768ths. The multiplier and the shift bring the input to 12288ths."""
    x = requantized(layer, x, multiplier=multiplier, shift=shift)
    fine = _upper_half(layer, x, _knots()[:-1] << 9, 9)
    return _mirrored(layer, x, requantized(layer, fine, shift=10, clamp=(0, 2**15 - 1)), 2**15)


def tanh(layer: Layer, x: Value, multiplier: int = 3, shift: int = 0) -> Value:
    """As `logistic`, since tanh(x) = 2 * logistic(2 * x) - 1."""
    x = requantized(layer, x, multiplier=multiplier, shift=shift)
    return _mirrored(layer, x, _upper_half(layer, x, _knots() - 2**15, 8), 0)

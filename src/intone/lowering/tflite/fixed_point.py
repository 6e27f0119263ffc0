"""TFLite's fixed-point arithmetic on known numbers, which fills tables.

A number with `n` integer bits is an int32 whose unit is `2**(n - 31)`. Arrays are int64, so nothing wraps.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from intone.core.channels import Array

ONE = 2**31 - 1  # as near as a number without integer bits comes
# Newton's iteration for 1/d starts from 48/17 - 32/17 * d. Both have 2 integer bits.
RECIPROCAL_START, RECIPROCAL_SLOPE, RECIPROCAL_STEPS = 1515870810, -1010580540, 3


def rounded(reals: ArrayLike) -> Array:
    """C's round(), whose ties go away from zero."""
    reals = np.asarray(reals, np.float64)
    whole = np.trunc(reals)
    return np.asarray(whole + np.sign(reals) * (np.abs(reals - whole) >= 0.5))


def fixed(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))


def high_product(a: Array | int, b: Array | int) -> Array:
    """Of two fixed-point numbers. Its integer bits are the sum of theirs, and ties go up."""
    return np.asarray(np.minimum((np.multiply(a, b, dtype=np.int64) + (1 << 30)) >> 31, ONE))


def shifted_right(x: Array, bits: Array | int) -> Array:
    """Ties go away from zero."""
    return np.asarray(np.sign(x) * ((np.abs(x) + ((1 << bits) >> 1)) >> bits))


def shifted_left(x: Array, bits: int) -> Array:
    return np.asarray(np.clip(x << bits, -ONE - 1, ONE))


@dataclass(frozen=True)
class Multiplier:
    """The real `mantissa * 2**(exponent - 31)`: one, or one for each channel."""

    mantissa: Array
    exponent: Array

    @staticmethod
    def of(reals: ArrayLike) -> "Multiplier":
        """A real under 2**-32 becomes 0."""
        fraction, exponent = np.frexp(np.array(reals, np.float64, ndmin=1))
        mantissa = rounded(fraction * 2**31).astype(np.int64)
        carries = mantissa == 2**31
        mantissa, exponent = np.where(carries, 2**30, mantissa), exponent.astype(np.int64) + carries
        return Multiplier(np.where(exponent < -31, 0, mantissa), np.where(exponent < -31, 0, exponent))

    @property
    def short_mantissa(self) -> Array:
        """Rounded to 15 bits."""
        return np.asarray(np.minimum((self.mantissa + (1 << 15)) >> 16, 2**15 - 1))

    @property
    def left(self) -> Array:
        return np.maximum(self.exponent, 0)

    @property
    def right(self) -> Array:
        return np.maximum(-self.exponent, 0)

    def times(self, x: Array) -> Array:
        """In two roundings."""
        return shifted_right(high_product(x << self.left, self.mantissa), self.right)


def input_radius(integer_bits: int, left_shift: int) -> int:
    """The greatest difference of codes that still has so few integer bits once it is rescaled."""
    return math.floor(math.ldexp((1 << integer_bits) - 1, 31 - integer_bits - left_shift))


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """Taylor's series about -1/8 covers the last quarter, and each higher bit is one more factor."""
    quarter = 1 << (29 - integer_bits)
    part = (x & (quarter - 1)) - quarter
    t = (part << integer_bits) + fixed(1 / 8)
    square = high_product(t, t)
    cubic = shifted_right(high_product(square, square), 2) + high_product(square, t)
    series = t + shifted_right(high_product(cubic, fixed(1 / 3)) + square, 1)
    y = fixed(math.exp(-1 / 8)) + high_product(fixed(math.exp(-1 / 8)), series)
    for bit in range(integer_bits + 2):
        y = np.where((part - x) & (quarter << bit), high_product(y, fixed(math.exp(-(2.0**bit) / 4))), y)
    return np.where(x == 0, ONE, y)


def two_over_one_plus(x: Array) -> Array:
    """For x from 0 to 1. The result has 2 integer bits."""
    half = (x + ONE + 1) >> 1
    y = RECIPROCAL_START + high_product(half, RECIPROCAL_SLOPE)
    for _ in range(RECIPROCAL_STEPS):
        y = y + shifted_left(high_product(y, fixed(1, 2) - high_product(half, y)), 2)
    return y


def inverse_root(x: Array) -> Multiplier:
    """Of whole numbers from 1 to 2**27, by Newton's iteration with 3 integer bits."""
    pairs = (31 - np.frexp(x)[1].astype(np.int64)) // 2 - 1  # of bits, that bring each to [2**27, 2**29)
    half = shifted_right(x << 2 * pairs >> 1, 1)
    y = np.full_like(x, fixed(1, 3))
    for _ in range(5):
        cube = shifted_left(high_product(high_product(y, y), y), 6)
        y = shifted_left(high_product(fixed(3 / 2, 3), y) - high_product(half, cube), 3)
    mantissa = high_product(y, fixed(math.sqrt(1 / 2))) << np.maximum(pairs - 11, 0)
    return Multiplier(np.where(x == 1, ONE, mantissa), np.minimum(pairs - 11, 0))

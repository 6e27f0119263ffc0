"""TFLite's products with a real multiplier, as requantizes."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from intone.core import channels
from intone.core.channels import Array
from intone.ir import Interval, Value, ops
from intone.ir.interval import exact
from intone.ir.ops.rescaling import Ties
from intone.lowering.tflite.fixed_point import Multiplier
from intone.lowering.tflite.layer import Layer, limits_of, require, require_int32

_INT32 = limits_of("int32")


def requantized(
    layer: Layer,
    x: Value,
    *,
    origin: ArrayLike = 0,
    multiplier: ArrayLike = 1,
    offset: ArrayLike = 0,
    shift: ArrayLike = 0,
    zero_point: int = 0,
    clamp: tuple[int, int] = _INT32,
    ties: Ties = "up",
) -> Value:
    """Lists of numbers lie along the last axis."""
    constants = (x.range.least, x.range.most, origin, multiplier, offset, shift, zero_point, *clamp)
    lo, hi, start, factor, addend, bits, zero, low, high = (channels.along(k, -1, x.rank) for k in constants)
    return layer.apply(ops.Requantize(lo, hi, start, factor, addend, bits, zero, low, high, ties), x)


def _centred(x: Value, origin: ArrayLike) -> Interval:
    bounds, centre = x.range.on(x.rank - 1), exact(channels.along(origin, -1, x.rank))
    return Interval(bounds.low - centre, bounds.high - centre)


def _scaled(bounds: Interval, factors: Array, rank: int) -> Interval:
    factors = exact(channels.along(factors, -1, rank))
    return Interval.spanning(bounds.low * factors, bounds.high * factors)


def rescaled(
    layer: Layer,
    x: Value,
    by: Multiplier,
    *,
    origin: ArrayLike = 0,
    finer: int = 0,
    zero_point: int = 0,
    clamp: tuple[int, int] = _INT32,
) -> Value:
    """`(x - origin) * 2**finer * by + zero_point`, as TFLite rescales 32 bits.

    It keeps the upper half of the product with the mantissa, with ties up, and shifts that with ties away
    from zero. Where either rounding is idle, or no negative number counts, one requantize does both.
    """
    left, centred = by.left + finer, _centred(x, origin)
    require(left.max() < 31, "its scales are too far apart")
    require_int32(_scaled(centred, 1 << left, x.rank), "what it rescales")
    first, last = 31 - left, functools.partial(requantized, layer, zero_point=zero_point, clamp=clamp)
    is_positive = clamp[0] >= zero_point or _scaled(centred, by.mantissa, x.rank).least >= 0
    ties: Ties = "away" if by.right.any() and not is_positive else "up"
    if not (by.mantissa % (1 << first)).any():
        return last(x, origin=origin, multiplier=by.mantissa >> first, shift=by.right, ties=ties)
    if ties == "up":
        offset = np.where(by.right > 0, 1 << (first - 1), 0)
        return last(x, origin=origin, multiplier=by.mantissa, offset=offset, shift=first + by.right)
    upper = requantized(layer, x, origin=origin, multiplier=by.mantissa, shift=first)
    return last(upper, shift=by.right, ties="away")


def rescaled_long(
    layer: Layer, x: Value, by: Multiplier, *, origin: ArrayLike, zero_point: int = 0, clamp: tuple[int, int]
) -> Value:
    """As TFLite rescales 64 bits: the mantissa is cut to 15 bits, and it rounds once."""
    require(by.exponent.max() < 15, "its scales are too far apart")
    mantissa, shift = by.short_mantissa, 15 - by.exponent
    product, bits = _scaled(_centred(x, origin), mantissa, x.rank), exact(channels.along(shift, -1, x.rank))
    require_int32(Interval(product.low >> bits, (product.high >> bits) + 1), "its result")
    return requantized(
        layer, x, origin=origin, multiplier=mantissa, shift=shift, zero_point=zero_point, clamp=clamp
    )


def high_product(layer: Layer, a: Value, b: Value) -> Value:
    return requantized(layer, layer.apply(ops.Mul(), a, b), shift=31)

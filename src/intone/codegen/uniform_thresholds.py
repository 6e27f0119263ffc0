"""A threshold whose limits are evenly spaced, as the requantize that gives the same counts in fewer steps."""

import dataclasses

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.ir import Interval, ops
from intone.ir.ops.rescaling import Ties

_FEWEST_LIMITS = 7  # fewer are compared as quickly
_MULTIPLIER_BITS = 31


def as_requantize(op: ops.Threshold, before: Interval) -> ops.Requantize | None:
    """From `x` to the number of limits that it reaches; None where no line passes through every step."""
    if len(op.limits) < _FEWEST_LIMITS or not before.fits("int32"):
        return None
    x = before.on(channels.axis_of(op.limits[0])) if op.limits[0].size > 1 else before.whole()
    least, most = x.low.astype(np.int64), x.high.astype(np.int64)
    limits = np.clip(op.limits, least, most + 1)
    is_step = (limits > least) & (limits <= most)
    lo = np.where(is_step, limits - 1, most).min(0)
    hi = np.maximum(np.where(is_step, limits, least).max(0), lo)
    # Both functions rise, so they agree everywhere if they do on either side of each limit.
    points = np.clip(np.concatenate([limits - 1, limits]), lo, hi)
    counts = sum((points >= limit for limit in limits), np.zeros(1, np.int64))
    for fit in (_narrow, _halves_to_even, _wide):
        line = dataclasses.replace(fit(points - lo, counts), lo=lo, hi=hi, origin=lo)
        if np.array_equal(line.evaluate([points], points.shape), counts):
            return line
    return None


def _narrow(x: Array, y: Array) -> ops.Requantize:
    return _line(x, y, np.array(_MULTIPLIER_BITS - (int(y.max()) + 1).bit_length()))


def _wide(x: Array, y: Array) -> ops.Requantize:
    return _line(x, y, _MULTIPLIER_BITS - 2 + _step_bits(x, y))


def _line(x: Array, y: Array, shift: Array) -> ops.Requantize:
    """For each channel, the line that comes closest to having `(x * multiplier + offset) >> shift == y`."""
    heights = (y - y.min(0)) << shift

    def spread(multiplier: Array) -> Array:
        return np.asarray(np.ptp(heights - x * multiplier, axis=0))

    high = np.minimum((heights.max(0) + (1 << shift)) // np.maximum(x.max(0), 1), 2**_MULTIPLIER_BITS - 1)
    low = np.zeros_like(high)
    for _ in range(_MULTIPLIER_BITS):  # the spread is convex in the multiplier
        middle = (low + high) // 2
        falls = (spread(middle + 1) < spread(middle)) & (middle < high)
        low, high = np.where(falls, middle + 1, low), np.where(falls, high, middle)
    offset = (heights - x * low).max(0) - (1 << shift >> 1)  # a requantize adds that half
    return _requantize(low, offset, shift, y.min(0))


def _halves_to_even(x: Array, y: Array) -> ops.Requantize:
    """Steps of a power of two whose ties go to even are one longer and one shorter in turn.

    The first step lies between 0 and 1, so its tie is 1 if that went up, and 0 if it went down.
    """
    shift = np.maximum(_step_bits(x, y), 1)
    half = 1 << shift - 1
    up = _requantize(np.array(1), -half - 1, shift, y.min(0) + 1, "even")
    went_up = (up.evaluate([x], x.shape) == y).all(0)
    return _requantize(np.array(1), np.where(went_up, -half - 1, half), shift, y.min(0) + went_up, "even")


def _step_bits(x: Array, y: Array) -> Array:
    """The logarithm of the mean step, rounded."""
    steps = np.maximum(x.max(0) - 1, 1) / np.maximum(np.ptp(y, axis=0) - 1, 1)
    return np.asarray(np.rint(np.log2(np.maximum(steps, 1))), np.int64)


def _requantize(
    multiplier: Array, offset: Array, shift: Array, zero_point: Array, ties: Ties = "up"
) -> ops.Requantize:
    zero, most = np.array(0), np.array(2**32)
    return ops.Requantize(zero, most, zero, multiplier, offset, shift, zero_point, zero, most, ties)

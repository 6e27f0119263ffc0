"""A threshold whose limits are evenly spaced, as the requantize that gives the same counts in fewer steps."""

import numpy as np

from intone import channels
from intone.channels import Array
from intone.ir import Interval, ops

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
    for shift in (_MULTIPLIER_BITS - (len(limits) + 1).bit_length(), _MULTIPLIER_BITS + 1):
        if line := _line(points - lo, counts, shift):
            multiplier, offset = line[0], line[1] - (1 << shift >> 1)  # a requantize rounds to nearest
            constants = (lo, hi, lo, multiplier, offset, shift, 0, 0, len(limits))
            return ops.Requantize(*map(np.asarray, constants))  # type: ignore[arg-type]
    return None


def _line(x: Array, y: Array, shift: int) -> tuple[Array, Array] | None:
    """For each channel, a multiplier and an offset with `(x * multiplier + offset) >> shift == y`."""

    def spread(multiplier: Array) -> Array:
        return np.asarray(np.ptp((y << shift) - x * multiplier, axis=0))

    high = np.minimum(((y.max(0) + 1) << shift) // np.maximum(x.max(0), 1), 2**_MULTIPLIER_BITS - 1)
    low = np.zeros_like(high)
    for _ in range(_MULTIPLIER_BITS):  # the spread is convex in the multiplier
        middle = (low + high) // 2
        falls = (spread(middle + 1) < spread(middle)) & (middle < high)
        low, high = np.where(falls, middle + 1, low), np.where(falls, high, middle)
    return (low, ((y << shift) - x * low).max(0)) if (spread(low) < 1 << shift).all() else None

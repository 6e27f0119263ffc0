"""A requantize that starts with the rounded upper half of a product, as those of TFLite do.

Arm's processors have one instruction for that, and no other needs 64-bit constants for it.
"""

from dataclasses import dataclass, replace

import numpy as np

from intone.core.channels import Array
from intone.ir import Interval, ops
from intone.ir.interval import exact

_BITS, _HALF = 31, 1 << 30


@dataclass(frozen=True)
class HighProduct:
    """`rest` reads `(((x - origin) << left) * multiplier + 2**30) >> 31`, which lies within `range`."""

    left: Array
    range: Interval
    rest: ops.Requantize

    @staticmethod
    def of(op: ops.Requantize, difference: Interval) -> "HighProduct | None":
        """`difference` bounds `x - origin`."""
        left, right = np.maximum(_BITS - op.shift, 0), np.maximum(op.shift - _BITS, 0)
        addend = (exact(op.offset) + (1 << exact(op.shift) >> 1) << exact(left)) - _HALF
        factors = [end << exact(left) for end in (difference.low, difference.high)]
        is_narrow = Interval.spanning(*factors).magnitude < _HALF and Interval.of(op.multiplier).fits("int32")
        if op.ties != "up" or not is_narrow or (addend % (1 << _BITS)).any():
            return None
        bounds = Interval.spanning(*(x * exact(op.multiplier) + _HALF >> _BITS for x in factors))
        rest = replace(
            op,
            lo=np.array(bounds.least),
            hi=np.array(bounds.most),
            origin=np.array(0),
            multiplier=np.array(1),
            offset=(addend >> _BITS) - (1 << exact(right) >> 1),
            shift=right,
        )
        is_short = rest.stage_bounds(bounds)["nudged"].fits("int32") and right.max() < 32
        return HighProduct(left, bounds, rest) if is_short else None

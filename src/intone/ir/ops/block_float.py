"""Block floating point: a row of wide numbers as 16-bit codes with one exponent, and the way back."""

import numpy as np
from numpy.typing import ArrayLike

from intone.core.channels import Array
from intone.ir.interval import Interval
from intone.ir.value import Value, require

LIMIT = 2**30 - 1  # of what these operators read and give, so that the sum of two fits 32 bits
WIDE = Interval(-LIMIT, LIMIT)
MOST_CODE = 2**15 - 1
MOST_TERMS = 1 << 16  # in a row


def check_rows(x: Value, length: int) -> None:
    require(x.range.magnitude <= LIMIT, f"its input's range {x.range} is not within {WIDE}")
    require(x.shape[-1] == length and length <= MOST_TERMS, "its input's rows have the wrong length")


def bit_length(x: Array) -> Array:
    """Of numbers that are not negative."""
    return np.asarray(np.searchsorted(1 << np.arange(63), x, side="right"), np.int64)


def narrowed(x: Array, budget: int) -> tuple[Array, Array]:
    """Each row over 2**exponent, rounded, and that exponent. It is the least that meets two limits.

    No code passes `MOST_CODE`. Before rounding, the magnitudes add up to less than `budget`, and rounding
    adds less than one to each. That bounds a product with the row, and every partial sum of it.
    """
    sizes = np.abs(x)
    excess = np.maximum(sizes.max(-1, keepdims=True) // MOST_CODE, sizes.sum(-1, keepdims=True) // budget)
    exponent = bit_length(excess)
    return (x + (1 << exponent >> 1)) >> exponent, exponent


def shifted(x: Array, amount: ArrayLike) -> Array:
    """`x * 2**amount`, rounded, and saturated at `LIMIT`. `x` is at most 2**30, and 30 bits is the most."""
    left, right = np.clip(amount, 0, 30), np.clip(np.negative(amount), 0, 30)
    return np.asarray(np.clip((x + (1 << right >> 1)) >> right, -(LIMIT >> left), LIMIT >> left) << left)

"""A power of two in integers, for attention and for sampling."""

import numpy as np

from intone.core.channels import Array

EXP2_TERMS = (22654, 7551, 1282)  # of 1 - f * (a - f * (b - f * c)), with 15 bits of fraction


def exp2(x: Array) -> Array:
    """`2**(23 - x / 2**16)` for x that is not negative, to about one part in 10,000."""
    (a, b, c), fraction = EXP2_TERMS, x & 0xFFFF
    slope = a - (fraction * (b - (fraction * c >> 16)) >> 16)
    return np.asarray((2**23 - (fraction * slope >> 8)) >> np.minimum(x >> 16, 31))

"""AVX2 multiplies bytes fastest if weights 2i and 2i+1 have a small sum: it adds their products in 16 bits.

The quantizer keeps to the limit where that costs little accuracy. The code generator checks it for itself.
"""


def pair_limit(largest_code: int) -> int:
    """On the magnitude of that sum, for activations from 0 to this code."""
    return (2**15 - 1) // max(largest_code, 1)


PAIR_LIMIT = pair_limit(255)

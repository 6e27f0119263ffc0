"""Packing small numbers into bytes, as files and kernels both hold them."""

import numpy as np

from intone.core.channels import Array


def pack_bits(fields: Array, bits: int) -> Array:
    """The low `bits` bits, up to 16, of each number, least significant first. Each row starts a new byte."""
    halves = fields.astype("<u2" if bits > 8 else "u1")[..., None].view(np.uint8)
    planes = np.unpackbits(halves, axis=-1, count=bits, bitorder="little")
    return np.packbits(planes.reshape(*fields.shape[:-1], -1), axis=-1, bitorder="little")

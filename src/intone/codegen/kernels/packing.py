"""Weights as a matrix, and in as few bits as they need, to be unpacked where they are used."""

from dataclasses import dataclass

import numpy as np

from intone.core.bits import pack_bits
from intone.core.channels import Array
from intone.ir import Value, ops


def weight_matrix(product: Value) -> Array:
    """[outputs, reduction], of a convolution or of a product with a constant matrix."""
    data = ops.data_of(product.inputs[1])
    assert data is not None
    return data.reshape(len(data), -1) if isinstance(product.op, ops.Conv) else data.T


@dataclass(frozen=True)
class BitFields:
    """A weight is `base` plus a field of `bits` bits. Fields fill each byte from its lowest bit."""

    bits: int
    base: int

    @staticmethod
    def of(weights: Array) -> "BitFields":
        least = int(weights.min())
        return BitFields(max(1, (int(weights.max()) - least).bit_length()), least)

    def bytes_of(self, count: int) -> int:
        return -(-count * self.bits // 8)

    def pack(self, weights: Array, run: int) -> Array:
        """Each run of weights starts a new byte."""
        fields = weights.astype(np.int64 if weights.itemsize > 2 else np.int32) - self.base
        return pack_bits(fields.reshape(-1, run), self.bits).reshape(-1)

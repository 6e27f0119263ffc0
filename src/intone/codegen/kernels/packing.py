"""Weights that stay in as few bits as they need, and are unpacked where they are used."""

from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array


@dataclass(frozen=True)
class Fields:
    """A weight is `base` plus a field of `bits` bits. Fields fill each byte from its lowest bit."""

    bits: int
    base: int

    @staticmethod
    def of(weights: Array) -> "Fields":
        least = int(weights.min())
        return Fields(max(1, (int(weights.max()) - least).bit_length()), least)

    def bytes_of(self, count: int) -> int:
        return -(-count * self.bits // 8)

    def pack(self, weights: Array, run: int) -> Array:
        """Each run of weights starts a new byte."""
        fields = (weights.astype(np.int64 if weights.itemsize > 2 else np.int32) - self.base).astype(np.uint8)
        planes = np.unpackbits(fields.reshape(-1, run, 1), axis=2, count=self.bits, bitorder="little")
        return np.packbits(planes.reshape(len(planes), -1), axis=1, bitorder="little").reshape(-1)

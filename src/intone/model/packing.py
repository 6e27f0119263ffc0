"""Constants in as few bits as they need."""

import math
from dataclasses import dataclass

import numpy as np

from intone.core.bits import pack_bits
from intone.core.channels import Array, Ints
from intone.ir import Interval
from intone.ir.value import check_shape, require

_WORTH_PACKING = 256  # bytes saved; a packed array has a longer description


@dataclass(frozen=True)
class Packed:
    """Element `i` is `base` plus `step` times bits `i * bits` and up of `data`, least significant first.

    The base is one number, or one for each position along the first or the last axis: that is how
    affine weights, less their zero points, keep their width. The step is 2 for +1 and -1.
    """

    shape: tuple[int, ...]
    bits: int
    base: Ints
    data: Ints
    step: int = 1

    def unpack(self) -> Array:
        count = math.prod(self.shape)
        check_shape(self.shape)
        whole = 1 <= self.bits <= 16 and self.step in (1, 2) and self.data.dtype == np.uint8
        require(whole and self.data.shape == (-(-count * self.bits // 8),), "a packed constant is malformed")
        base = self.base
        fits = base.ndim == len(self.shape) and all(
            n in (1, m) for n, m in zip(base.shape, self.shape, strict=True)
        )
        require(
            (base.shape == (1,) or fits) and Interval.of(base).fits("int16"), "a packed base is malformed"
        )
        planes = np.unpackbits(self.data.view(np.uint8), count=count * self.bits, bitorder="little").reshape(
            count, self.bits
        )
        array = np.zeros(count, np.int32)
        for bit in range(self.bits):
            array |= planes[:, bit].astype(np.int32) << bit
        array = array.reshape(self.shape) * self.step + base.astype(np.int32)
        return array.astype(Interval(array.min(), array.max()).dtype)


def pack(array: Array) -> Packed | None:
    """The smallest packed form, if it is smaller than the plain one."""
    if array.nbytes < _WORTH_PACKING or not Interval(array.min(), array.max()).fits("int16"):
        return None
    every, step = tuple(range(array.ndim)), 2 if (array & 1).all() else 1

    def form(axes: tuple[int, ...]) -> tuple[int, int, Array]:
        base = array.min(axes, keepdims=True)
        bits = max(
            1, int((array.max(axes, keepdims=True).astype(np.int32) - base).max() // step).bit_length()
        )
        return array.size * bits // 8 + base.nbytes, bits, base

    size, bits, base = min(map(form, (every, every[1:], every[:-1])), key=lambda candidate: candidate[0])
    if size + _WORTH_PACKING > array.nbytes:
        return None
    fields = (array.astype(np.int32) - base) // step
    return Packed(array.shape, bits, base, pack_bits(fields.ravel(), bits), step)

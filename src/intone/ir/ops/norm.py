"""RMSNorm and LayerNorm, of rows whose sizes differ by many orders of magnitude."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array, Ints
from intone.core.dims import Shape
from intone.ir.interval import Interval
from intone.ir.ops.block_float import WIDE, bit_length, check_rows
from intone.ir.value import Operator, Value, require

MOST_GAIN = 2**30 - 1
MOST_EPSILON = 2**60
SQUARED_BITS = 22  # so the squares of 2**16 numbers and epsilon add up within 62 bits


@dataclass(frozen=True, eq=False)
class Normalize(Operator):
    """`gains * x / sqrt(sum(x**2) + epsilon)` along the last axis, after taking out the mean if centred."""

    name = "normalize"
    gains: Ints
    epsilon: int
    is_centred: bool = False

    def shape(self, inputs: Sequence[Value]) -> Shape:
        check_rows(inputs[0], self.gains.size)
        fits = self.gains.ndim == 1 and self.gains.min() >= -MOST_GAIN and int(self.gains.max()) <= MOST_GAIN
        require(fits and 0 <= self.epsilon <= MOST_EPSILON, "a gain or its epsilon is out of range")
        return inputs[0].shape

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        """No number of a row is greater than the root, so `unit` is at most 2**30."""
        return WIDE

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        x = arrays[0] - arrays[0].sum(-1, keepdims=True) // shape[-1] if self.is_centred else arrays[0]
        down = np.maximum(bit_length(np.abs(x).max(-1, keepdims=True)) - SQUARED_BITS, 0)
        x = x >> down
        total = np.maximum(np.square(x).sum(-1, keepdims=True) + (self.epsilon >> 2 * down), 1)
        up = (62 - bit_length(total)) // 2
        root = np.asarray(np.frompyfunc(math.isqrt, 1, 1)(total << 2 * up), np.int64)  # 2**30 to 2**31
        unit = (x << up) * ((2**61 - 1) // root) >> 31
        return np.asarray((unit * self.gains.astype(np.int64) + 2**29) >> 30)

    def steps(self, inputs: Sequence[Value]) -> int:
        return 4

"""Winograd's transforms in exact integers: when they are exact, and when they pay.

Along one axis, `size` outputs come from `size + 2` inputs and as many products. The usual matrices have
fractions, so the weights' matrix here is a whole multiple of theirs, and the sums come out `factor` times
too large. Sums wrap, so only that result has to fit 32 bits. The factor's odd part is then removed by
multiplying with its inverse modulo 2^32, and the rest by a shift.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.codegen.kernels.dots import WORDS
from intone.codegen.kernels.gemm.tiles import Tile, choose_tile
from intone.codegen.operands import wrapped
from intone.codegen.targets import Target
from intone.core import dims
from intone.ir import Interval, Value, ops
from intone.ir.interval import exact

_MOST_KEPT_BYTES = 1280 << 10  # of transformed weights. More take longer to fetch than to transform again.
_CACHED_BYTES = 320 << 10  # of weights that stay in the second cache
_NEAR_BYTES = 48 << 10  # of transformed inputs in a block, beside such weights
_FAR_BYTES = 300 << 10  # beside others, which each block fetches again
_BYTES_PER_CYCLE = 6  # of weights, from the third cache

# To transform one vector, at each of its points.
_INPUT_CYCLES = 4
_OUTPUT_CYCLES = 2.5
_WEIGHT_CYCLES = 2

_BYTE = Interval(-128, 255)  # either half of a word


@dataclass(frozen=True)
class Line:
    """The transform along one axis. Its matrices for inputs and for sums are in winograd_transforms.h.j2."""

    size: int
    weights: tuple[tuple[int, int, int], ...]
    factor: int
    growth: int  # of an input's magnitude, at most

    @property
    def points(self) -> int:
        return self.size + 2


_LINES = (
    Line(2, ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)), factor=2, growth=2),
    Line(4, ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)), factor=24, growth=10),
)


@dataclass(frozen=True)
class Transform:
    """A way to cut a convolution's output into patches."""

    anchor: Value
    target: Target
    y: Line
    x: Line
    halves: int  # 2 where the upper and the lower byte of each input go apart, as two rows of terms

    @property
    def depth(self) -> int:
        return dims.most(self.anchor.inputs[0].shape[-1])

    @property
    def outputs(self) -> int:
        return dims.most(self.anchor.shape[-1])

    @property
    def points(self) -> int:
        return self.y.points * self.x.points

    @property
    def grid(self) -> tuple[int, int]:
        """An image's patches, down and across."""
        height, width = dims.fixed(self.anchor.shape[1:3])
        return -(-height // self.y.size), -(-width // self.x.size)

    @property
    def patches(self) -> int:
        return dims.capacity([self.anchor.shape[0], *self.grid])

    @cached_property
    def tile(self) -> Tile:
        return choose_tile(self.patches, self.outputs, WORDS, self.target, is_padded=True)

    @property
    def is_far(self) -> bool:
        """Whether its weights are too many to stay in the cache."""
        return 2 * self.points * self.depth * self.outputs > _CACHED_BYTES

    @property
    def keeps_weights(self) -> bool:
        """Whether they are transformed once, and not again for each block."""
        return 2 * self.points * self.depth * self.outputs <= _MOST_KEPT_BYTES

    @property
    def block(self) -> int:
        """The patches that are transformed at once: whole tiles, and about as many in each block."""
        tile_bytes = 2 * self.halves * self.points * self.tile.rows * self.depth
        most = max(1, (_FAR_BYTES if self.is_far else _NEAR_BYTES) // tile_bytes)
        tiles = -(-self.patches // self.tile.rows)
        blocks = -(-tiles // most)
        return -(-tiles // blocks) * self.tile.rows

    @cached_property
    def cycles(self) -> float:
        target, rows = self.target, self.halves * self.patches
        inputs, sums = -(-self.depth // (2 * target.lanes)), -(-self.outputs // target.lanes)
        step = self.halves * self.tile.work(self.patches, self.outputs, target, is_padded=True)
        step *= target.word_cycles
        if self.keeps_weights:
            step = max(step, WORDS.lane_bytes * self.outputs / _BYTES_PER_CYCLE)
        else:
            step += -(-self.patches // self.block) * sums * _WEIGHT_CYCLES * target.transform_cycles
        ends = rows * (inputs * _INPUT_CYCLES + sums * _OUTPUT_CYCLES) * target.transform_cycles
        return self.points * (step * -(-self.depth // WORDS.depth) + ends)

    @property
    def shift(self) -> int:
        factor = self.y.factor * self.x.factor
        return (factor & -factor).bit_length() - 1

    @property
    def inverse(self) -> int:
        return int(wrapped(exact(pow(self.y.factor * self.x.factor >> self.shift, -1, 2**32)), 32).item())

    def is_exact(self, x: Interval, weights: Interval, result: Interval) -> bool:
        """For inputs, or halves of them, and sums in these ranges."""
        growth = np.prod([np.abs(line.weights).sum(1).max() for line in (self.y, self.x)])
        return (
            x.magnitude * self.y.growth * self.x.growth < 2**15
            and weights.magnitude * int(growth) < 2**15
            and result.magnitude << self.shift < 2**31
        )


def choose_transform(anchor: Value, direct_cycles: float, target: Target) -> Transform | None:
    """The fastest exact one, if any beats the direct product."""
    conv, (x, weights) = anchor.op, anchor.inputs
    if not (target.transform_cycles and isinstance(conv, ops.Conv) and conv.groups == 1):
        return None
    is_dense = conv.window.kernel == (3, 3) and max(conv.window.strides + conv.window.dilations) == 1
    if not (is_dense and x.dtype.itemsize <= 2 and Interval.of(conv.pad_value).fits(x.dtype)):
        return None
    ranges = {1: (conv.window.seen(x, conv.pad_value), weights.range, anchor.range)}
    if x.dtype.itemsize == 2 and (data := ops.data_of(weights)) is not None:
        most = _BYTE.most * max(int(np.abs(own.astype(np.int64)).sum()) for own in data)
        ranges[2] = _BYTE, weights.range, Interval(-most, most)
    every = (Transform(anchor, target, *own) for own in itertools.product(_LINES, _LINES, ranges))
    usable = [own for own in every if own.is_exact(*ranges[own.halves]) and own.cycles < direct_cycles]
    return min(usable, key=lambda own: own.cycles, default=None)

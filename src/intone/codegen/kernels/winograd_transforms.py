"""Winograd's transforms in exact integers: when they are exact, and when they pay.

Along one axis, `size` outputs come from `size + 2` inputs and as many products. The usual matrices have
fractions, so the weights' matrix here is a whole multiple of theirs, and the sums come out `factor` times
too large. Sums wrap, so only that result has to fit 32 bits. The factor's odd part is then removed by
multiplying with its inverse modulo 2^32, and the rest by a shift.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from intone.codegen.kernels.gemm.tiles import Tile, choose_tile
from intone.codegen.kernels.kernel import Builder
from intone.codegen.kernels.packing import weight_matrix
from intone.codegen.operands import wrapped
from intone.codegen.scalars import ceil_div
from intone.codegen.targets.microkernel import INT16
from intone.core import dims
from intone.core.dims import Dim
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

_BYTE = Interval(-128, 255)  # either half of an int16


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

    y: Line
    x: Line
    halves: int  # 2 where the upper and the lower byte of each input go apart, as two rows of activations

    @property
    def points(self) -> int:
        return self.y.points * self.x.points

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


@dataclass(frozen=True)
class WinogradSchedule:
    transform: Transform
    grid: tuple[Dim, Dim]  # an image's patches, down and across
    patches: int  # of all images, typically
    room: int  # the most patches that can be transformed at once
    tile: Tile
    is_far: bool  # the weights are too many to stay in the cache
    keeps_weights: bool  # they are transformed once, and not again for each block
    cycles: float


def block_of(patches: Any, room: int, tile: Tile) -> Any:
    """The patches that are transformed at once: whole tiles, and about as many in each block."""
    return ceil_div(patches, ceil_div(patches, room) * tile.rows) * tile.rows


def choose_winograd(anchor: Value, to_beat: float, build: Builder) -> WinogradSchedule | None:
    """With the fastest exact transform, if any takes fewer cycles than those."""
    conv, (x, weights) = anchor.op, anchor.inputs
    if not (build.target.costs.transform and isinstance(conv, ops.Conv) and conv.groups == 1):
        return None
    is_dense = conv.window.kernel == (3, 3) and max(conv.window.strides + conv.window.dilations) == 1
    if not (is_dense and x.dtype.itemsize <= 2 and Interval.of(conv.pad_value).fits(x.dtype)):
        return None
    ranges = {1: (conv.window.seen(x, conv.pad_value), weights.range, anchor.range)}
    if x.dtype.itemsize == 2:
        most = _BYTE.most * max(int(np.abs(taps.astype(np.int64)).sum()) for taps in weight_matrix(anchor))
        ranges[2] = _BYTE, weights.range, Interval(-most, most)
    every = itertools.starmap(Transform, itertools.product(_LINES, _LINES, ranges))
    usable = (_schedule(way, anchor, build) for way in every if way.is_exact(*ranges[way.halves]))
    return min((way for way in usable if way.cycles < to_beat), key=lambda way: way.cycles, default=None)


def _schedule(transform: Transform, anchor: Value, build: Builder) -> WinogradSchedule:
    (images, height, width, _), target = anchor.shape, build.target
    depth, outputs = dims.fixed([anchor.inputs[0].shape[-1], anchor.shape[-1]])
    grid = (height - 1) // transform.y.size + 1, (width - 1) // transform.x.size + 1
    halves, points = transform.halves, transform.points
    ukernel = next(ukernel for ukernel in target.isa.microkernels if ukernel.name == INT16.name)
    patches, weight_bytes = build.typical([images, *grid]), 2 * points * depth * outputs
    is_far, keeps_weights = weight_bytes > _CACHED_BYTES, weight_bytes <= _MOST_KEPT_BYTES
    tile = choose_tile(patches, outputs, ukernel, target, padded=True)
    most = max(1, (_FAR_BYTES if is_far else _NEAR_BYTES) // (2 * halves * points * tile.rows * depth))
    block = block_of(patches, room := most * tile.rows, tile)

    inputs, sums = -(-depth // (2 * target.lanes)), -(-outputs // target.lanes)
    step = halves * tile.work(patches, outputs, target, padded=True) * ukernel.cycles
    if keeps_weights:
        step = max(step, 2 * ukernel.depth * outputs / _BYTES_PER_CYCLE)
    else:
        step += -(-patches // block) * sums * _WEIGHT_CYCLES * target.costs.transform
    ends = halves * patches * (inputs * _INPUT_CYCLES + sums * _OUTPUT_CYCLES) * target.costs.transform
    cycles = points * (step * -(-depth // ukernel.depth) + ends)
    return WinogradSchedule(transform, grid, patches, room, tile, is_far, keeps_weights, cycles)

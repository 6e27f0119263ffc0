"""3x3 convolutions with a quarter of the products, by Winograd's transforms in exact integers.

Along one axis, `size` outputs come from `size + 2` inputs and as many products. The usual matrices have
fractions, so the weights' matrix here is a whole multiple of theirs, and the sums come out `factor` times
too large. Sums wrap, so only that result has to fit 32 bits. The factor's odd part is then removed by
multiplying with its inverse modulo 2^32, and the rest by a shift.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from intone import channels, dims
from intone.channels import Array
from intone.codegen.fusion import Group
from intone.codegen.kernels.dots import WORDS, in_lanes, pack_weights
from intone.codegen.kernels.kernel import Kernel, geometry, shares
from intone.codegen.kernels.tiles import Tile, choose_tile, splits_columns
from intone.codegen.memory import ALIGNMENT
from intone.codegen.operands import Later, Operands, literal, wrapped
from intone.codegen.tail import tail_statements, width_of
from intone.codegen.targets import Target
from intone.ir import Interval, Value, ops
from intone.ir.interval import exact

_MOST_KEPT_BYTES = 1280 << 10  # of transformed weights. More take longer to fetch than to transform again.
_CACHED_BYTES = 320 << 10  # of weights that stay in the second cache
_NEAR_BYTES = 48 << 10  # of transformed inputs in a block, beside such weights
_FAR_BYTES = 300 << 10  # beside others, which each block fetches again
_SLAB_BYTES = 12 << 10  # of weights that are transformed at once, and stay in the first cache

# To transform one vector, at each of its points.
_INPUT_CYCLES = 4
_OUTPUT_CYCLES = 2.5
_WEIGHT_CYCLES = 2

_BYTE = Interval(-128, 255)  # either half of a word
_BYTES_PER_CYCLE = 6  # of weights, from the third cache


@dataclass(frozen=True)
class Line:
    """The transform along one axis. Its matrices for inputs and for sums are in winograd.h.j2."""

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
    halves: int  # 2 where the upper and the lower byte of each input go apart, as two rows of terms
    patches: int
    tile: Tile
    block: int  # patches that are transformed at once
    is_far: bool  # its weights do not stay in the cache
    keeps_weights: bool  # transformed; else each block transforms them
    cycles: float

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

    def packed(self, weights: Array, columns: int) -> Array:
        """From [outputs, 3, 3, depth] to [panels, points, steps, columns] pairs, transformed."""
        rows, across = (np.array(line.weights, np.int16) for line in (self.y, self.x))
        points = np.einsum("iy,jx,oyxd->ijod", rows, across, weights.astype(np.int16), optimize=True)
        return pack_weights(points.reshape(self.points, len(weights), -1), WORDS, columns).swapaxes(0, 1)


def _packed_taps(weights: Array, columns: int, steps: int) -> Array:
    """From [outputs, 3, 3, depth] to [panels, steps, taps, columns] pairs, as they are."""
    pairs = in_lanes(weights.reshape(len(weights), 9, -1).swapaxes(0, 1), columns, steps, 2)
    return pairs.transpose(1, 3, 0, 2)


def choose_transform(anchor: Value, direct_cycles: float, target: Target) -> Transform | None:
    """The fastest exact one, if any beats the direct product."""
    conv, (x, weights) = anchor.op, anchor.inputs
    if not (target.transforms_pay and isinstance(conv, ops.Conv) and conv.groups == 1):
        return None
    window, pad = conv.window, Interval.of(conv.pad_value)
    if (
        window.kernel != (3, 3)
        or max(window.strides + window.dilations) > 1
        or not pad.fits(x.dtype)
        or x.dtype.itemsize > 2
    ):
        return None
    height, width, outputs = dims.fixed(anchor.shape[1:])
    (depth,) = dims.fixed(x.shape[-1:])

    inputs, sums = -(-depth // (2 * target.lanes)), -(-outputs // target.lanes)

    def costed(y: Line, x: Line, halves: int) -> Transform:
        patches, points = (
            dims.most(anchor.shape[0]) * -(-height // y.size) * -(-width // x.size),
            y.points * x.points,
        )
        tile = choose_tile(patches, outputs, WORDS, target, is_padded=True)
        size, tiles = 2 * points * depth * outputs, -(-patches // tile.rows)
        room = _FAR_BYTES if size > _CACHED_BYTES else _NEAR_BYTES
        blocks = -(-tiles // max(1, room // (2 * halves * points * tile.rows * depth)))
        keeps = size <= _MOST_KEPT_BYTES
        step = halves * tile.work(patches, outputs, target, is_padded=True) * target.word_cycles
        step = max(step, 4 * outputs / _BYTES_PER_CYCLE) if keeps else step + blocks * sums * _WEIGHT_CYCLES
        cycles = step * -(-depth // 2) + halves * patches * (inputs * _INPUT_CYCLES + sums * _OUTPUT_CYCLES)
        return Transform(
            y,
            x,
            halves,
            patches,
            tile,
            -(-tiles // blocks) * tile.rows,
            size > _CACHED_BYTES,
            keeps,
            points * cycles,
        )

    ranges = {1: (window.seen(x, conv.pad_value), weights.range, anchor.range)}
    if x.dtype.itemsize == 2:
        data = ops.data_of(weights)
        assert data is not None
        most = _BYTE.most * max(int(np.abs(own.astype(np.int64)).sum()) for own in data)
        ranges[2] = _BYTE, weights.range, Interval(-most, most)
    every = itertools.starmap(costed, itertools.product(_LINES, _LINES, ranges))
    usable = [own for own in every if own.is_exact(*ranges[own.halves])]
    return min(
        (own for own in usable if own.cycles < direct_cycles), key=lambda own: own.cycles, default=None
    )


def winograd_kernel(
    anchor: Value, transform: Transform, group: Group, target: Target, operands: Operands
) -> Kernel:
    conv, x, data = anchor.op, anchor.inputs[0], ops.data_of(anchor.inputs[1])
    assert isinstance(conv, ops.Conv) and data is not None
    outputs, depth, tile, points = len(data), data.shape[-1], transform.tile, transform.points
    columns, steps = tile.vectors * target.lanes, -(-depth // 2)
    panels, stride = -(-outputs // columns), -(-depth // (2 * target.lanes)) * 2 * target.lanes
    block, slab = transform.block, steps
    if transform.keeps_weights:
        weights = Later(
            np.dtype(np.int16), panels * points * steps * 2 * columns, lambda: transform.packed(data, columns)
        )
    else:
        slabs = -(-steps * transform.x.points * 4 * columns // _SLAB_BYTES)
        slab = -(-steps // slabs)
        steps, small = slab * slabs, data.astype(anchor.inputs[1].dtype, copy=False)
        stride = max(stride, 2 * steps)
        weights = Later(
            small.dtype, panels * steps * 18 * columns, lambda: _packed_taps(small, columns, steps)
        )
    by_columns = transform.is_far and block >= transform.patches and splits_columns(group, columns, panels)
    unit = block if transform.is_far and not by_columns else tile.rows
    width = width_of(anchor.range)
    axes = geometry(conv.window, x, anchor)
    down, across = (
        -(-axes[name].positions // own.size) for name, own in (("y", transform.y), ("x", transform.x))
    )
    pad = channels.spread(conv.pad_value, depth).astype(x.dtype)
    context = {
        **axes,
        "input": operands.read(x),
        "pad": operands.constant("pad", pad),
        "weights": operands.constant("weights", weights),
        # A cache line more keeps the points of one patch from falling into one set of the cache.
        "terms": operands.scratch(
            "terms", "int16", points, transform.halves * block * stride + ALIGNMENT // 2
        ),
        "sums": operands.scratch(
            "sums", "int32", transform.halves * block, points * columns + ALIGNMENT // 4
        ),
        "transform": transform,
        "inverse": literal(transform.inverse),
        "patches": operands.size([anchor.shape[0], down, across]),
        "down": down,
        "across": across,
        "depth": depth,
        "stride": stride,
        "outputs": outputs,
        "columns": columns,
        "steps": steps,
        "panels": panels,
        "block": block,
        "lanes": target.lanes,
        "slab": slab,
        "ahead": -(
            -weights.nbytes
            * slab
            * tile.rows
            // (ALIGNMENT * panels * steps * points * transform.halves * block)
        ),
        "steps_at_once": target.steps_at_once,
        "weighed": None
        if transform.keeps_weights
        else operands.scratch("weighed", "int16", transform.x.points, 2 * slab * columns + ALIGNMENT // 2),
        "unit": unit,
        "by_columns": by_columns,
        "tail": tail_statements(group, operands, width),
        "width": width,
    }
    kind = f"conv winograd{transform.y.size}x{transform.x.size} {tile.rows}x{columns}"
    return Kernel(
        kind,
        "winograd.c.j2",
        context,
        operands,
        shares(transform.cycles, panels if by_columns else -(-transform.patches // unit)),
    )

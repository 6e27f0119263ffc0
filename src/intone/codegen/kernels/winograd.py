"""3x3 convolutions with a quarter of the products, by Winograd's transforms in exact integers.

Along one axis, `size` outputs come from `size + 2` inputs and as many products. The usual matrices have
fractions, so the weights' matrix here is a whole multiple of theirs, and the sums come out `factor` times
too large. Sums wrap, so only that result has to fit 32 bits. The factor's odd part is then removed by
multiplying with its inverse modulo 2^32, and the rest by a shift.
"""

import itertools
import os
from dataclasses import dataclass

import numpy as np

from intone import channels, dims
from intone.channels import Array
from intone.codegen.fusion import Group
from intone.codegen.kernels.dots import WORDS, pack_weights
from intone.codegen.kernels.kernel import Kernel, geometry, shares
from intone.codegen.kernels.tiles import Tile, choose_tile
from intone.codegen.memory import ALIGNMENT
from intone.codegen.operands import Operands, literal, wrapped
from intone.codegen.planes import Plane
from intone.codegen.tail import tail_statements
from intone.codegen.targets import Target
from intone.ir import Interval, Value, ops
from intone.ir.interval import exact

_NEAR_BYTES = 16 << 10  # of transformed inputs, where the weights stay in the second cache
_FAR_BYTES = 300 << 10  # where they do not, and each block has to fetch them again
_CACHED_BYTES = 320 << 10
_BYTES_PER_CYCLE = 4  # from main memory
_INPUT_CYCLES = 4  # to transform one vector, at each of its points
_OUTPUT_CYCLES = 2.5


@dataclass(frozen=True)
class Line:
    """The transform along one axis. The template has its matrices for inputs and for sums."""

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
    patches: int
    tile: Tile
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
        growth = np.prod([np.abs(line.weights).sum(1).max() for line in (self.y, self.x)])
        return (
            x.magnitude * self.y.growth * self.x.growth < 2**15
            and weights.magnitude * int(growth) < 2**15
            and result.magnitude << self.shift < 2**31
        )

    def of_weights(self, weights: Array) -> Array:
        """From [outputs, 3, 3, depth] to [points, outputs, depth]."""
        taps = np.ascontiguousarray(weights.transpose(1, 2, 0, 3), np.int16)
        result = np.zeros((self.y.points, self.x.points, *taps.shape[2:]), np.int16)
        for y_weights, own in zip(self.y.weights, result, strict=True):
            row = sum(np.int16(k) * tap for k, tap in zip(y_weights, taps, strict=True))
            for x_weights, point in zip(self.x.weights, own, strict=True):
                point[:] = sum(np.int16(k) * tap for k, tap in zip(x_weights, row, strict=True))
        return result.reshape(self.points, *taps.shape[2:])


def choose_transform(anchor: Value, direct_cycles: float, target: Target) -> Transform | None:
    """The fastest exact one, if any beats the direct product."""
    conv, (x, weights) = anchor.op, anchor.inputs
    if not (target.transforms_pay and isinstance(conv, ops.Conv) and conv.groups == 1):
        return None
    window, pad = conv.window, Interval.of(conv.pad_value)
    if window.kernel != (3, 3) or max(window.strides + window.dilations) > 1 or not pad.fits(x.dtype):
        return None
    height, width, outputs = dims.fixed(anchor.shape[1:])
    (depth,) = dims.fixed(x.shape[-1:])

    def costed(y: Line, x: Line) -> Transform:
        patches = dims.most(anchor.shape[0]) * -(-height // y.size) * -(-width // x.size)
        tile = choose_tile(patches, outputs, WORDS, target, is_padded=True)
        products = tile.work(patches, outputs, target, is_padded=True) * -(-depth // 2) * target.word_cycles
        fetching = 2 * depth * outputs / _BYTES_PER_CYCLE
        inputs, sums = -(-depth // (2 * target.lanes)), -(-outputs // target.lanes)
        transforming = patches * (inputs * _INPUT_CYCLES + sums * _OUTPUT_CYCLES)
        return Transform(y, x, patches, tile, y.points * x.points * (max(products, fetching) + transforming))

    ranges = window.seen(x, conv.pad_value), weights.range, anchor.range
    usable = [own for own in itertools.starmap(costed, itertools.product(_LINES, _LINES)) if own.is_exact(*ranges)]
    if force := os.environ.get("WG"):
        return next((own for own in usable if f"{own.y.size}{own.x.size}" == force), None)
    return min((own for own in usable if own.cycles < direct_cycles), key=lambda own: own.cycles, default=None)


def winograd_kernel(
    anchor: Value, transform: Transform, group: Group, target: Target, operands: Operands
) -> Kernel:
    conv, x, data = anchor.op, anchor.inputs[0], ops.data_of(anchor.inputs[1])
    assert isinstance(conv, ops.Conv) and data is not None
    outputs, depth, tile, points = len(data), data.shape[-1], transform.tile, transform.points
    columns, steps = tile.vectors * target.lanes, -(-depth // 2)
    panels, stride = -(-outputs // columns), -(-depth // (2 * target.lanes)) * 2 * target.lanes
    packed = pack_weights(transform.of_weights(data), WORDS, columns).reshape(points, panels, -1).swapaxes(0, 1)
    is_far = packed.nbytes > _CACHED_BYTES
    tiles = -(-transform.patches // tile.rows)
    blocks = -(-tiles // max(1, (_FAR_BYTES if is_far else _NEAR_BYTES) // (points * tile.rows * stride * 2)))
    block = -(-tiles // blocks) * tile.rows
    shares_bytes = columns % 8 and any(isinstance(value.op, Plane) for value in group.stored)
    by_columns = blocks == 1 and panels > 1 and is_far and not shares_bytes
    axes = geometry(conv.window, x, anchor)
    down, across = (-(-axes[name].positions // own.size) for name, own in (("y", transform.y), ("x", transform.x)))
    pad = channels.spread(conv.pad_value, depth).astype(x.dtype)
    context = {
        **axes,
        "input": operands.read(x),
        "pad": operands.constant("pad", pad),
        "weights": operands.constant("weights", np.ascontiguousarray(packed).reshape(-1)),
        # A cache line more keeps the points of one patch from falling into one set of the cache.
        "terms": operands.scratch("terms", "int16", points, block * stride + ALIGNMENT // 2),
        "sums": operands.scratch("sums", "int32", block, points * columns + ALIGNMENT // 4),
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
        "is_far": is_far,
        "by_columns": by_columns,
        "tail": tail_statements(group, operands),
    }
    kind = f"conv winograd{transform.y.size}x{transform.x.size} {tile.rows}x{columns}"
    return Kernel(kind, "winograd.c.j2", context, operands, shares(transform.cycles, panels if by_columns else tiles))

"""Reading a picture between its pixels: GridSample, RoiAlign and DeformConv.

A coordinate becomes a whole number of small parts of a pixel at once. Whole numbers are never rounded, so it
is as fine on a large picture as on a small one. On constants, all that concerns coordinates folds.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import dims
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, imports
from intone.importers.onnx.operators.computed_kernels import kernel_times
from intone.importers.onnx.operators.gathers import check_positions, picked_rows
from intone.importers.onnx.operators.window import read_window

_PARTS = 1 << 12  # of a pixel
_FARTHEST = 1 << 18  # in pixels, so that a coordinate fits 32 bits
# Each tap's weight, as a polynomial in the fraction. The cubic one is Keys's, with a = -3/4.
_POLYNOMIALS = {
    "nearest": [[1.0]],
    "linear": [[-1.0, 1.0], [1.0, 0.0]],
    "cubic": [[-0.75, 1.5, -0.75, 0], [1.25, -2.25, 0, 1], [-1.25, 1.5, 0.75, 0], [0.75, -0.75, 0, 0]],
}


@dataclass(frozen=True)
class _Taps:
    """Along one axis of the picture. Both broadcast to [rows, taps, *positions]."""

    pixels: Operand
    weights: Operand | None = None


def _taps(node: OnnxNode, coordinates: Operand, mode: str) -> _Taps:
    """Around coordinates [rows, 1, *positions] from `_whole`. They may lie outside the picture."""
    if mode == "nearest":
        return _Taps(coordinates)
    table = np.reshape(_POLYNOMIALS[mode], (len(_POLYNOMIALS[mode]), -1, *[1] * (coordinates.rank - 2)))
    low, rest = (node.emit(op(False), coordinates, constant(_PARTS)) for op in (ops.Quotient, ops.Remainder))
    fraction, weights = node.multiply(rest, 1 / _PARTS), constant(table[:, 0])
    for power in range(1, table.shape[1]):
        weights = node.add(node.multiply(fraction, weights), constant(table[:, power]))
    steps = np.arange(len(table)).reshape(table[:, 0].shape) + 1 - len(table) // 2
    return _Taps(node.add(low, constant(steps)), weights)


def _whole(node: OnnxNode, pixels: Operand, mode: str) -> Operand:
    pixels = node.clip(pixels, -_FARTHEST, _FARTHEST)
    return node.emit(ops.Round(), pixels if mode == "nearest" else node.multiply(pixels, _PARTS))


def _inside(node: OnnxNode, taps: _Taps, size: int, padding: str, aligned: bool = False) -> _Taps:
    """With the padding "zeros", they count in a picture that has a frame of one pixel."""
    if padding == "zeros":
        return _Taps(node.clip(node.add(taps.pixels, 1), 0, size + 1), taps.weights)
    if padding == "border" or size == 1:
        return _Taps(node.clip(taps.pixels, 0, size - 1), taps.weights)
    period = 2 * (size - aligned)
    turn = node.emit(ops.Remainder(False), taps.pixels, constant(period))
    back = node.subtract(constant(period - (not aligned)), turn)
    return _Taps(node.emit(ops.Min(), turn, back), taps.weights)


def _framed(node: OnnxNode, x: Operand) -> Operand:
    frame = (0, 0, *[1] * (x.rank - 2))
    return node.emit(ops.Pad(frame, frame, 0.0), x)


def _terms(node: OnnxNode, x: Operand, by_axis: Sequence[_Taps]) -> Operand:
    """Of [rows, channels, *space]: each tap's pixel times its weight, [rows, taps, positions, channels]."""

    def paired(a: Operand, b: Operand) -> list[Operand]:
        return [node.reshape(y, (*y.shape[:at], 1, *y.shape[at:])) for y, at in ((a, 2), (b, 1))]

    def merged(y: Operand) -> Operand:
        return node.reshape(y, (y.shape[0], y.shape[1] * y.shape[2], *y.shape[3:]))

    space, pixels = ops.fixed(x.shape[2:]), by_axis[0].pixels
    check_positions(math.prod(space))
    for size, taps in zip(space[1:], by_axis[1:], strict=True):
        pixels = merged(node.add(*paired(node.multiply(pixels, size), taps.pixels)))
    rows, count, *positions = pixels.shape
    last = node.transpose(x, (0, *range(2, x.rank), 1))
    picked = picked_rows(
        node,
        node.reshape(last, (x.shape[0], math.prod(space), x.shape[1])),
        node.reshape(pixels, (rows, count * dims.size(positions))),
    )
    picked = node.reshape(picked, (picked.shape[0], count, dims.size(positions), x.shape[1]))
    if not (factors := [taps.weights for taps in by_axis if taps.weights]):
        return picked
    weights = functools.reduce(lambda a, b: merged(node.multiply(*paired(a, b))), factors)
    return node.multiply(picked, node.reshape(weights, (weights.shape[0], *picked.shape[1:3], 1)))


@imports("GridSample", limits="A picture of a fixed size.")
def grid_sample(node: OnnxNode) -> Operand:
    (x, grid), aligned = node.operands, bool(node.get("align_corners", 0))
    mode, padding = node.get("mode", "linear").removeprefix("bi"), node.get("padding_mode", "zeros")
    if mode not in _POLYNOMIALS or padding not in ("zeros", "border", "reflection"):
        raise UnsupportedError("its mode or its padding_mode is unknown")
    sizes, (rows, *positions, count) = np.array(ops.fixed(x.shape[2:])[::-1]), grid.shape
    if count != len(sizes):
        raise UnsupportedError(f"its grid {list(grid.shape)} does not match its input {list(x.shape)}")
    pixels = node.add(node.multiply(grid, constant((sizes - aligned) / 2)), constant((sizes - 1) / 2))
    coordinates, by_axis = _whole(node, pixels, mode), []
    for axis, size in enumerate(sizes.tolist()):
        along = node.reshape(node.slice(coordinates, grid.rank - 1, axis, 1), (rows, 1, dims.size(positions)))
        by_axis.append(_inside(node, _taps(node, along, mode), size, padding, aligned))
    terms = _terms(node, _framed(node, x) if padding == "zeros" else x, by_axis[::-1])
    y = node.reduce(ops.ReduceSum, terms, [] if mode == "nearest" else [1])
    return node.transpose(node.reshape(y, (y.shape[0], *positions, x.shape[1])), _channels_first(grid.rank))


def _channels_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


@imports("AffineGrid", integers="any", limits="A fixed size.")
def affine_grid(node: OnnxNode) -> Operand:
    theta, space = node.input(0), ops.fixed(node.get("size", None, 1)[2:])
    node.check((*space, len(space) + 1))
    ends = [1 if node.get("align_corners", 0) else 1 - 1 / size for size in space]
    lines = np.meshgrid(*map(np.linspace, np.negative(ends), ends, space), indexing="ij")
    points = np.reshape([*lines[::-1], np.ones(space)], (len(space) + 1, -1))
    grid = node.swapped(node.matmul(theta, constant(points)))
    return node.reshape(grid, (theta.shape[0], *space, len(space)))


@imports("RoiAlign", integers="any", limits="Pictures of a fixed size, and a sampling_ratio of 1 or more.")
def roi_align(node: OnnxNode) -> Operand:
    (x, boxes, images), ratio = node.operands, node.get("sampling_ratio", 0)
    if ratio < 1:
        raise UnsupportedError(
            "its number of points depends on each box; give it a sampling_ratio, such as 2"
        )
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    is_centred = node.get("coordinate_transformation_mode", default) == "half_pixel"
    (batch, channels, *space), count = ops.fixed(x.shape), boxes.shape[0]
    bins = node.get("output_height", 1), node.get("output_width", 1)
    node.check((count, channels, *bins, ratio, ratio))
    pixels = node.add(node.multiply(boxes, node.get("spatial_scale", 1.0)), -0.5 * is_centred)
    corners = _whole(node, pixels, "linear")
    by_axis = [_Taps(node.clip(node.reshape(images, (1, 1, count, 1, 1)), 0, batch - 1))]
    for axis, size in enumerate(space):
        start, end = (node.reshape(node.slice(corners, 1, at - axis, 1), (count, 1, 1)) for at in (1, 3))
        span = node.subtract(end, start) if is_centred else node.clip(node.subtract(end, start), low=_PARTS)
        points = bins[axis] * ratio
        halves = constant(np.arange(1, 2 * points, 2).reshape((1, -1) if axis else (-1, 1)))
        way = node.emit(ops.Quotient(False), node.multiply(span, halves), constant(2 * points))
        at = node.with_rank(node.add(start, way), 5)
        taps = _inside(node, _taps(node, node.clip(at, 0, (size - 1) * _PARTS), "linear"), size, "border")
        is_near = node.emit(ops.Equal(), at, node.clip(at, -_PARTS, size * _PARTS))
        assert taps.weights
        by_axis.append(_Taps(taps.pixels, node.multiply(taps.weights, is_near)))
    terms = _terms(node, node.with_rank(node.transpose(x, (1, 0, 2, 3)), 5), by_axis)
    terms = node.reshape(terms, (4, count, bins[0], ratio, bins[1], ratio, channels))
    if node.get("mode", "avg") == "max":
        y = node.reduce(ops.ReduceMax, terms, (0, 3, 5))
    else:
        y = node.multiply(node.reduce(ops.ReduceSum, terms, (0, 3, 5)), 1 / ratio**2)
    return node.transpose(node.reshape(y, (count, *bins, channels)), _channels_first(4))


@imports("DeformConv", limits="A picture of a fixed size.")
def deformable_conv(node: OnnxNode) -> Operand:
    """As a convolution with a computed kernel, but its patches are sampled."""
    (x, weights, offsets), mask = map(node.input, range(3)), node.optional(4)
    space, kernel, groups = ops.fixed(x.shape[2:]), ops.fixed(weights.shape[2:]), node.get("offset_group", 1)
    window, rank, rows = read_window(node, x, kernel), len(space), x.shape[0] * groups
    positions = ops.fixed(window.counts(space))
    shifts = node.reshape(_whole(node, offsets, "linear"), (rows, window.taps, rank, *positions))
    by_axis = []
    for axis, (size, regular) in enumerate(zip(space, window.coordinates(space), strict=True)):
        shift = node.reshape(node.slice(shifts, 2, axis, 1), (rows, 1, *kernel, *positions))
        regular = np.expand_dims(regular.T, [other for other in range(2 * rank) if other % rank != axis])
        at = node.reshape(node.add(shift, constant(regular * _PARTS)), (rows, 1, window.taps, *positions))
        by_axis.append(_inside(node, _taps(node, at, "linear"), size, "zeros"))
    pictures = node.reshape(_framed(node, x), (rows, x.shape[1] // groups, *(size + 2 for size in space)))
    seen = node.reduce(ops.ReduceSum, _terms(node, pictures, by_axis), [1])
    seen = node.multiply(seen, node.reshape(mask, (*seen.shape[:3], 1))) if mask else seen
    layout = (x.shape[0], node.get("group", 1), dims.size(weights.shape[1:]), math.prod(positions))
    return kernel_times(node, weights, node.reshape(node.swapped(seen), layout), positions, node.optional(3))

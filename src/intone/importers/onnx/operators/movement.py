"""Operators that move values."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from intone.core import dims
from intone.core.dims import Dim
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports
from intone.importers.onnx.operators.gathers import gathered
from intone.importers.onnx.operators.shapes import SIZES, extents


@imports("Reshape", moves=True, limits=SIZES)
def reshape(node: OnnxNode) -> Operand:
    x, sizes = node.input(0), extents(node, "shape", 1)
    if not node.get("allowzero", 0):
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 in sizes:
        sizes[sizes.index(-1)] = dims.size(x.shape) // -dims.size(sizes)
    return node.reshape(x, sizes)


@imports("Flatten", moves=True)
def flatten(node: OnnxNode) -> Operand:
    x, axis = node.input(0), node.get("axis", 1)
    return node.reshape(x, (dims.size(x.shape[:axis]), dims.size(x.shape[axis:])))


@imports("Squeeze", moves=True, limits="Constant axes.")
def squeeze(node: OnnxNode) -> Operand:
    x, given = node.input(0), node.get("axes", None, 1)
    if given is None:
        for dim in x.shape:  # a length of 1 would lose its axis
            if dim != 1 and dim != 0:
                ops.require_less(1, dim, "it names no axes, so its result's rank depends on the lengths")
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = {axis_in(axis, x.rank) for axis in np.ravel(ones if given is None else given).tolist()}
    return node.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@imports("Unsqueeze", moves=True, limits="Constant axes.")
def unsqueeze(node: OnnxNode) -> Operand:
    x, given = node.input(0), np.ravel(node.get("axes", None, 1)).tolist()
    sizes = list(x.shape)
    for axis in sorted(axis_in(axis, x.rank + len(given)) for axis in given):
        sizes.insert(axis, 1)
    return node.reshape(x, sizes)


@imports("Transpose", moves=True)
def transpose(node: OnnxNode) -> Operand:
    x = node.input(0)
    return node.transpose(x, node.get("perm", range(x.rank)[::-1]))


@imports("Expand", moves=True, limits=SIZES)
def expand(node: OnnxNode) -> Operand:
    return node.expand(node.input(0), extents(node, "shape", 1))


@imports("Concat", moves=True)
def concat(node: OnnxNode) -> Operand:
    return node.concat(node.operands, axis_in(node.get("axis"), max(x.rank for x in node.operands)))


@imports("Slice", moves=True, limits=SIZES)
def slice_(node: OnnxNode) -> Operand:
    x, starts, ends = node.input(0), node.get("starts", None, 1), node.get("ends", None, 2)
    axes, steps = node.get("axes", range(len(starts)), 3), node.get("steps", [1] * len(starts), 4)
    for given, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, (step,) = x.shape[axis := axis_in(given, x.rank)], ops.fixed([step])
        start, end = (at + size * dims.less(at, 0) for at in (start, end))
        if step > 0:
            start, end = (dims.minimum(dims.maximum(at, 0), size) for at in (start, end))
        else:
            start, end = (
                dims.minimum(dims.maximum(at, least), size - 1) for at, least in ((start, 0), (end, -1))
            )
        span = end - start if step > 0 else start - end
        x = node.slice(x, axis, start, dims.maximum((span + abs(step) - 1) // abs(step), 0), step)
    return x


@imports("Split", moves=True, limits=SIZES)
def split(node: OnnxNode) -> list[Operand]:
    x, count = node.input(0), len(node.source.outputs)
    total = x.shape[axis := axis_in(node.get("axis", 0), x.rank)]
    if not (sizes := node.get("split", None, 1)) and "num_outputs" not in node.source.attributes:
        ops.require_equal([total % count], [0], f"it cannot split {total} evenly in {count}")
    return pieces(node, x, axis, sizes or [(total + count - 1) // count] * count)


def pieces(node: OnnxNode, x: Operand, axis: int, sizes: Sequence[Dim]) -> list[Operand]:
    """The last one ends with the axis."""
    ends = [dims.minimum(end, x.shape[axis]) for end in itertools.accumulate(sizes, initial=0)]
    return [node.slice(x, axis, start, end - start) for start, end in itertools.pairwise(ends)]


@imports("Tile", moves=True, limits=SIZES)
def tile(node: OnnxNode) -> Operand:
    x = node.input(0)
    for axis, times in enumerate(extents(node, "repeats", 1)):
        before, (size, *after) = x.shape[:axis], x.shape[axis:]
        if times != 1 and size == 1:
            x = node.expand(x, (*before, times, *after))
        elif times != 1:
            copies = node.expand(node.reshape(x, (*before, 1, size, *after)), (*before, times, size, *after))
            x = node.reshape(copies, (*before, times * size, *after))
    return x


@imports("Pad", integers="any", limits=f"{SIZES} A constant value.")
def pad(node: OnnxNode) -> Operand:
    x, given, mode = node.input(0), node.get("pads", None, 1), node.get("mode", "constant")
    axes = [axis_in(axis, x.rank) for axis in node.get("axes", range(x.rank), 3)]
    before, after = list[Dim]([0] * x.rank), list[Dim]([0] * x.rank)
    for axis, first, last in zip(axes, given[: len(axes)], given[len(axes) :], strict=True):
        before[axis], after[axis] = dims.maximum(first, 0), dims.maximum(last, 0)
        x = node.slice(
            x, axis, before[axis] - first, x.shape[axis] + first + last - before[axis] - after[axis]
        )
        if mode != "constant" and (before[axis], after[axis]) != (0, 0):
            x = _continued(node, x, axis, ops.fixed([before[axis], after[axis]]), mode)
    if mode != "constant" or not any(before + after):
        return x
    value = node.number("value", 0.0, 2)
    if 0 in x.shape:
        raise UnsupportedError("its input is empty")
    return node.emit(ops.Pad(tuple(before), tuple(after), float(value)), x)


def _continued(node: OnnxNode, x: Operand, axis: int, amounts: Sequence[int], mode: Any) -> Operand:
    """Padded with its own elements. An open axis must be longer than what it repeats."""
    size, (first, last) = x.shape[axis], amounts
    if isinstance(size, int):
        return gathered(node, x, axis, constant(np.pad(np.arange(size), amounts, mode)))
    if mode == "edge":
        return node.emit(ops.Nearest(axis, (first + size + last,), (1, -first, 1)), x)
    starts, step = {"reflect": ((first, size - 2), -1), "wrap": ((size - first, 0), 1)}[mode]
    head, tail = (node.slice(x, axis, at, count, step) for at, count in zip(starts, amounts, strict=True))
    return node.concat([head, x, tail], axis)


@imports("CenterCropPad", integers="any", limits=SIZES)
def crop_or_pad(node: OnnxNode) -> Operand:
    x = node.input(0)
    before, after = list[Dim]([0] * x.rank), list[Dim]([0] * x.rank)
    for given, size in zip(node.get("axes", range(x.rank)), extents(node, "shape", 1), strict=True):
        excess = dims.maximum(x.shape[axis := axis_in(given, x.rank)] - size, 0)
        x = node.slice(x, axis, excess // 2, x.shape[axis] - excess)
        before[axis], after[axis] = (size - x.shape[axis]) // 2, (size - x.shape[axis] + 1) // 2
    return node.emit(ops.Pad(ops.fixed(before), ops.fixed(after), 0.0), x) if any(before + after) else x


@imports("ReverseSequence", integers="any", limits="A fixed size.")
def reverse_sequence(node: OnnxNode) -> Operand:
    (x, lengths), time = node.operands, node.get("time_axis", 0)
    lengths, steps = (
        node.reshape(y, [y.shape[0] if other == axis else 1 for other in range(x.rank)])
        for y, axis in ((lengths, node.get("batch_axis", 1)), (node.positions(x.shape[time]), time))
    )
    mirrored = node.subtract(node.add(lengths, -1), steps)
    return node.emit(ops.Pick(time), x, node.where(node.emit(ops.Less(), steps, lengths), mirrored, steps))


@imports("SpaceToDepth", moves=True)
def space_to_depth(node: OnnxNode) -> Operand:
    x, block = node.input(0), node.get("blocksize")
    rows, count, height, width = x.shape
    blocks = node.reshape(x, (rows, count, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return node.reshape(
        node.transpose(blocks, order), (rows, count * block**2, height // block, width // block)
    )


@imports("DepthToSpace", moves=True)
def depth_to_space(node: OnnxNode) -> Operand:
    x, block = node.input(0), node.get("blocksize")
    rows, count, height, width = x.shape[0], x.shape[1] // block**2, *x.shape[2:]
    if node.get("mode", "DCR") == "DCR":
        split, order = (block, block, count), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (count, block, block), (0, 1, 4, 2, 5, 3)
    blocks = node.transpose(node.reshape(x, (rows, *split, height, width)), order)
    return node.reshape(blocks, (rows, count, height * block, width * block))

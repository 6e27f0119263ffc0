"""Operators that move values."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, axis_in, constant, imports, moved


@imports("Reshape", integers="any", limits="A constant shape.")
def reshape(node: OnnxNode) -> Operand:
    x, sizes = node.input(0), node.constant(1, "shape").tolist()
    if not node.get("allowzero", 0):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    rest = math.prod(x.shape) // max(1, abs(math.prod(sizes)))
    return node.reshape(x, [rest if size == -1 else size for size in sizes])


@imports("Flatten", integers="any")
def flatten(node: OnnxNode) -> Operand:
    x, axis = node.input(0), node.get("axis", 1)
    return node.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@imports("Squeeze", integers="any", limits="Constant axes.")
def squeeze(node: OnnxNode) -> Operand:
    x = node.input(0)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = {axis_in(axis, x.rank) for axis in np.ravel(node.get("axes", ones, 1))}
    return node.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@imports("Unsqueeze", integers="any", limits="Constant axes.")
def unsqueeze(node: OnnxNode) -> Operand:
    x, given = node.input(0), np.ravel(node.get("axes", None, 1))
    sizes = list(x.shape)
    for axis in sorted(axis_in(axis, x.rank + len(given)) for axis in given):
        sizes.insert(axis, 1)
    return node.reshape(x, sizes)


@imports("Transpose", integers="any")
def transpose(node: OnnxNode) -> Operand:
    x = node.input(0)
    return node.transpose(x, node.get("perm", range(x.rank)[::-1]))


@imports("Expand", integers="any", limits="A constant shape.")
def expand(node: OnnxNode) -> Operand:
    return node.expand(node.input(0), node.constant(1, "shape").tolist())


@imports("Concat", integers="any")
def concat(node: OnnxNode) -> Operand:
    parts = [x for x in map(node.input, range(len(node.inputs))) if 0 not in x.shape]
    axis, shape = axis_in(node.get("axis"), parts[0].rank), list(parts[0].shape)
    if len({x.shape[:axis] + x.shape[axis + 1 :] for x in parts}) > 1:
        raise RefusedError(f"the shapes {' and '.join(str(list(x.shape)) for x in parts)} do not match")
    shape[axis] = sum(x.shape[axis] for x in parts)
    return node.emit("Concat", parts, shape, axis=axis) if len(parts) > 1 else parts[0]


@imports("Slice", integers="any", limits="Constant bounds.")
def slice_(node: OnnxNode) -> Operand:
    x, starts, ends = node.input(0), node.get("starts", None, 1), node.get("ends", None, 2)
    axes, steps = node.get("axes", range(len(starts)), 3), node.get("steps", [1] * len(starts), 4)
    picks = {}
    for given, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_in(given, x.rank)
        picks[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return sliced(node, x, picks)


@imports("Split", integers="any", limits="Constant sizes.")
def split(node: OnnxNode) -> list[Operand]:
    x, count = node.input(0), len(node.source.outputs)
    axis = axis_in(node.get("axis", 0), x.rank)
    ends = [0, *itertools.accumulate(node.get("split", None, 1) or [-(-x.shape[axis] // count)] * count)]
    return [sliced(node, x, {axis: range(x.shape[axis])[a:b]}) for a, b in itertools.pairwise(ends)]


def sliced(node: OnnxNode, x: Operand, picks: Mapping[int, range]) -> Operand:
    ranges = [picks.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    if ranges == list(map(range, x.shape)):
        return x
    if x.data is not None:
        return moved(x, lambda array: array[np.ix_(*ranges)])
    starts, steps = tuple(r.start for r in ranges), tuple(r.step if len(r) > 1 else 1 for r in ranges)
    return node.emit("Slice", [x], list(map(len, ranges)), starts=starts, steps=steps)


@imports("Tile", integers="any", limits="Constant repeats.")
def tile(node: OnnxNode) -> Operand:
    x = node.input(0)
    for axis, times in enumerate(node.constant(1, "repeats").tolist()):
        before, (size, *after) = x.shape[:axis], x.shape[axis:]
        if times != 1 and size == 1:
            x = node.expand(x, (*before, times, *after))
        elif times != 1:
            copies = node.expand(node.reshape(x, (*before, 1, size, *after)), (*before, times, size, *after))
            x = node.reshape(copies, (*before, times * size, *after))
    return x


def gathered(node: OnnxNode, x: Operand, axis: int, indices: Array) -> Operand:
    """Exporters also gather to reshape and to slice. Those work with a batch and at any length."""
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    if indices.min() < -size or indices.max() >= size:
        raise RefusedError(f"an index is out of bounds on an axis of {size}")
    indices, shape = np.asarray(indices.astype(np.int64) % size), (*before, *indices.shape, *after)
    if indices.size == 1:
        return node.reshape(sliced(node, x, {axis: range(indices.item(), indices.item() + 1)}), shape)
    distinct = channels.compact(indices)
    if distinct.ndim == indices.ndim and np.array_equal(distinct.ravel(), np.arange(size)):
        return node.expand(node.reshape(x, (*before, *distinct.shape, *after)), shape)
    picked = node.emit("Gather", [x, constant(indices.ravel())], (*before, indices.size, *after), axis=axis)
    return node.reshape(picked, shape)


@imports("Pad", integers="any", limits="Constant amounts and value.")
def pad(node: OnnxNode) -> Operand:
    x, given, mode = node.input(0), node.get("pads", None, 1), node.get("mode", "constant")
    axes = [axis_in(axis, x.rank) for axis in node.get("axes", range(x.rank), 3)]
    amounts = np.zeros((2, x.rank), np.int64)
    amounts[:, axes] = np.reshape(given, (2, -1))
    cuts, amounts = np.maximum(-amounts, 0), np.maximum(amounts, 0)
    x = sliced(
        node, x, {axis: range(cuts[0, axis], size - cuts[1, axis]) for axis, size in enumerate(x.shape)}
    )
    if mode != "constant":
        for axis in np.flatnonzero(amounts.any(0)).tolist():
            x = gathered(node, x, axis, np.pad(np.arange(x.shape[axis]), amounts[:, axis], mode))
        return x
    value = float(np.ravel(node.get("value", 0.0, 2))[0])
    pads = tuple(amounts.ravel().tolist())
    return node.emit("Pad", [x], amounts.sum(0) + x.shape, pads=pads, value=value) if any(pads) else x


@imports("SpaceToDepth", integers="any")
def space_to_depth(node: OnnxNode) -> Operand:
    x, block = node.input(0), node.get("blocksize")
    rows, count, height, width = x.shape
    blocks = node.reshape(x, (rows, count, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return node.reshape(
        node.transpose(blocks, order), (rows, count * block**2, height // block, width // block)
    )


@imports("DepthToSpace", integers="any")
def depth_to_space(node: OnnxNode) -> Operand:
    x, block = node.input(0), node.get("blocksize")
    rows, count, height, width = x.shape[0], x.shape[1] // block**2, *x.shape[2:]
    if node.get("mode", "DCR") == "DCR":
        split, order = (block, block, count), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (count, block, block), (0, 1, 4, 2, 5, 3)
    blocks = node.transpose(node.reshape(x, (rows, *split, height, width)), order)
    return node.reshape(blocks, (rows, count, height * block, width * block))

"""Operators that move values."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from intone import channels
from intone.channels import Array
from intone.frontend.graph import Tensor
from intone.frontend.reading import Operand, Reading, RefusedError, axis_in, constant, reads


@reads("Reshape", integers="any")
def reshape(node: Reading) -> Operand:
    x, sizes = node.input(0), node.constant(1, "shape").tolist()
    if not node.get("allowzero", 0):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    rest = math.prod(x.shape) // max(1, abs(math.prod(sizes)))
    return node.reshape(x, [rest if size == -1 else size for size in sizes])


@reads("Flatten", integers="any")
def flatten(node: Reading) -> Operand:
    x, axis = node.input(0), node.get("axis", 1)
    return node.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@reads("Squeeze", integers="any")
def squeeze(node: Reading) -> Operand:
    x = node.input(0)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = {axis_in(axis, x.rank) for axis in np.ravel(node.get("axes", ones, 1))}
    return node.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@reads("Unsqueeze", integers="any")
def unsqueeze(node: Reading) -> Operand:
    x, given = node.input(0), np.ravel(node.get("axes", None, 1))
    sizes = list(x.shape)
    for axis in sorted(axis_in(axis, x.rank + len(given)) for axis in given):
        sizes.insert(axis, 1)
    return node.reshape(x, sizes)


@reads("Transpose", integers="any")
def transpose(node: Reading) -> Operand:
    x = node.input(0)
    return node.transpose(x, node.get("perm", range(x.rank)[::-1]))


@reads("Expand", integers="any")
def expand(node: Reading) -> Operand:
    return node.expand(node.input(0), node.constant(1, "shape").tolist())


@reads("Concat", integers="any")
def concat(node: Reading) -> Operand:
    parts = [x for x in map(node.input, range(len(node.inputs))) if 0 not in x.shape]
    axis, shape = axis_in(node.get("axis"), parts[0].rank), list(parts[0].shape)
    if len({x.shape[:axis] + x.shape[axis + 1 :] for x in parts}) > 1:
        raise RefusedError(f"the shapes {' and '.join(str(list(x.shape)) for x in parts)} do not match")
    shape[axis] = sum(x.shape[axis] for x in parts)
    return node.emit("Concat", parts, shape, axis=axis) if len(parts) > 1 else parts[0]


@reads("Slice", integers="any")
def slice_(node: Reading) -> Operand:
    x, starts, ends = node.input(0), node.get("starts", None, 1), node.get("ends", None, 2)
    axes, steps = node.get("axes", range(len(starts)), 3), node.get("steps", [1] * len(starts), 4)
    picks = {}
    for given, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_in(given, x.rank)
        picks[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return _slice(node, x, picks)


@reads("Split", integers="any")
def split(node: Reading) -> list[Operand]:
    x, count = node.input(0), len(node.source.outputs)
    axis = axis_in(node.get("axis", 0), x.rank)
    ends = [0, *itertools.accumulate(node.get("split", None, 1) or [-(-x.shape[axis] // count)] * count)]
    return [_slice(node, x, {axis: range(x.shape[axis])[a:b]}) for a, b in itertools.pairwise(ends)]


def _slice(node: Reading, x: Operand, picks: Mapping[int, range]) -> Operand:
    ranges = [picks.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    if ranges == list(map(range, x.shape)):
        return x
    starts, steps = tuple(r.start for r in ranges), tuple(r.step if len(r) > 1 else 1 for r in ranges)
    return node.emit("Slice", [x], list(map(len, ranges)), starts=starts, steps=steps)


@reads("Gather", integers="any")
def gather(node: Reading) -> Operand:
    x, indices = node.input(0), node.input(1)
    axis = axis_in(node.get("axis", 0), x.rank)
    if indices.data is not None:
        return _gather(node, x, axis, indices.data)
    if x.data is None or axis:
        raise RefusedError("its indices must be constant, unless it picks rows from a constant table")
    if x.is_integer:  # its own codes
        x = Operand(Tensor.of(x.data.astype(np.float32), grid=np.broadcast_to(1.0, x.shape)), x.shape, True)
    table = node.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    rows = node.emit("Embedding", [indices, table], (*indices.tensor.shape, table.shape[1]))
    return node.reshape(rows, (*indices.shape, *x.shape[1:]))


@reads("GatherND", integers="any")
def gather_nd(node: Reading) -> Operand:
    x, indices = node.input(0), node.constant(1, "indices")
    if node.get("batch_dims", 0):
        raise RefusedError("batch_dims is not supported")
    outer, inner = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    flat = np.ravel_multi_index(tuple(np.moveaxis(indices + (indices < 0) * outer, -1, 0)), outer)
    return _gather(node, node.reshape(x, (math.prod(outer), *inner)), 0, np.asarray(flat))


def _gather(node: Reading, x: Operand, axis: int, indices: Array) -> Operand:
    """Exporters also gather to reshape and to slice. Those work with a batch and at any length."""
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    if indices.min() < -size or indices.max() >= size:
        raise RefusedError(f"an index is out of bounds on an axis of {size}")
    indices, shape = np.asarray(indices.astype(np.int64) % size), (*before, *indices.shape, *after)
    if indices.size == 1:
        return node.reshape(_slice(node, x, {axis: range(indices.item(), indices.item() + 1)}), shape)
    distinct = channels.compact(indices)
    if distinct.ndim == indices.ndim and np.array_equal(distinct.ravel(), np.arange(size)):
        return node.expand(node.reshape(x, (*before, *distinct.shape, *after)), shape)
    picked = node.emit("Gather", [x, constant(indices.ravel())], (*before, indices.size, *after), axis=axis)
    return node.reshape(picked, shape)


@reads("Pad", integers="any")
def pad(node: Reading) -> Operand:
    x, given, mode = node.input(0), node.get("pads", None, 1), node.get("mode", "constant")
    axes = [axis_in(axis, x.rank) for axis in node.get("axes", range(x.rank), 3)]
    amounts = np.zeros((2, x.rank), np.int64)
    amounts[:, axes] = np.reshape(given, (2, -1))
    cuts, amounts = np.maximum(-amounts, 0), np.maximum(amounts, 0)
    x = _slice(
        node, x, {axis: range(cuts[0, axis], size - cuts[1, axis]) for axis, size in enumerate(x.shape)}
    )
    if mode != "constant":
        for axis in np.flatnonzero(amounts.any(0)).tolist():
            x = _gather(node, x, axis, np.pad(np.arange(x.shape[axis]), amounts[:, axis], mode))
        return x
    value = float(np.ravel(node.get("value", 0.0, 2))[0])
    pads = tuple(amounts.ravel().tolist())
    return node.emit("Pad", [x], amounts.sum(0) + x.shape, pads=pads, value=value) if any(pads) else x


@reads("SpaceToDepth", integers="any")
def space_to_depth(node: Reading) -> Operand:
    x, block = node.input(0), node.get("blocksize")
    rows, count, height, width = x.shape
    blocks = node.reshape(x, (rows, count, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return node.reshape(
        node.transpose(blocks, order), (rows, count * block**2, height // block, width // block)
    )


@reads("DepthToSpace", integers="any")
def depth_to_space(node: Reading) -> Operand:
    x, block = node.input(0), node.get("blocksize")
    rows, count, height, width = x.shape[0], x.shape[1] // block**2, *x.shape[2:]
    if node.get("mode", "DCR") == "DCR":
        split, order = (block, block, count), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (count, block, block), (0, 1, 4, 2, 5, 3)
    blocks = node.transpose(node.reshape(x, (rows, *split, height, width)), order)
    return node.reshape(blocks, (rows, count, height * block, width * block))

"""Gather, GatherElements and GatherND, with indices that are constant or found at run time."""

import functools
import math

import numpy as np

from intone.graph.graph import Tensor
from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, axis_in, constant, imports
from intone.importers.onnx.operators.movement import gathered, sliced

_CLAMPED = "A run-time index out of bounds picks the nearest end."


@imports(
    "Gather",
    integers="any",
    limits=f"{_CLAMPED} Rows of a constant need indices proven to lie from 0 to the last.",
)
def gather(node: OnnxNode) -> Operand:
    x, indices = node.input(0), node.input(1)
    axis = axis_in(node.get("axis", 0), x.rank)
    if indices.data is not None:
        return gathered(node, x, axis, indices.data)
    if x.data is not None and not axis:
        return _rows_of_table(node, x, indices)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    # The indices keep their own axes, so that a batch among them can be followed.
    ones = [1] * max(indices.rank - 1, 0)
    spread = node.reshape(indices, (*[1] * axis, *(indices.shape or (1,)), *[1] * len(after)))
    source = node.reshape(x, (*before, *ones, x.shape[axis], *after))
    return node.reshape(_picked(node, source, spread, axis + len(ones)), (*before, *indices.shape, *after))


def _rows_of_table(node: OnnxNode, x: Operand, indices: Operand) -> Operand:
    if x.is_integer:  # its own codes
        codes = x.tensor.constant.astype(np.float32)
        x = Operand(Tensor.of(codes, grid=np.broadcast_to(1.0, x.shape)), x.shape, True)
    table = node.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    rows = node.emit("Embedding", [indices, table], (*indices.tensor.shape, table.shape[1]))
    return node.reshape(rows, (*indices.shape, *x.shape[1:]))


@imports("GatherElements", integers="any", limits=_CLAMPED)
def gather_elements(node: OnnxNode) -> Operand:
    x, indices = node.input(0), node.input(1)
    axis = axis_in(node.get("axis", 0), x.rank)
    if indices.rank != x.rank or any(n > x.shape[i] for i, n in enumerate(indices.shape) if i != axis):
        raise RefusedError(f"its indices {list(indices.shape)} do not match its input {list(x.shape)}")
    if indices.data is not None and not (
        -x.shape[axis] <= indices.data.min() <= indices.data.max() < x.shape[axis]
    ):
        raise RefusedError(f"an index is out of bounds on an axis of {x.shape[axis]}")
    x = sliced(node, x, {i: range(n) for i, n in enumerate(indices.shape) if i != axis})
    # Detection heads repeat each index over a box's coordinates. Whole rows are cheaper to pick.
    while (spread := node.producer(indices.tensor, "Expand")) and spread.inputs[0].shape[
        axis
    ] == indices.shape[axis]:
        indices = Operand(spread.inputs[0], spread.inputs[0].shape, True)
    return _picked(node, x, indices, axis)


@imports("GatherND", integers="any", limits=_CLAMPED)
def gather_nd(node: OnnxNode) -> Operand:
    x, indices, first = node.input(0), node.input(1), node.get("batch_dims", 0)
    stop = first + indices.shape[-1]
    batch, outer, inner = x.shape[:first], x.shape[first:stop], x.shape[stop:]
    if stop > x.rank or indices.shape[:first] != batch:
        raise RefusedError(f"its indices {list(indices.shape)} do not match its input {list(x.shape)}")
    source = node.reshape(x, (*batch, math.prod(outer), *inner))
    if indices.data is None:
        flat = _flat_index(node, indices, outer)
    else:
        places = np.moveaxis(indices.data + (indices.data < 0) * outer, -1, 0)
        flat = constant(np.ravel_multi_index(tuple(places), outer))
    if flat.data is not None and not first:
        return gathered(node, source, 0, flat.data)
    spread = node.reshape(flat, (*batch, math.prod(indices.shape[first:-1]), *[1] * len(inner)))
    return node.reshape(_picked(node, source, spread, first), (*indices.shape[:-1], *inner))


def _flat_index(node: OnnxNode, indices: Operand, sizes: tuple[int, ...]) -> Operand:
    terms = []
    for position, size in enumerate(sizes):
        own = node.clip(
            sliced(node, indices, {indices.rank - 1: range(position, position + 1)}), -size, size - 1
        )
        wrapped = node.emit(
            "Remainder", [own, node.with_rank(constant(size), own.rank)], own.shape, truncates=False
        )
        terms.append(node.binary("Mul", wrapped, constant(math.prod(sizes[position + 1 :]))))
    return functools.reduce(functools.partial(node.binary, "Add"), terms)


def _picked(node: OnnxNode, x: Operand, indices: Operand, axis: int) -> Operand:
    shape = np.broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)
    return node.emit("Pick", [x, indices], shape, axis=axis)

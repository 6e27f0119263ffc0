"""Gather, GatherElements and GatherND, with indices that are constant or found at run time."""

import functools
from collections.abc import Sequence

import numpy as np

from intone.core import channels, dims
from intone.core.dims import Dim, Shape
from intone.graph import Tensor, ops
from intone.graph.builder import Operand, constant
from intone.graph.folding import element, sizes_of
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports

_CLAMPED = "A run-time index out of bounds picks the nearest end."
_MOST_POSITIONS = 1 << 24  # the float graph holds an index in float32


@imports("Gather", moves=True, limits=_CLAMPED)
def gather(node: OnnxNode) -> Operand:
    x = node.input(0)
    return gathered(node, x, axis_in(node.get("axis", 0), x.rank), node.input(1))


def gathered(node: OnnxNode, x: Operand, axis: int, indices: Operand) -> Operand:
    """Exporters also gather to slice and to reshape. Those work with a batch and at any length."""
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    shape, sizes = (*before, *indices.shape, *after), sizes_of(indices.tensor, node.producer)
    if 0 in shape:
        return node.expand(constant(0.0), shape)
    if sizes is not None and sizes.size == 1:
        return node.reshape(node.slice(x, axis, sizes.item() + size * dims.less(sizes.item(), 0), 1), shape)
    if layout := _in_order(node, indices, [size], is_last_a_list=False):
        return node.expand(node.reshape(x, (*before, *layout, *after)), shape)
    if indices.data is not None:
        places = _within(indices, size)
        if x.data is not None and not axis and dims.is_fixed(x.shape) and not dims.is_fixed(indices.shape):
            return (
                constant(x.data[places], x.tensor.name, shape)
                if x.tensor.grid is None
                else _rows(node, x, indices)
            )
        if places.min() >= 0 or isinstance(size, int):
            listed = constant(places % dims.most(size), shape=indices.shape)
            if (listed := node.reshape(listed, [dims.size(indices.shape)])).data is not None:
                return node.reshape(node.emit(ops.Gather(axis), x, listed), shape)
    if x.data is not None and not axis:
        return _rows(node, x, indices)
    # The indices keep their own axes, so that a batch among them can be followed.
    ones = [1] * max(indices.rank - 1, 0)
    spread = node.reshape(indices, (*[1] * axis, *(indices.shape or (1,)), *[1] * len(after)))
    source = node.reshape(x, (*before, *ones, size, *after))
    return node.reshape(node.emit(ops.Pick(axis + len(ones)), source, spread), shape)


def _within(indices: Operand, size: Dim) -> channels.Array:
    """Constant indices that are in bounds. Along an open axis, the first that is not ends the lengths."""
    places, problem = (
        indices.tensor.constant.astype(np.int64),
        f"an index is out of bounds on an axis of {size}",
    )
    needs = np.maximum(places, -1 - places)
    for axis in (
        axis for axis in channels.long_axes(places) if not isinstance(indices.tensor.shape[axis], int)
    ):
        if (
            is_beyond := np.moveaxis(needs >= dims.most(size), axis, 0).reshape(places.shape[axis], -1).any(1)
        ).any():
            ops.require_less(indices.shape[axis], int(is_beyond.argmax()) + 1, problem)
    ops.require_less(int(needs.max()), size, problem)
    return places.reshape(places.shape if indices.shape else ())


def anywhere(shape: Shape) -> list[Dim]:
    """The coordinates of an element, as symbols. Along an axis of size 1, that is the number 0."""
    return [dims.symbol(f"(axis {axis})", dims.most(dim) - 1, 0) for axis, dim in enumerate(shape)]


def _in_order(node: OnnxNode, indices: Operand, sizes: Sequence[Dim], is_last_a_list: bool) -> Shape | None:
    """If the indices only count through axes of these sizes: their shape, with 1 where they stand still."""
    shape = indices.shape[:-1] if is_last_a_list else indices.shape
    place = anywhere(shape)
    flat: Dim = 0
    for position, size in enumerate(sizes):
        part = element(indices.tensor, [*place, position][: indices.tensor.rank], node.producer)
        if part is None:
            return None
        flat = flat * size + part
    used = dims.symbols_in([flat])
    layout = tuple(
        dim if set(dims.symbols_in([at])) & set(used) else 1 for dim, at in zip(shape, place, strict=True)
    )
    counted = sum(at * dims.size(layout[axis + 1 :]) for axis, at in enumerate(place) if layout[axis] != 1)
    return layout if flat == counted and dims.size(layout) == dims.size(sizes) else None


def _rows(node: OnnxNode, x: Operand, indices: Operand) -> Operand:
    if x.is_integer and dims.is_fixed(x.shape):  # its own codes
        codes = x.tensor.constant.astype(np.float32)
        x = Operand(Tensor.of(codes, grid=np.broadcast_to(1.0, codes.shape)), x.shape, True)
    table = node.reshape(x, (x.shape[0], dims.size(x.shape[1:])))
    return node.reshape(
        node.emit(ops.Embedding(), node.variable(indices), table), (*indices.shape, *x.shape[1:])
    )


@imports("GatherElements", integers="any", limits=_CLAMPED)
def gather_elements(node: OnnxNode) -> Operand:
    x, indices = node.operands
    axis = axis_in(node.get("axis", 0), x.rank)
    if indices.rank != x.rank:
        raise _mismatch(x, indices)
    if indices.data is not None:
        _within(indices, x.shape[axis])
    for other, size in enumerate(indices.shape):
        x = x if other == axis else node.slice(x, other, 0, size)
    # Detection heads repeat each index over a box's coordinates. Whole rows are cheaper to pick.
    return node.emit(ops.Pick(axis), x, unexpanded(node, indices, axis))


def unexpanded(node: OnnxNode, indices: Operand, axis: int) -> Operand:
    """From before they were repeated along the other axes."""
    size = indices.shape[axis]
    while (spread := node.producer(indices.tensor, ops.Expand)) and spread.inputs[0].shape[axis] == size:
        indices = Operand(spread.inputs[0], spread.inputs[0].shape, True)
    return indices


@imports("GatherND", integers="any", limits=_CLAMPED)
def gather_nd(node: OnnxNode) -> Operand:
    (x, indices), first = node.operands, node.get("batch_dims", 0)
    stop = first + ops.fixed(indices.shape[-1:])[0]
    batch, outer, inner = x.shape[:first], x.shape[first:stop], x.shape[stop:]
    if stop > x.rank or indices.shape[:first] != batch:
        raise _mismatch(x, indices)
    shape = (*indices.shape[:-1], *inner)
    if not first and (layout := _in_order(node, indices, outer, is_last_a_list=True)):
        return node.expand(node.reshape(x, (*layout, *inner)), shape)
    parts = [node.slice(indices, indices.rank - 1, position, 1) for position in range(len(outer))]
    source, flat = (
        node.reshape(x, (*batch, dims.size(outer), *inner)),
        flat_index(node, parts, ops.fixed(outer)),
    )
    if flat.data is not None and not first:
        return node.reshape(gathered(node, source, 0, flat), shape)
    spread = node.reshape(flat, (*batch, dims.size(indices.shape[first:-1]), *[1] * len(inner)))
    return node.reshape(node.emit(ops.Pick(first), source, spread), shape)


def flat_index(node: OnnxNode, parts: Sequence[Operand], sizes: tuple[int, ...]) -> Operand:
    """From an index along each axis of these sizes."""
    terms = []
    for position, (index, size) in enumerate(zip(parts, sizes, strict=True)):
        if index.data is not None:
            _within(index, size)
        wrapped = node.emit(ops.Remainder(truncates=False), node.clip(index, -size, size - 1), constant(size))
        terms.append(node.multiply(wrapped, dims.capacity(sizes[position + 1 :])))
    return functools.reduce(node.add, terms)


def picked_rows(node: OnnxNode, x: Operand, places: Operand) -> Operand:
    """Of [..., size, rest], by places [..., n] that are in bounds. The leading axes broadcast."""
    if places.data is not None and dims.size(places.shape[:-1]) == 1:
        listed = constant(places.data.astype(np.int64).ravel(), shape=places.shape[-1:])
        return gathered(node, x, x.rank - 2, listed)
    return node.emit(ops.Pick(x.rank - 2), x, node.reshape(places, (*places.shape, 1)))


def check_positions(count: int) -> None:
    if count > _MOST_POSITIONS:
        raise UnsupportedError(f"its indices count through over {_MOST_POSITIONS:,} positions")


def _mismatch(x: Operand, indices: Operand) -> UnsupportedError:
    return UnsupportedError(f"its indices {list(indices.shape)} do not match its input {list(x.shape)}")

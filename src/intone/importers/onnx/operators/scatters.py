"""Scatters. Programs only gather, so each position of the result looks for the updates that go to it.

Indices that count through a box make slices. Otherwise a position asks the few updates that can go to it, if
that is known, or else all of them.
"""

import math
from collections.abc import Sequence

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.dims import Dim
from intone.graph import AnyNode, ops
from intone.graph.builder import Operand, constant
from intone.graph.executor import Extent, forward
from intone.graph.folding import element
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, axis_in, imports
from intone.importers.onnx.operators.gathers import (
    anywhere,
    check_positions,
    flat_index,
    gathered,
    picked_rows,
    unexpanded,
)
from intone.importers.onnx.operators.reductions import product

_MOST_PAIRS = 1 << 26  # of a position and an update that it asks
_LIMITS = (
    "Fixed sizes, unless it assigns to a slice. With run-time indices, positions times updates may be 2^26, "
    "and an index out of bounds goes to the nearest end."
)
_Span = tuple[Dim, Dim, int]  # along one axis: a start, a count and a stride


@imports("ScatterND", integers="any", limits=_LIMITS)
def scatter_nd(node: OnnxNode) -> Operand:
    x, indices, updates = node.operands
    (count,), places = ops.fixed(indices.shape[-1:]), indices.shape[:-1]
    ops.require_equal(updates.shape, (*places, *x.shape[count:]), "its updates do not match its indices")
    if 0 in updates.shape:
        return x
    place = anywhere(places)
    formulas = [element(indices.tensor, [*place, axis], node.producer) for axis in range(count)]
    if (box := _box(formulas, place, places, x.shape)) is not None:
        updates = node.reshape(updates, (*(size for _, size, _ in box), *x.shape[count:]))
        return _assigned(node, x, box, updates, _reduction(node))
    # Along some leading axes, such as the batch, each update stays where it is.
    axes = zip(formulas[:-1], place, places, x.shape, strict=False)
    first = [*(formula == at and dim == size for formula, at, dim, size in axes), False].index(False)
    rows, sizes, rest = x.shape[:first], ops.fixed(x.shape[first:count]), dims.size(x.shape[count:])
    listed, parts = dims.size(places[first:]), _parts(node, indices)[first:]
    targets = node.reshape(flat_index(node, parts, sizes), (*rows, listed))
    lines = node.reshape(x, (*rows, math.prod(sizes), rest))
    y = scattered(node, lines, targets, node.reshape(updates, (*rows, listed, rest)), _reduction(node))
    return node.reshape(y, x.shape)


def _reduction(node: OnnxNode) -> str:
    reduction, dtype = str(node.get("reduction", "none")), node.dtypes[0]
    if reduction in ("add", "mul", "mean") and node.input(0).is_integer and dtype and dtype.bitwidth < 32:
        raise UnsupportedError("it computes on integers that can wrap around; Cast them to float first")
    return reduction


def _parts(node: OnnxNode, indices: Operand) -> list[Operand]:
    """The index along each axis. Exporters join those, and one that counts the batch must stay apart."""
    last, joined = indices.rank - 1, node.producer(indices.tensor, ops.Concat)
    if joined and joined.op.axis == last and len(joined.inputs) == indices.shape[-1]:
        return [Operand(part, part.shape, True) for part in joined.inputs]
    return [node.slice(indices, last, axis, 1) for axis in range(dims.most(indices.shape[-1]))]


def _box(
    formulas: Sequence[Dim | None], place: Sequence[Dim], places: dims.Shape, shape: dims.Shape
) -> list[_Span] | None:
    """If each axis of the indices counts upwards along one axis of the data, and in the same order."""
    waiting = [(at, dim) for at, dim in zip(place, places, strict=True) if dim != 1]
    origin = {symbol.name: 0 for symbol in dims.symbols_in(place)}
    box: list[_Span] = []
    for formula, size in zip(formulas, shape, strict=False):
        if formula is None:
            return None
        start = dims.substitute(formula, origin)
        at, count = waiting.pop(0) if formula != start and waiting else (1, 1)
        stride = 1 if formula == start else dims.exact_quotient(formula - start, at)
        if not isinstance(stride, int) or stride < 1:
            return None
        if dims.least(start) < 0 <= dims.most(start + (count - 1) * stride):
            return None
        box.append((start + size * dims.less(start, 0), count, stride))
    return None if waiting else box


def _assigned(
    node: OnnxNode, x: Operand, box: Sequence[_Span], updates: Operand, reduction: str, axis: int = 0
) -> Operand:
    if axis == len(box):
        return _combined(node, x, updates, reduction, constant(1))
    (start, count, stride), size = box[axis], x.shape[axis]
    new = _assigned(node, node.slice(x, axis, start, count, stride), box, updates, reduction, axis + 1)
    if stride == 1:
        before, after = (
            node.slice(x, axis, 0, start),
            node.slice(x, axis, start + count, size - start - count),
        )
        return node.concat([before, new, after], axis)
    size, start, count = ops.fixed([size, start, count])
    sources = np.arange(size)
    sources[start::stride][:count] = size + np.arange(count)
    return gathered(node, node.concat([x, new], axis), axis, constant(sources))


def _combined(node: OnnxNode, x: Operand, updates: Operand, reduction: str, count: Operand) -> Operand:
    """For each position, `updates` has so many of them in one."""
    match reduction:
        case "none":
            return updates
        case "add":
            return node.add(x, updates)
        case "mul":
            return node.multiply(x, updates)
        case "max" | "min":
            return node.emit(ops.Max() if reduction == "max" else ops.Min(), x, updates)
        case "mean":
            divide = ops.Quotient(truncates=False) if node.input(0).is_integer else ops.Div()
            return node.emit(divide, node.add(x, updates), node.add(count, 1))
    raise UnsupportedError(f"its reduction {reduction!r} is unknown")


@imports("ScatterElements", "Scatter", integers="any", limits=_LIMITS)
def scatter_elements(node: OnnxNode) -> Operand:
    x, indices, updates = node.operands
    axis, part = axis_in(node.get("axis", 0), x.rank), x
    ops.require_equal(updates.shape, indices.shape, "its updates do not match its indices")
    if 0 in updates.shape:
        return x
    place = anywhere(indices.shape)
    formulas = [*place[:axis], element(indices.tensor, place, node.producer), *place[axis + 1 :]]
    if (box := _box(formulas, place, indices.shape, x.shape)) is not None:
        return _assigned(node, x, box, updates, _reduction(node))
    box = [(0, x.shape[axis] if other == axis else size, 1) for other, size in enumerate(indices.shape)]
    for other, (_, size, _) in enumerate(box):
        part = node.slice(part, other, 0, size)
    # Graph networks repeat each index over a node's features.
    indices = unexpanded(node, indices, axis)
    targets = flat_index(node, [indices], ops.fixed([x.shape[axis]]))
    return _assigned(node, x, box, _along(node, axis, part, targets, updates), "none")


@imports("TensorScatter", integers="any", limits="A fixed size along its axis.")
def tensor_scatter(node: OnnxNode) -> Operand:
    x, updates, starts = node.input(0), node.input(1), node.optional(2) or constant([0])
    axis = axis_in(node.get("axis", -2), x.rank)
    size, count = ops.fixed([x.shape[axis], updates.shape[axis]])
    steps = constant(channels.along(np.arange(count), axis, x.rank))
    targets = node.add(node.reshape(starts, (starts.shape[0], *[1] * (x.rank - 1))), steps)
    if node.get("mode", "linear") == "circular":
        targets = node.emit(ops.Remainder(truncates=False), targets, constant(size))
    return _along(node, axis, x, flat_index(node, [targets], (size,)), updates)


def _along(node: OnnxNode, axis: int, x: Operand, targets: Operand, updates: Operand) -> Operand:
    """The targets broadcast along the other axes. Along those where they are alike, whole rows move."""
    alike = [other for other in range(axis + 1, x.rank) if targets.shape[other] == 1]
    rows = [other for other in range(x.rank) if other != axis and other not in alike]
    order = ops.Transpose((*rows, axis, *alike))
    x, targets, updates = (node.transpose(y, order.order) for y in (x, targets, updates))
    lines, updates = (
        node.reshape(y, (*y.shape[: len(rows) + 1], dims.size(y.shape[len(rows) + 1 :])))
        for y in (x, updates)
    )
    y = scattered(
        node, lines, node.reshape(targets, targets.shape[: len(rows) + 1]), updates, _reduction(node)
    )
    return node.transpose(node.reshape(y, x.shape), order.inverse)


def scattered(node: OnnxNode, x: Operand, targets: Operand, updates: Operand, reduction: str) -> Operand:
    """Updates [..., n, rest] go to the lines of [..., size, rest] that the targets [..., n] name.

    Those are in bounds, and their leading axes broadcast. Of updates that replace one line, the last counts.
    """
    size, count = ops.fixed([x.shape[-2], targets.shape[-1]])
    check_positions(max(size, count))
    possible, planes = _possible(node, targets)
    if possible is not None and (local := _within_planes(possible, planes, size)) is not None:
        targets = node.emit(ops.Remainder(truncates=False), targets, constant(size // planes))
        targets = node.reshape(targets, (*targets.shape[:-1], planes, count // planes))
        lines, updates = (
            node.reshape(y, (*y.shape[:-2], planes, y.shape[-2] // planes, y.shape[-1])) for y in (x, updates)
        )
        return node.reshape(_asked(node, lines, targets, local, updates, reduction), x.shape)
    return _asked(node, x, targets, possible, updates, reduction)


def _asked(
    node: OnnxNode, x: Operand, targets: Operand, possible: Array | None, updates: Operand, reduction: str
) -> Operand:
    """Each position compares itself with the targets that can be it: all, unless the `possible` are known."""
    size, count = ops.fixed([x.shape[-2], targets.shape[-1]])

    def picked(lines: Operand, sources: Operand) -> Operand:
        """[..., size, those that it asks, rest]"""
        if possible is None:
            return node.reshape(lines, (*lines.shape[:-2], 1, *lines.shape[-2:]))
        flat = node.reshape(sources, (*sources.shape[:-2], dims.size(sources.shape[-2:])))
        found = picked_rows(node, lines, flat)
        return node.reshape(found, (*found.shape[:-2], *sources.shape[-2:], lines.shape[-1]))

    if possible is None:
        _check_pairs(size * dims.size(targets.shape))
        sources, wanted = constant(np.arange(count)), np.arange(size)[:, None, None]
    else:
        listed = _sources(possible, size)
        sources = constant(np.maximum(listed, 0))
        wanted = np.where(listed < 0, -1, np.arange(size)[:, None])[..., None]
    answers = picked(node.reshape(targets, (*targets.shape, 1)), sources)
    hits = node.emit(ops.Equal(), answers, constant(wanted))

    def reduced(kind: type[ops.Reduce], terms: Operand) -> Operand:
        y = terms if terms.shape[-2] == 1 else node.reduce(kind, terms, [terms.rank - 2])
        return node.reshape(y, (*y.shape[:-2], y.shape[-1]))

    if reduction == "none" and hits.shape[-2] != 1:
        last = reduced(ops.ReduceMax, node.multiply(hits, constant(sources.tensor.constant[..., None] + 1)))
        places = node.reshape(node.clip(node.add(last, -1), low=0), last.shape[:-1])
        return node.where(node.emit(ops.Less(), constant(0), last), picked_rows(node, updates, places), x)
    if reduction in ("add", "mean") and possible is None:
        total = node.emit(ops.MatMul(), node.reshape(hits, hits.shape[:-1]), updates)
    else:
        _check_pairs(hits.shape[-2] * dims.size(x.shape) if hits.shape[-2] != 1 else 0)
        idle = {"add": 0, "mean": 0, "mul": 1}.get(reduction)
        other = node.reshape(x, (*x.shape[:-1], 1, x.shape[-1])) if idle is None else constant(idle)
        terms = node.where(hits, picked(updates, sources), other)
        terms = product(node, terms, terms.rank - 2) if reduction == "mul" else terms
        total = reduced({"max": ops.ReduceMax, "min": ops.ReduceMin}.get(reduction, ops.ReduceSum), terms)
    return _combined(node, x, total, reduction, reduced(ops.ReduceSum, hits))


def _check_pairs(count: Dim) -> None:
    if dims.least(count) > _MOST_PAIRS:
        raise UnsupportedError(f"it would compare over {_MOST_PAIRS:,} pairs of a position and an update")


def _possible(node: OnnxNode, targets: Operand) -> tuple[Array | None, int]:
    """All that each target can be, along a new first axis; and the number of planes that they may repeat in.

    That is known of a constant, and of what follows from one choice among a few, as a pool's indices do.
    """
    if targets.data is not None:
        data = targets.data.astype(np.int64)
        lead = channels.compact(data).shape[:-1]
        return data[*map(slice, lead)][None], 1
    tensor, steps = targets.tensor, list[AnyNode]()
    while (step := node.producer(tensor, ops.Op)) and dims.is_fixed(tensor.shape):
        if isinstance(step.op, ops.TopK) and step.op.count == 1 and isinstance(n := step.shapes[0][-1], int):
            if n * dims.capacity(targets.shape) > _MOST_PAIRS:
                break
            choices = np.multiply.outer(np.arange(n, dtype=np.float32), np.ones(tensor.largest, np.float32))
            found = forward(steps, {tensor: choices}, Extent(n, {}), [targets.tensor])[targets.tensor]
            return found.astype(np.int64), math.prod(tensor.largest[:2])
        is_lookup = isinstance(step.op, ops.Pick) and step.inputs[0].data is not None
        if len(set(step.variables)) != 1 or not (
            is_lookup or isinstance(step.op, ops.Elementwise | ops.Movement)
        ):
            break
        tensor, steps = step.variables[0], [step, *steps]
    return None, 1


def _within_planes(possible: Array, planes: int, size: int) -> Array | None:
    """Those of one plane, if every plane has the same, so that the tables need not grow with the channels."""
    if planes == 1 or size % planes or possible.shape[-1] % planes:
        return None
    local = possible.reshape(*possible.shape[:-1], planes, -1) - np.arange(planes)[:, None] * (size // planes)
    is_alike = (local == local[..., :1, :]).all() and local.max() < size // planes
    return local[..., :1, :] if is_alike else None


def _sources(possible: Array, size: int) -> Array:
    """[..., size, as many as needed]: the updates that can go to each position, and then -1."""
    lead, count = possible.shape[1:-1], possible.shape[-1]
    positions = np.arange(math.prod(lead)).reshape(*lead, 1) * size + possible
    positions, sources = np.divmod(np.unique(positions * count + np.arange(count)), count)
    turns = np.arange(len(positions)) - np.searchsorted(positions, positions)
    _check_pairs(math.prod(lead) * size * int(turns.max() + 1))
    listed = np.full((math.prod(lead) * size, turns.max() + 1), -1)
    listed[positions, turns] = sources
    return listed.reshape(*lead, size, -1)

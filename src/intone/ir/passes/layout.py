"""Layout: sink each transpose towards the outputs, until it meets another and cancels.

Rules wrap every convolution and pool in two transposes. Afterwards tensors stay channels-last from
one to the next, and a transpose is left only where an operator needs the original order.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from intone.core import channels, dims
from intone.ir import Operator, Origin, Program, Shape, Value, ops
from intone.ir.passes.rewrite import rebuilt, rewrite


def sink_transposes(program: Program) -> Program:
    born: dict[Value, int] = {}  # the position of the last product before each value
    for position, value in enumerate(program.values):
        is_product = value.op.is_product
        born[value] = position if is_product else max((born[x] for x in value.inputs), default=0)
    return rewrite(program, functools.partial(_sink, born))


def _sink(born: Mapping[Value, int], value: Value, inputs: Sequence[Value]) -> Value:
    if isinstance(value.op, ops.Transpose):
        return _transpose(inputs[0], value.op.order, value.origin)
    if isinstance(value.op, ops.MatMul) and (product := _with_terms_in_place(value, *inputs)):
        return product
    pending = [(source.op, source) for source in inputs if isinstance(source.op, ops.Transpose)]
    if not pending:
        return rebuilt(value, inputs)
    transpose, source = max(pending, key=lambda pair: pair[1].nbytes)
    if isinstance(value.op, ops.Gather) and source is inputs[0] and inputs[1].rank == 1:
        gather = ops.Gather(transpose.order[value.op.axis])
        result = Value(gather, source.inputs[0], inputs[1], origin=value.origin.transposed(transpose.inverse))
        return Value(transpose, result, origin=value.origin)
    if isinstance(value.op, ops.Reshape):
        if _keeps_memory_order(source):
            return Value(value.op, source.inputs[0], origin=value.origin)
        return _through_reshape(value, source, transpose) or rebuilt(value, inputs)
    # Sinking past a later product's sums would cut them off from its kernel.
    pairs = zip(value.inputs, inputs, strict=True)
    later = (new for old, new in pairs if born[old] > born[value.inputs[inputs.index(source)]])
    is_held = any(x.shape == value.shape and not isinstance(x.op, ops.Transpose) for x in later)
    inner = None if is_held else _before(value.op, transpose.inverse)
    if inner is None:
        return rebuilt(value, inputs)
    moved = [_transpose(x, transpose.inverse, Origin(x.origin.node, x.origin.operator)) for x in inputs]
    result = Value(inner, *moved, origin=value.origin.transposed(transpose.inverse))
    return Value(transpose, result, origin=value.origin)


def _groups(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """A reshape's axes, in the shortest runs that hold the same elements before it and after."""
    groups: list[tuple[range, range]] = []
    i = j = 0
    while i < len(old) and j < len(new):
        stops = itertools.product(range(i + 1, len(old) + 1), range(j + 1, len(new) + 1))
        ends = (pair for pair in stops if (pair[0] == len(old)) == (pair[1] == len(new)))
        m, n = next(pair for pair in ends if dims.size(old[i : pair[0]]) == dims.size(new[j : pair[1]]))
        groups.append((range(i, m), range(j, n)))
        i, j = m, n
    return groups


def _through_reshape(value: Value, source: Value, transpose: ops.Transpose) -> Value | None:
    """If it only splits axes, or merges those that were neighbours before the transpose too."""
    runs = {}
    for old, new in _groups(source.shape, value.shape):
        axes = transpose.order[old.start : old.stop]
        if list(axes) != list(range(axes[0], axes[0] + len(axes))):
            return None
        runs[axes[0]] = new
    before = ops.Transpose(tuple(axis for first in sorted(runs) for axis in runs[first]))
    reshape = ops.Reshape(tuple(value.shape[axis] for axis in before.order))
    result = Value(reshape, source.inputs[0], origin=value.origin.transposed(before.order))
    return _transpose(result, before.inverse, value.origin)


def _with_terms_in_place(value: Value, x: Value, weights: Value) -> Value | None:
    """A product with a flattened transpose takes its weights in another order instead."""
    data, source = ops.data_of(weights), x.inputs[0] if isinstance(x.op, ops.Reshape) else x
    if data is None or data.ndim != 2 or source is x or not isinstance(source.op, ops.Transpose):
        return None
    if (
        x.rank != 2
        or source.op.order[0]
        or source.shape[0] != x.shape[0]
        or not dims.is_fixed(source.shape[1:])
    ):
        return None
    places = np.arange(len(data)).reshape(1, *dims.fixed(source.shape[1:])).transpose(source.op.inverse)
    flat = Value(x.op, source.inputs[0], origin=Origin(x.origin.node, x.origin.operator))
    return Value(
        value.op, flat, ops.constant(data[places.ravel()], origin=weights.origin), origin=value.origin
    )


def _transpose(x: Value, order: Sequence[int], origin: Origin) -> Value:
    """A transpose of `x`, merged with an earlier one and folded into a constant."""
    if isinstance(x.op, ops.Transpose):
        order, x = [x.op.order[axis] for axis in order], x.inputs[0]
    if list(order) == sorted(order):
        return x
    if isinstance(x.op, ops.Constant):
        return ops.constant(x.op.data.transpose(order), origin=x.origin.transposed(order))
    if isinstance(x.op, ops.Reshape) and isinstance(x.inputs[0].op, ops.Transpose):
        groups = _groups(x.inputs[0].shape, x.shape)
        if len(groups) == x.rank:  # it only merges, as in SpaceToDepth, so one transpose can do for both
            both = _transpose(
                x.inputs[0],
                [i for axis in order for i in groups[axis][0]],
                Origin(origin.node, origin.operator),
            )
            return Value(ops.Reshape(tuple(x.shape[axis] for axis in order)), both, origin=origin)
    return Value(ops.Transpose(tuple(order)), x, origin=origin)


def _keeps_memory_order(value: Value) -> bool:
    return isinstance(value.op, ops.Transpose) and value.op.keeps_memory_order(value.inputs[0].shape)


def _before(op: Operator, order: tuple[int, ...]) -> Operator | None:
    """What `op` becomes when its inputs and its result have their axes in `order`."""
    match op:
        case ops.Requantize():
            return op.moved(lambda array: channels.transposed(array, order))
        case ops.Threshold():
            return op.transposed(order)
        case ops.Elementwise():
            return op
        case ops.Reduce(kind, axes):
            return ops.Reduce(kind, tuple(sorted(order.index(axis) for axis in axes)))
        case ops.Concat(axis):
            return ops.Concat(order.index(axis))
        case ops.Broadcast(dims):
            return ops.Broadcast(tuple(dims[axis] for axis in order))
        case ops.Pad(before, after, value):
            before, after = (tuple(amounts[axis] for axis in order) for amounts in (before, after))
            return ops.Pad(before, after, channels.transposed(value, order))
        case ops.Slice(starts, sizes, strides):
            starts, sizes = (tuple(numbers[axis] for axis in order) for numbers in (starts, sizes))
            return ops.Slice(starts, sizes, tuple(strides[axis] for axis in order))
    return None

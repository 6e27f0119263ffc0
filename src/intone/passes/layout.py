"""Layout: sink each transpose towards the outputs, until it meets another and cancels.

Rules wrap every convolution and pool in two transposes. Afterwards tensors stay channels-last from
one to the next, and a transpose is left only where an operator needs the original order.
"""

import functools
from collections.abc import Mapping, Sequence

from intone import channels, dims
from intone.ir import Operator, Origin, Program, Value, ops
from intone.passes.rewrite import rebuilt, rewrite


def sink_transposes(program: Program) -> Program:
    born: dict[Value, int] = {}  # the position of the last product before each value
    for position, value in enumerate(program.values):
        is_product = isinstance(value.op, ops.Conv | ops.MatMul)
        born[value] = position if is_product else max((born[x] for x in value.inputs), default=0)
    return rewrite(program, functools.partial(_sink, born))


def _sink(born: Mapping[Value, int], value: Value, inputs: Sequence[Value]) -> Value:
    if isinstance(value.op, ops.Transpose):
        return _transpose(inputs[0], value.op.order, value.origin)
    pending = [(source.op, source) for source in inputs if isinstance(source.op, ops.Transpose)]
    if not pending:
        return rebuilt(value, inputs)
    transpose, source = max(pending, key=lambda pair: pair[1].nbytes)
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


def _through_reshape(value: Value, source: Value, transpose: ops.Transpose) -> Value | None:
    """If it only merges axes that were neighbours before the transpose too, as when patches become tokens."""
    firsts: list[int] = []
    start = 0
    for dim in value.shape:
        stops = range(start + 1, source.rank + 1)
        stop = next((n for n in stops if dims.same_size(source.shape[start:n], (dim,))), None)
        axes = transpose.order[start:stop]
        if stop is None or list(axes) != list(range(axes[0], axes[0] + len(axes))):
            return None
        firsts, start = [*firsts, axes[0]], stop
    after = ops.Transpose(tuple(map(sorted(firsts).index, firsts)))
    merged = ops.Reshape(tuple(value.shape[axis] for axis in after.inverse))
    result = Value(merged, source.inputs[0], origin=value.origin.transposed(after.inverse))
    return _transpose(result, after.order, value.origin)


def _transpose(x: Value, order: Sequence[int], origin: Origin) -> Value:
    """A transpose of `x`, merged with an earlier one and folded into a constant."""
    if isinstance(x.op, ops.Transpose):
        order, x = [x.op.order[axis] for axis in order], x.inputs[0]
    if list(order) == sorted(order):
        return x
    if isinstance(x.op, ops.Constant):
        return ops.constant(x.op.data.transpose(order), origin=x.origin.transposed(order))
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
            starts, strides = (tuple(numbers[axis] for axis in order) for numbers in (starts, strides))
            return ops.Slice(starts, tuple(sizes[axis] for axis in order), strides)
    return None

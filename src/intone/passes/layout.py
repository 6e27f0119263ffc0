"""Layout: sink each transpose towards the outputs, until it meets another and cancels.

Rules wrap every convolution and pool in two transposes. Afterwards tensors stay channels-last from
one to the next, and a transpose is left only where an operator needs the original order.
"""

from collections.abc import Sequence

from intone import channels
from intone.ir import Operator, Origin, Program, Value, ops
from intone.passes.rewrite import rebuilt, rewrite


def sink_transposes(program: Program) -> Program:
    return rewrite(program, _sink)


def _sink(value: Value, inputs: Sequence[Value]) -> Value:
    if isinstance(value.op, ops.Transpose):
        return _transpose(inputs[0], value.op.order, value.origin)
    pending = [(source.op, source) for source in inputs if isinstance(source.op, ops.Transpose)]
    if not pending:
        return rebuilt(value, inputs)
    transpose, source = max(pending, key=lambda pair: pair[1].nbytes)
    inner = _before(value.op, transpose.inverse)
    if inner is not None:
        moved = [_transpose(x, transpose.inverse, Origin(x.origin.node, x.origin.operator)) for x in inputs]
        result = Value(inner, *moved, origin=value.origin.transposed(transpose.inverse))
        return Value(transpose, result, origin=value.origin)
    if isinstance(value.op, ops.Reshape) and _keeps_memory_order(source):
        return Value(value.op, source.inputs[0], origin=value.origin)
    return rebuilt(value, inputs)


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

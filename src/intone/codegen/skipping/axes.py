"""The axes along which an operator works position by position, so that it can compute just a part."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from intone.core import dims
from intone.ir import Dim, Origin, Value, ops


def sources(value: Value, axis: int) -> dict[int, int] | None:
    """For each input that moves along this axis of the result, by its position: its own axis.

    The other inputs are needed whole. None if positions along the axis mix, or have constants of their own.
    """
    op, inputs = value.op, value.inputs

    def alike(*places: tuple[int, int]) -> dict[int, int]:
        return {i: own for i, own in places if own >= 0 and inputs[i].shape[own] == value.shape[axis]}

    match op:
        case ops.Requantize() if op.axis == axis:
            return None
        case ops.Threshold():
            return None
        case ops.Elementwise() | ops.Broadcast():
            return alike(*((i, axis) for i in range(len(inputs))))
        case ops.Reduce() if axis not in op.axes:
            return {0: axis}
        case ops.Concat() if axis != op.axis:
            return dict.fromkeys(range(len(inputs)), axis)
        case ops.Transpose(order):
            return {0: order[axis]}
        case ops.Slice() if op.starts[axis] == 0 and op.strides[axis] == 1:
            return alike((0, axis)) or None
        case ops.Reshape():
            before = dims.size(value.shape[:axis])
            same = (own for own in range(inputs[0].rank) if dims.size(inputs[0].shape[:own]) == before)
            return alike(*((0, own) for own in same)) or None
        case ops.Gather() if op.axis <= axis < op.axis + inputs[1].rank:
            return {1: axis - op.axis}
        case ops.MatMul() if axis == value.rank - 1:
            return None if ops.data_of(inputs[1]) is not None else {1: inputs[1].rank - 1}
        case ops.MatMul():
            return alike((0, axis), (1, axis if axis < inputs[1].rank - 2 else -1))
    return None


def resized(value: Value, sizes: Mapping[int, Dim], inputs: Sequence[Value]) -> Value:
    """The same operator on parts of its inputs, which give these sizes along some axes."""
    op, shape = value.op, tuple(sizes.get(axis, dim) for axis, dim in enumerate(value.shape))
    if isinstance(op, ops.Reshape | ops.Broadcast):
        op = replace(op, dims=shape)
    elif isinstance(op, ops.Slice):
        op = replace(op, sizes=shape)
    return value.part(op, *inputs)


def sliced(x: Value, sizes: Mapping[int, Dim], start: int = 0) -> Value:
    """So many positions along some axes."""
    starts = tuple(start * (axis in sizes) for axis in range(x.rank))
    shape = tuple(sizes.get(axis, dim) for axis, dim in enumerate(x.shape))
    part = x.part(ops.Slice(starts, shape, (1,) * x.rank), x)
    return part.annotated(Origin(x.origin.node, x.origin.operator))

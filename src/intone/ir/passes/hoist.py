"""Requantize hoisting: narrow each wide value right where it is produced.

A backward analysis collects the requantizes that each value's users need, passing them up through
movement, max pooling and constant clamps. Each is then built once, at the highest value that it
reached, where the code generator fuses it into the producer: no wide tensor goes to memory.
"""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.errors import VerificationError
from intone.ir import Operator, Origin, Program, Value, ops
from intone.ir.interval import exact
from intone.ir.passes.rewrite import rebuilt


@dataclass
class _Need:
    """A requantize that some user wants of a value."""

    requantize: ops.Requantize
    origin: Origin
    # Where the need passes through the value: what it needs of the inputs, and the operator to apply
    # to those (None for a clamp, which the requantize absorbs).
    sources: list["_Need"] = field(default_factory=list)
    op: Operator | None = None
    built: Value | None = None


def hoist_requantize(program: Program) -> Program:
    needs, replaced = _collect(program)
    new: dict[Value, Value] = {}
    order: list[Value] = []
    for value in program.values:
        inputs = [new[source] for source in value.inputs]
        new[value] = (replaced[value].built if value in replaced else None) or rebuilt(value, inputs)
        order.append(new[value])
        for need in needs[value].values():
            parts = [source.built for source in need.sources if source.built]
            if not parts:
                need.built = Value(need.requantize, new[value], origin=need.origin)
            elif need.op is None:
                need.built = parts[0]
            else:
                need.built = Value(need.op, *parts, *inputs[len(parts) :], origin=need.origin)
            order.append(need.built)
    return Program.computing({name: new[value] for name, value in program.outputs.items()}, order)


def _collect(program: Program) -> tuple[dict[Value, dict[Hashable, _Need]], dict[Value, _Need]]:
    """What is needed of each value, and the need that stands in for each narrowing requantize."""
    needs: dict[Value, dict[Hashable, _Need]] = {value: {} for value in program.values}
    replaced = {}
    for value in reversed(program.values):
        for need in needs[value].values():
            passed = _pass_up(need, value)
            if passed and all(map(_provable, passed[1], value.inputs)):
                need.op = passed[0]
                need.sources = [
                    needs[source].setdefault(wanted.requantize.key, wanted)
                    for wanted, source in zip(passed[1], value.inputs, strict=False)
                ]
        if isinstance(value.op, ops.Requantize) and value.dtype.itemsize <= value.inputs[0].dtype.itemsize:
            replaced[value] = needs[value.inputs[0]].setdefault(value.op.key, _Need(value.op, value.origin))
    return needs, replaced


def _provable(need: _Need, source: Value) -> bool:
    """An input can have a wider range than the part of it that reaches the requantize."""
    try:
        need.requantize.bounds([source])
    except VerificationError:
        return False
    return True


def _pass_up(need: _Need, value: Value) -> tuple[Operator | None, list[_Need]] | None:
    """The operator and the needs of its inputs that together meet `need`, if there are any."""
    op, requantize = value.op, need.requantize
    rising = bool((requantize.multiplier >= 0).all())
    moves: Sequence[Callable[[Array], Array | None]] = [lambda array: array]
    match op:
        case ops.Min() | ops.Max():
            absorbed = _absorb_clamp(requantize, value)
            return (None, [_Need(absorbed, need.origin)]) if absorbed else None
        case ops.Transpose():
            moved = requantize.moved(lambda array: op.backward(array, value.inputs))
            return (op, [_Need(moved, need.origin.transposed(op.inverse))]) if moved else None
        case ops.Movement():
            moves = [lambda array: op.backward(array, value.inputs)]
            after: Operator = op
        case ops.Concat():
            sizes = [source.shape[op.axis] for source in value.inputs]
            starts = np.cumsum([0, *map(dims.most, sizes)])
            moves, after = [_part(op.axis, *ends) for ends in itertools.pairwise(starts)], op
        case ops.Pad() if (pad := _of_pad(requantize, op.value)) is not None:
            axis = requantize.axis or 0
            start = op.before[axis]
            moves = [_part(axis, dims.most(start), dims.most(start + value.inputs[0].shape[axis]))]
            after = dataclasses.replace(op, value=pad)
        case ops.Reduce(kind="max" | "min") if rising:
            after = op
        case ops.Pool(kind="max" | "min") if rising and requantize.axis in (None, value.rank - 1):
            if (pad := _of_pad(requantize, op.pad_value)) is None:
                return None
            after = dataclasses.replace(op, pad_value=pad)
        case _:
            return None
    sources = []
    for move, source in zip(moves, value.inputs, strict=False):
        if (moved := requantize.moved(move)) is None:
            return None
        encoding = need.origin.encoding and need.origin.encoding.moved(move)
        sources.append(_Need(moved, dataclasses.replace(source.origin, encoding=encoding)))
    return after, sources


def _part(axis: int, start: int, stop: int) -> Callable[[Array], Array]:
    def take(array: Array) -> Array:
        return array.take(range(start, stop), axis) if channels.axis_of(array) == axis else array

    return take


def _of_pad(requantize: ops.Requantize, pad: Array) -> Array | None:
    """What a pad value becomes, if it is still a per-channel array."""
    if len(channels.long_axes(pad, *requantize.constants.values())) > 1:
        return None
    return channels.compact(requantize.stages(exact(pad))["result"].astype(np.int64))


def _absorb_clamp(requantize: ops.Requantize, clamp: Value) -> ops.Requantize | None:
    """Fold `max(x, constant)` or `min(x, constant)` into the requantize's own first clamp."""
    x, limit = clamp.inputs[0], ops.data_of(clamp.inputs[1])
    if limit is None or x.shape != clamp.shape:
        return None
    if len(channels.long_axes(limit, *requantize.constants.values())) > 1:
        return None
    limit = np.clip(limit.astype(np.int64), requantize.lo, requantize.hi)
    if isinstance(clamp.op, ops.Max):
        return dataclasses.replace(requantize, lo=limit)
    return dataclasses.replace(requantize, hi=limit)

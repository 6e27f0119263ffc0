"""Keeping values of one or two bits as bit planes, for products that count bits.

A plane is a tensor of bytes: bit `i % 8` of byte `i // 8` along the last axis belongs to channel `i`. So the
operators that leave that axis whole move planes as they are. The operators here never reach a file.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.ir import Interval, Operator, Origin, Program, Shape, Value, ops
from intone.ir.program import in_order

_MOST_SPAN = 3
_BYTE = Interval(0, 255)


@dataclass(frozen=True)
class Coding:
    """A value is `least` plus its planes times their weights."""

    least: int
    span: int

    @property
    def weights(self) -> tuple[int, ...]:
        """Three levels take two planes of the weight 1, of which a maximum is the OR."""
        return ((1,), (1, 1), (1, 2))[self.span - 1]

    def pack(self, x: Array, index: int) -> Array:
        steps = x - self.least
        return np.packbits(steps >> index & 1 if self.span == 3 else steps > index, -1, "little")

    def unpack(self, planes: Sequence[Array]) -> Array:
        bits = np.unpackbits(np.array(planes, np.uint8), -1, bitorder="little")
        return np.tensordot(np.array(self.weights, np.int64), bits, 1) + self.least


@dataclass(frozen=True, eq=False)
class Plane(ops.Elementwise):
    """Where plain values become bits."""

    name = "plane"
    coding: Coding
    index: int

    def shape(self, inputs: Sequence[Value]) -> Shape:
        return _in_bytes(inputs[0].shape)

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        return _BYTE

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return self.coding.pack(arrays[0], self.index)


@dataclass(frozen=True, eq=False)
class PlanePool(Operator):
    """One plane of a max pool, from all planes of its input."""

    name = "pool"
    arity = None
    pool: Value
    coding: Coding
    index: int

    def shape(self, inputs: Sequence[Value]) -> Shape:
        return _in_bytes(self.pool.shape)

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        return _BYTE

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return self.coding.pack(self.pool.op.evaluate([self.coding.unpack(arrays)], shape), self.index)


@dataclass(frozen=True, eq=False)
class Popcount(Operator):
    """A product, from its constant weights and the planes of its input."""

    name = "popcount"
    arity = None
    is_product = True
    product: Value
    coding: Coding

    def shape(self, inputs: Sequence[Value]) -> Shape:
        return self.product.shape

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        return self.product.range

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return self.product.op.evaluate([self.coding.unpack(arrays[1:]), arrays[0]], shape)

    def steps(self, inputs: Sequence[Value]) -> int:
        return self.product.op.steps(self.product.inputs)


def with_planes(program: Program) -> Program:
    new: dict[Value, Value] = {}
    made: dict[Value, list[Value]] = {value: [] for value in program.values}  # the planes that follow each

    @functools.cache
    def planes(value: Value, coding: Coding) -> list[Value]:
        indices, origin = range(len(coding.weights)), Origin(value.origin.node, value.origin.operator)
        if _is_max_pool(value, coding):
            sources = planes(value.inputs[0], coding)
            fresh = [Value(PlanePool(value, coding, i), *sources, origin=origin) for i in indices]
        elif moves := _on_bytes(value, coding):
            parts = [planes(x, coding) for x in value.inputs]
            fresh = [Value(moves[i], *(part[i] for part in parts), origin=origin) for i in indices]
        else:
            fresh = [Value(Plane(coding, i), new[value], origin=origin) for i in indices]
        made[value] += fresh
        return fresh

    for value in program.values:
        inputs = tuple(new[x] for x in value.inputs)
        if coding := _coding(value):
            bits = planes(value.inputs[0], coding)
            new[value] = Value(Popcount(value, coding), inputs[1], *bits, origin=value.origin)
        else:
            new[value] = value if inputs == value.inputs else Value(value.op, *inputs, origin=value.origin)
    outputs = {name: new[value] for name, value in program.outputs.items()}
    live = set(in_order([*program.inputs.values(), *outputs.values()]))
    ordered = (x for old in program.values for x in (new[old], *made[old]) if x in live)
    return Program.computing(outputs, ordered)


def _coding(value: Value) -> Coding | None:
    """Of the input of a product whose operands both have up to two bits."""
    match value.op, value.inputs:
        case ops.Conv(window, pad, groups=1), (x, w):
            seen = window.seen(x, pad)
        case ops.MatMul(), (x, w) if w.rank == 2:
            seen = x.range
        case _:
            return None
    weights, span = ops.data_of(w), seen.most - seen.least
    fits = seen.fits("int16") and w.range.fits("int16") and value.range.fits("int32")
    if weights is None or span > _MOST_SPAN or not fits or not _has_whole_bytes(x):
        return None
    is_small = 0 < w.range.magnitude <= _MOST_SPAN * common_factor(weights)
    return Coding(seen.least, max(span, 1)) if is_small else None


def common_factor(weights: Array) -> int:
    return int(np.gcd.reduce(np.unique(weights).astype(np.int64)))


def _has_whole_bytes(value: Value) -> bool:
    return isinstance(value.shape[-1], int) and value.shape[-1] % 8 == 0


def _in_bytes(shape: Shape) -> Shape:
    return (*shape[:-1], dims.most(shape[-1]) // 8)


def _fits(value: Value, coding: Coding) -> bool:
    return coding.least <= value.range.least and value.range.most <= coding.least + coding.span


def _is_max_pool(value: Value, coding: Coding) -> bool:
    op = value.op
    if not isinstance(op, ops.Pool) or op.kind != "max":
        return False
    return not op.window.is_padded or bool((op.pad_value == coding.least).all())


def _on_bytes(value: Value, coding: Coding) -> list[Operator] | None:
    """What moves each plane as the value's operator moves its inputs."""
    if not all(_has_whole_bytes(x) and _fits(x, coding) for x in value.inputs):
        return None
    op, last, indices = value.op, value.rank - 1, range(len(coding.weights))
    match op:
        case ops.Reshape():
            op = ops.Reshape(_in_bytes(op.dims))
        case ops.Slice(starts, sizes, strides) if strides[last] == 1 and starts[last] % 8 == 0:
            op = ops.Slice((*starts[:last], starts[last] // 8), _in_bytes(sizes), strides)
        case ops.Pad(before, after, pad) if before[last] + after[last] == 0 and pad.size == pad.shape[-1]:
            row = channels.spread(pad, dims.most(value.shape[last])).astype(np.int64)
            pads = (channels.along(coding.pack(row, i), last, value.rank) for i in indices)
            return [dataclasses.replace(op, value=bits) for bits in pads]
        case ops.Transpose(order) if order[last] == last:
            pass
        case ops.Concat():
            pass
        case _:
            return None
    return [op for _ in indices]

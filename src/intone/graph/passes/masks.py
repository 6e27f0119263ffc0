"""Taking masks out of what a softmax, an extreme, a function or an output reads.

Models mask by adding or choosing a huge number, which no range could hold beside real values. So the
values are rebuilt without it, and where it would have been becomes a condition.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from intone.core import channels
from intone.core.encoding import MASKING
from intone.graph import ops
from intone.graph.builder import Builder, Operand, constant, operand
from intone.graph.graph import AnyNode, Graph, Tensor, Terminal, matching
from intone.graph.passes.rewrite import rewritten

_DEEPEST = 12  # nodes from a mask's constant to what reads it
_SURELY = 1e4  # away from a softmax, a smaller addend may be an ordinary number
_BEYOND_CODES = 1e5  # from here on, a number is kept out of the codes, where it would crowd out the others


@dataclass(frozen=True)
class _Masked:
    """Each broadcasts to the tensor that it stands for."""

    rest: Operand | None  # the values where `keep` is 1; None for zeros
    keep: Operand
    value: float  # about what it is elsewhere


def separate_masks(graph: Graph) -> Graph:
    pooled: dict[Tensor, _Masked] = {}  # extremes of nothing but masked values, which no node holds any more
    masked: dict[Tensor, tuple[Tensor, float]] = {}

    def rule(build: Builder, node: AnyNode) -> Operand | None:
        if isinstance(node.op, ops.Softmax):
            found = _Search(build, pooled, MASKING).split(node.inputs[0], 1.0)
            if found is None:
                return None
            return build.emit(node.op, _rest(build, found, node.inputs[0]), _keep(build, found, node.output))
        search = _Search(build, pooled, _SURELY)
        return _extreme(build, node, search, pooled) or _function(build, node, search)

    nodes = rewritten(graph, rule)
    for y in (y.tensor for y in graph.outputs if y.is_real and y.tensor in graph.producers):
        build = Builder(nodes[y].name, nodes[y].source_op, nodes)
        found = _Search(build, pooled, _BEYOND_CODES).either(y)
        if found and abs(found.value) >= _BEYOND_CODES:
            masked[y] = _hidden(build, found, y).tensor, found.value
            nodes |= build.made

    def output(y: Terminal) -> Terminal:
        return (
            dataclasses.replace(y, tensor=masked[y.tensor][0], masked=masked[y.tensor][1])
            if y.tensor in masked
            else y
        )

    return dataclasses.replace(graph, outputs=tuple(map(output, graph.outputs))).with_nodes(nodes.values())


def _rest(build: Builder, found: _Masked, like: Tensor) -> Operand:
    return build.expand(found.rest or constant(0.0), like.shape)


def _keep(build: Builder, found: _Masked, like: Tensor) -> Operand:
    """It loses the axes along which it does not change."""
    keep = build.with_rank(found.keep, like.rank)
    while expand := build.producer(keep.tensor, ops.Expand):
        keep = build.with_rank(operand(expand.inputs[0]), like.rank)
    if keep.data is None:
        return keep
    data = np.array(channels.compact(keep.data), ndmin=like.rank)
    return constant(
        data, shape=tuple(dim if n > 1 else 1 for dim, n in zip(keep.shape, data.shape, strict=True))
    )


def _hidden(build: Builder, found: _Masked, like: Tensor) -> Operand:
    return build.emit(
        ops.Hide(found.value < 0), _keep(build, found, like), build.variable(_rest(build, found, like))
    )


def _extreme(
    build: Builder, node: AnyNode, search: "_Search", pooled: dict[Tensor, _Masked]
) -> Operand | None:
    """A masked value only has to lose."""
    match node.op:
        case ops.ReduceMax() | ops.MaxPool() | ops.TopK(largest=True):
            found = search.split(node.inputs[0], 1.0)
        case ops.ReduceMin() | ops.TopK():
            found = search.split(node.inputs[0], -1.0)
        case ops.Max() | ops.Min():
            for x, other in (node.inputs, node.inputs[::-1]):
                found = search.split(x, 1.0 if isinstance(node.op, ops.Max) else -1.0)
                if found and abs(found.value) >= _BEYOND_CODES:
                    return build.where(
                        found.keep,
                        build.emit(node.op, _rest(build, found, x), operand(other)),
                        operand(other),
                    )
            return None
        case _:
            return None
    if found is None:
        return None
    y = build.emit(node.op, _hidden(build, found, node.inputs[0]))
    if isinstance(node.op, ops.TopK):
        return y
    counts = ops.ReduceMax(node.op.over) if isinstance(node.op, ops.Reduce) else node.op
    keep = build.emit(counts, build.expand(found.keep, node.inputs[0].shape))
    if abs(found.value) < _BEYOND_CODES:
        return build.where(keep, y, constant(found.value))
    pooled[node.output] = _Masked(operand(node.output), keep, found.value)
    return y


def _function(build: Builder, node: AnyNode, search: "_Search") -> Operand | None:
    """Of one variable, if it turns the mask into an ordinary number, as a sigmoid or a ReLU does."""
    is_unary = len(node.variables) == 1 and all(x.data is None or x.number is not None for x in node.inputs)
    if not (is_unary and isinstance(node.op, ops.Function | ops.Clip | ops.Comparison | ops.Singular)):
        return None
    (x,) = node.variables
    if not (found := search.either(x)):
        return None

    def applied(argument: Operand) -> Operand:
        return build.emit(node.op, *(argument if tensor is x else operand(tensor) for tensor in node.inputs))

    results = [applied(constant(found.value * factor)).number for factor in (1, 0.5)]
    if (
        results[0] is None
        or results[1] is None
        or not abs(results[0]) < MASKING
        or abs(results[0] - results[1]) > 1e-6
    ):
        return None
    # What the mask hides may be far from the rest, or have no result.
    harmless = constant(1.0 if isinstance(node.op, ops.Singular) else 0.0)
    rest = build.where(found.keep, _rest(build, found, x), harmless)
    return build.where(found.keep, applied(rest), constant(results[0]))


class _Search:
    def __init__(self, build: Builder, pooled: Mapping[Tensor, _Masked], least_addend: float) -> None:
        self._build, self._pooled, self._least_addend = build, pooled, least_addend
        self._cached, self._flags = functools.cache(self._split), functools.cache(self._values)

    def either(self, tensor: Tensor) -> _Masked | None:
        return self.split(tensor, 1.0) or self.split(tensor, -1.0)

    def split(
        self, tensor: Tensor, gain: float, depth: int = _DEEPEST, is_term: bool = False
    ) -> _Masked | None:
        """None unless the tensor times `gain` is hugely negative in places. `is_term`: it is in a sum."""
        return self._cached(tensor, gain, depth, is_term)

    def _split(self, tensor: Tensor, gain: float, depth: int, is_term: bool) -> _Masked | None:
        if tensor.data is not None:
            return self._constant(tensor, gain, is_term)
        if (found := self._pooled.get(tensor)) and found.value * gain < 0:
            return found
        node = self._build.producer(tensor, ops.Op) if depth else None
        if node is None:
            return None
        match node.op:
            case ops.Add() | ops.Sub():
                return self._sum(node, gain, depth - 1)
            case ops.Mul():
                return self._product(node, gain, depth - 1, is_term)
            case ops.Where():
                return self._choice(node, gain, depth - 1, is_term)
            case ops.Clip(low, high) if low * gain <= -MASKING < 1e38 < high:
                found = self.split(node.inputs[0], gain, depth - 1, is_term)
                return found and dataclasses.replace(found, value=max(found.value, low))
            case ops.Movement() | ops.Concat() | ops.Pad():
                return self._moved(node, gain, depth - 1, is_term)
        return None

    def _constant(self, tensor: Tensor, gain: float, is_term: bool) -> _Masked | None:
        # A gain over 1 raises the other values too, so it turns no bias into a mask.
        data = channels.compact(tensor.constant)
        keep = ~(data * np.float64(np.clip(gain, -1, 1)) <= -(self._least_addend if is_term else MASKING))
        rest, hidden = np.where(keep, data, 0), data[~keep]
        # Offsets of raw features can be as large, but they differ among themselves.
        if keep.all() or (self._least_addend > MASKING and hidden.min() != hidden.max()):
            return None
        shape = tuple(
            dim if n > 1 else 1 for dim, n in zip(tensor.shape[-data.ndim :], data.shape, strict=True)
        )
        value = float(hidden[np.abs(hidden).argmin()])
        return _Masked(
            constant(rest, shape=shape) if rest.any() else None, constant(keep, shape=shape), value
        )

    def _sum(self, node: AnyNode, gain: float, depth: int) -> _Masked | None:
        build, signs = self._build, (1, 1 if isinstance(node.op, ops.Add) else -1)
        parts = [self.split(x, gain * sign, depth, True) for x, sign in zip(node.inputs, signs, strict=True)]
        parts = [
            None if part and part.keep.number == 0 else part for part in parts
        ]  # an offset hides nothing
        if signs[1] == gain == 1 and self._least_addend == MASKING:
            pairs = zip(parts, node.inputs, reversed(node.inputs), strict=True)
            parts = [part or self._input(x, other) for part, x, other in pairs]
        if not any(parts):
            return None
        a, b = (part.rest if part else operand(x) for part, x in zip(parts, node.inputs, strict=True))
        if b is None or (a is None and signs[1] == 1):
            rest = a or b
        else:
            rest = (build.add if signs[1] == 1 else build.subtract)(a or constant(0.0), b)
        value = min((part.value * sign for part, sign in zip(parts, signs, strict=True) if part), key=abs)
        return _Masked(rest, functools.reduce(build.both, [part.keep for part in parts if part]), value)

    def _input(self, tensor: Tensor, other: Tensor) -> _Masked | None:
        """An input that is added to a softmax's logits may hold the mask's constant itself."""
        build, source = self._build, tensor
        while movement := build.producer(source, ops.Movement):
            source = movement.inputs[0]
        if source.data is not None or other.data is not None or build.producer(source, ops.Op):
            return None
        keep = build.emit(ops.Less(), constant(-MASKING), operand(tensor))
        return _Masked(build.where(keep, operand(tensor), constant(0.0)), keep, -MASKING)

    def _product(self, node: AnyNode, gain: float, depth: int, is_term: bool) -> _Masked | None:
        build, x, number = self._build, node.inputs[0], node.inputs[1].number
        if not number:
            return None
        toward = -math.copysign(1, gain * number)  # (1 - mask) * -1e4, or (mask - 1) * 1e4
        if is_term and abs(gain * number) >= self._least_addend and self._flags(x) == frozenset((0, toward)):
            pair = (operand(x), constant(toward / 2))
            return _Masked(
                None, build.emit(ops.Less(), *(pair if toward > 0 else pair[::-1])), toward * number
            )
        found = self.split(x, gain * number, depth, is_term)
        return found and _Masked(
            found.rest and build.multiply(found.rest, number), found.keep, found.value * number
        )

    def _choice(self, node: AnyNode, gain: float, depth: int, is_term: bool) -> _Masked | None:
        build, condition, choices = self._build, operand(node.inputs[0]), node.inputs[1:]
        found = [self.split(x, gain, depth, is_term) for x in choices]
        if not any(found):
            return None
        value = min((part.value for part in found if part), key=abs)
        a, b = (
            part or _Masked(None if x.number == 0 else operand(x), constant(True), value)
            for part, x in zip(found, choices, strict=True)
        )
        if b.keep.number == 0:
            return _Masked(a.rest, build.both(condition, a.keep), value)
        if a.keep.number == 0:
            rest = None if self._tested_for_zero(node.inputs[0]) is choices[1] else b.rest
            return _Masked(rest, build.both(build.negated(condition), b.keep), value)
        rest = build.where(condition, a.rest or constant(0.0), b.rest or constant(0.0))
        return _Masked(rest, build.where(condition, a.keep, b.keep), value)

    def _tested_for_zero(self, condition: Tensor) -> Tensor | None:
        """The tensor that was cast to give this condition."""
        for _ in range(2):
            test = self._build.producer(condition, ops.Equal)
            if test is None or test.inputs[1].number != 0:
                return None
            condition = test.inputs[0]
        return condition

    def _moved(self, node: AnyNode, gain: float, depth: int, is_term: bool) -> _Masked | None:
        build, op = self._build, node.op
        moved = node.inputs if isinstance(op, ops.Concat) else node.inputs[:1]
        found = [self.split(x, gain, depth, is_term) for x in moved]
        values = [part.value for part in found if part]
        ops_for = op, op  # the rest, and the condition
        if isinstance(op, ops.Pad):
            hides = op.value * gain <= -MASKING
            values += [op.value] if hides else []
            ops_for = (
                dataclasses.replace(op, value=0 if hides else op.value),
                dataclasses.replace(op, value=not hides),
            )
        if not values or isinstance(op, ops.Expand):
            return found[0]
        parts = [part or _Masked(operand(x), constant(True), 0) for part, x in zip(found, moved, strict=True)]

        def applied(op: ops.Op, operands: list[Operand]) -> Operand:
            whole = (build.expand(part, x.shape) for part, x in zip(operands, moved, strict=True))
            return build.emit(op, *whole, *map(operand, node.inputs[len(moved) :]))

        has_rest = isinstance(op, ops.Pad) or any(part.rest for part in parts)
        rest = applied(ops_for[0], [part.rest or constant(0.0) for part in parts]) if has_rest else None
        return _Masked(rest, applied(ops_for[1], [part.keep for part in parts]), min(values, key=abs))

    def _values(self, tensor: Tensor) -> frozenset[float] | None:
        """The few that it can have, if it follows from inputs that are flags. No layer may lie between."""
        node = self._build.producer(tensor, ops.Op)
        if tensor.data is not None:
            return frozenset(np.unique(channels.compact(tensor.data)).tolist())
        if node is None or isinstance(node.op, ops.Comparison):
            return frozenset((0, 1))
        sets = [self._flags(x) for x in (node.inputs[:1] if matching(node, ops.Movement) else node.inputs)]
        known = [values for values in sets if values and len(values) <= 2]
        if len(known) < len(sets) or not sets:
            return None
        if isinstance(node.op, ops.Movement | ops.Concat | ops.Extreme | ops.Pad):
            return frozenset([node.op.value] if isinstance(node.op, ops.Pad) else []).union(*known)
        if not isinstance(node.op, ops.Elementwise) or isinstance(node.op, ops.Function):
            return None
        with np.errstate(all="ignore"):
            return frozenset(
                np.unique(
                    node.op.evaluate(*np.meshgrid(*(np.array([*x], np.float32) for x in known)))
                ).tolist()
            )

"""Skipping the padding at the end of a sequence.

Each run finds where a mask's last token is, and computes only up to there. That is exact if what lies
beyond, a value's *tail*, is read by nothing or is a known number, as it is in the mask and what that selects.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from intone.codegen.skipping.axes import resized, sliced, sources
from intone.core import dims
from intone.core.channels import Array
from intone.ir import Dim, Program, Value, ops
from intone.ir.program import in_order

TOKENS = " tokens"  # the symbol for that length, and an input that carries it
_LEAST_TOKENS = 8


@dataclass(frozen=True)
class Mask:
    """An input along one axis, whose least code marks padding."""

    index: int
    value: Value

    def length(self, lengths: dims.Lengths) -> int:
        return max(dims.resolve(self.value.shape, lengths))

    def tokens(self, codes: Array) -> int:
        """As generated code counts them."""
        return int(np.flatnonzero(codes != self.value.range.least).max(initial=0)) + 1


@dataclass(frozen=True)
class _Cut:
    value: Value
    tails: Mapping[int, int | None]  # by the axes along which it is cut


class _MixesError(Exception):
    """Something needs a layer's tail."""


def without_padding(program: Program) -> tuple[Program, Mask | None]:
    """With one more input, the last, that has the length `TOKENS` and is never read."""
    if any(isinstance(value.op, ops.Select) for value in program.values) and not program.caches:
        for index, x in sorted(enumerate(program.inputs.values()), key=lambda x: x[1].range.magnitude):
            long = [dim for dim in x.shape if dim != 1]
            if len(long) == 1 and dims.most(long[0]) >= _LEAST_TOKENS and (cut := _cut(program, x, long[0])):
                return cut, Mask(index, x)
    return program, None


def _cut(program: Program, mask: Value, length: Dim) -> Program | None:
    if TOKENS in program.inputs or TOKENS in program.symbols:
        return None
    symbol = dims.symbol(TOKENS, dims.most(length))
    walk = _Walk(dims.minimum(symbol, length))
    try:
        for value in program.values:
            if isinstance(value.op, ops.Input) and length in value.shape:
                walk.start(value, value.shape.index(length), value.range.least if value is mask else None)
            else:
                walk.follow(value)
        outputs = {name: walk.whole(y) for name, y in program.outputs.items()}
    except _MixesError:
        return None
    if not walk.layered:
        return None
    inputs = [*program.inputs.values(), Value(ops.Input(TOKENS, (symbol,), 0, 0))]
    needed = set(in_order(list(outputs.values())))
    values = in_order([*inputs, *(x for x in walk.made if x in needed), *outputs.values()])
    return Program(values, outputs, program.guards, program.typical)


class _Walk:
    def __init__(self, tokens: Dim) -> None:
        self.made: list[Value] = []  # in the program's order
        self.layered: set[Value] = set()  # what follows a cut product, and so exists only in that form
        self._tokens, self._cuts, self._wholes = tokens, dict[Value, _Cut](), dict[Value, Value]()
        self._sliced = functools.cache(lambda x, axes: sliced(x, dict.fromkeys(axes, tokens)))

    def start(self, x: Value, axis: int, tail: int | None) -> None:
        self._cuts[x] = _Cut(self._sliced(x, (axis,)), {axis: tail})

    def whole(self, x: Value) -> Value:
        if x not in self.layered:
            return x
        if x not in self._wholes:
            (axis, tail), *others = self._cuts[x].tails.items()
            if tail is None or others:
                raise _MixesError
            after = tuple(dim - self._tokens if i == axis else 0 for i, dim in enumerate(x.shape))
            self._wholes[x] = x.part(ops.Pad((0,) * x.rank, after, np.array([tail])), self._cuts[x].value)
        return self._wholes[x]

    def follow(self, value: Value) -> None:
        cut = {
            (i, axis) for i, x in enumerate(value.inputs) if x in self._cuts for axis in self._cuts[x].tails
        }
        along = {axis: sources(value, axis) or {} for axis in range(value.rank)} if cut else {}
        along = {axis: places for axis, places in along.items() if cut.intersection(places.items())}
        kept = {place for places in along.values() for place in places.items()} | self._reduced(value, cut)
        is_cut = bool(cut) and cut <= kept
        if self.layered.intersection(value.inputs) or (is_cut and value.op.is_product):
            self.layered.add(value)
        self.made.append(value)
        if is_cut:
            axes = [tuple(sorted(axis for j, axis in kept if j == i)) for i in range(len(value.inputs))]
            inputs = list(map(self._part, value.inputs, axes))
            self.made.append(result := resized(value, dict.fromkeys(along, self._tokens), inputs))
            if along:
                tails = {axis: self._tail(value, places) for axis, places in along.items()}
                self._cuts[value] = _Cut(result, tails)
            else:
                self._wholes[value] = result
        elif value in self.layered:
            self._wholes[value] = value.part(value.op, *map(self.whole, value.inputs))
            self.made.append(self._wholes[value])

    def _part(self, x: Value, axes: tuple[int, ...]) -> Value:
        cut = self._cuts.get(x) or _Cut(self.whole(x), {})
        more = tuple(axis for axis in axes if axis not in cut.tails)
        return self._sliced(cut.value, more) if more else cut.value

    def _known(self, x: Value, axis: int | None) -> int | None:
        """Its tail along an axis."""
        if x.range.least == x.range.most:
            return x.range.least
        return self._cuts[x].tails.get(axis) if axis is not None and x in self._cuts else None

    def _reduced(self, value: Value, cut: set[tuple[int, int]]) -> set[tuple[int, int]]:
        """The inputs' axes that it takes together, and to which the tail adds nothing."""
        op, inputs = value.op, value.inputs
        if isinstance(op, ops.Reduce):
            idle = {"sum": 0, "max": inputs[0].range.least, "min": inputs[0].range.most}[op.kind]
            return {(0, axis) for axis in op.axes if self._known(inputs[0], axis) == idle} & cut
        if isinstance(op, ops.MatMul) and ops.data_of(inputs[1]) is None:
            terms = {(0, inputs[0].rank - 1), (1, inputs[1].rank - 2)}
            return terms if any(self._known(inputs[i], axis) == 0 for i, axis in terms & cut) else set()
        if isinstance(op, ops.Slice):  # of the first token, which is never padding
            return {
                (0, axis) for axis in range(value.rank) if (op.starts[axis], op.sizes[axis]) == (0, 1)
            } & cut
        return set()

    def _tail(self, value: Value, places: Mapping[int, int]) -> int | None:
        op, known = value.op, [self._known(x, places.get(i)) for i, x in enumerate(value.inputs)]
        if isinstance(op, ops.Select) and known[0] is not None:
            return known[1 if known[0] else 2]
        if isinstance(op, ops.Mul) and 0 in known:
            return 0
        if isinstance(op, ops.Reshape | ops.Transpose | ops.Broadcast | ops.Slice):
            return known[0]
        if not isinstance(op, ops.Elementwise) or None in known:
            return None
        ones = (1,) * value.rank
        results = np.unique(op.evaluate([np.full(ones, number, np.int64) for number in known], ones))
        return int(results[0]) if len(results) == 1 else None

"""Recurrent cells in fixed point. Gates and states have known ranges, so a step needs no samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding, binary_scale
from intone.graph import AnyNode, Node
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.ir.program import in_order
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import by_position, lowers
from intone.lowering.rules.logic import condition
from intone.quantization.plan import QParams

SUM_BITS = 12  # of the fraction of a gate's sum
GATE_BITS = 20  # of the fraction of a gate
FARTHEST = 16  # every gate is flat beyond this
_SPACING_BITS = 6  # from one entry of a gate's table to the next
_SUM_LIMIT = 2**28
_WORD = 2**15 - 1
_CELL_BITS, _CELL_LIMIT = 18, 2**29


def gate_table(activation: real.Elementwise) -> ops.Lookup:
    """From a sum plus `FARTHEST`."""
    sums = (
        np.arange((2 * FARTHEST << SUM_BITS - _SPACING_BITS) + 2) * 2.0 ** (_SPACING_BITS - SUM_BITS)
        - FARTHEST
    )
    return ops.Lookup(np.rint(activation.evaluate(sums) * 2**GATE_BITS).astype(np.int32), _SPACING_BITS)


@lowers(real.Recurrent)
def recur(build: Builder, node: Node[real.Recurrent], *variables: Quantized) -> Quantized:
    given = by_position(node, variables)
    x, *firsts = (given[i] or _fine(build, node.inputs[i].constant) for i in (0, *range(4, len(given))))
    steps, rows, _ = node.output.shape
    size, cell = node.inputs[2].largest[0], node.op
    step = _Step(build, node, cell, _state_qparams(build, node, cell, firsts))

    sequences = [step.as_sum(x)]
    if given[1] or not node.inputs[1].constant.all():
        sequences.append(build.filled(condition(build, node.inputs[1], given[1]), (steps, rows, 1)))
    states = [
        build.filled(build.round(x, state).codes, (1, rows, size))
        for x, state in zip(firsts, step.states, strict=True)
    ]
    if steps == 1:
        after = step(sequences, states)
        codes = build.apply(ops.Concat(2), *after) if len(after) > 1 else after[0]
    else:
        ranges = [
            *((x.range.least, x.range.most) for x in sequences),
            *((state.low, state.high) for state in step.states),
        ]
        inputs = [
            build.apply(ops.Input(str(i), (1, *x.shape[1:]), *ranges[i]))
            for i, x in enumerate(sequences + states)
        ]
        after = step(inputs[: len(sequences)], inputs[len(sequences) :])
        body = in_order([*inputs, *after])
        codes = build.apply(ops.Scan(body, tuple(map(body.index, after)), cell.reverse), *sequences, *states)
    scales = np.repeat([state.encoding.scale.item() for state in step.states], size)
    return Quantized(codes, Encoding(channels.along(scales, 2, 3)))


def _fine(build: Builder, reals: Array) -> Quantized:
    scale = binary_scale(reals, 24)
    return Quantized(build.integers(reals / scale), Encoding(scale))


def _state_qparams(
    build: Builder, node: AnyNode, cell: real.Recurrent, firsts: Sequence[Quantized]
) -> list[QParams]:
    """An LSTM's cell grows by at most 1 a step. Only an unbounded state takes its range from the samples."""
    first = node.inputs[4]
    reach = max(1.0, build.plan.reaches.get(first) or firsts[0].extent().max())
    reach = reach if cell.is_bounded else max(reach, build.plan.reaches.get(node.output, FARTHEST))
    qparams = [QParams(Encoding(reach / _WORD), -_WORD, _WORD, "wide")]
    for c in firsts[1:]:
        most = max(c.extent().max() + node.output.largest[0], 0 if cell.is_bounded else reach)
        scale = max(2.0**-_CELL_BITS, binary_scale(most, 0) / _CELL_LIMIT)
        qparams.append(QParams(Encoding(scale), -_CELL_LIMIT, _CELL_LIMIT, "wide"))
    return qparams


@dataclass(frozen=True)
class _Step:
    build: Builder
    node: AnyNode
    cell: real.Recurrent
    states: Sequence[QParams]

    def __call__(self, sequences: Sequence[Value], states: Sequence[Value]) -> list[Value]:
        previous = [Quantized(x, rounding.encoding) for x, rounding in zip(states, self.states, strict=True)]
        if isinstance(self.cell, real.LSTM):
            after = self._lstm(sequences[0], *previous)
        else:
            after = (self._gru if isinstance(self.cell, real.GRU) else self._plain)(sequences[0], *previous)
        if len(sequences) == 1:
            return list(after)
        return [
            self.build.apply(ops.Select(), sequences[1], *pair) for pair in zip(after, states, strict=True)
        ]

    def _plain(self, x: Value, h: Quantized) -> list[Value]:
        total = self._sum(x, self._product(h, 0, 1))
        if not isinstance(self.cell.activations[0], real.Clip):
            return [self._state(self._gate(0, total), 0)]
        rising = self.build.clamp(total, 0, round(min(self.cell.clip * 2**SUM_BITS, 2 * _SUM_LIMIT)))
        return [self._state(Quantized(rising, Encoding(2.0**-SUM_BITS)), 0)]

    def _gru(self, x: Value, h: Quantized) -> list[Value]:
        z, r = (self._gate(0, self._sum(self._part(x, i), self._product(h, i, i + 1))) for i in range(2))
        if self.cell.is_variant:
            bias = self.node.inputs[3].constant * 2.0**SUM_BITS
            sums = self.build.arithmetic(ops.Add(), self.as_sum(self._product(h, 2, 3)), bias)
            inner = self._times(r, Quantized(sums, Encoding(2.0**-SUM_BITS)))
        else:
            inner = self._product(Quantized(self._state(self._times(r, h), 0), h.encoding), 2, 3)
        new = Quantized(self._state(self._gate(1, self._sum(self._part(x, 2), inner)), 0), h.encoding)
        return [self._mixed(self._times(self._complement(z), new), self._times(z, h), 0)]

    def _lstm(self, x: Value, h: Quantized, c: Quantized) -> list[Value]:
        total, peepholes = self._sum(x, self._product(h, 0, 4)), np.split(self.node.inputs[3].constant, 3, 2)

        def gate(index: int, c: Quantized) -> Quantized:
            sums = self._part(total, index)
            if peepholes[index].any():
                sums = self._sum(sums, self._times(c, _fine(self.build, peepholes[index])))
            return self._gate(0, sums)

        taken = gate(0, c)
        kept = self._complement(taken) if self.cell.is_variant else gate(2, c)
        new = self._state(self._times(taken, self._gate(1, self._part(total, 3))), 1)
        cell = self.build.apply(ops.Add(), self._state(self._times(kept, c), 1), new)
        c = Quantized(self.build.clamp(cell, self.states[1].low, self.states[1].high), c.encoding)
        shown = self._gate(2, self.as_sum(c), is_clipped=False)
        return [self._state(self._times(gate(1, c), shown), 0), c.codes]

    def as_sum(self, x: Quantized) -> Value:
        return self.build.round(x, QParams(Encoding(2.0**-SUM_BITS), -_SUM_LIMIT, _SUM_LIMIT, "narrow")).codes

    def _sum(self, x: Value, other: Quantized) -> Value:
        return self.build.apply(ops.Add(), x, self.as_sum(other))

    def _state(self, x: Quantized, index: int) -> Value:
        return self.build.round(x, self.states[index]).codes

    def _times(self, a: Quantized, b: Quantized) -> Quantized:
        return Quantized(self.build.apply(ops.Mul(), a.codes, b.codes), Encoding(a.scale * b.scale))

    def _mixed(self, a: Quantized, b: Quantized, index: int) -> Value:
        return self._state(Quantized(self.build.apply(ops.Add(), a.codes, b.codes), a.encoding), index)

    def _complement(self, gate: Quantized) -> Quantized:
        return Quantized(
            self.build.apply(ops.Sub(), self.build.integers(1 << GATE_BITS, 3), gate.codes), gate.encoding
        )

    def _part(self, x: Value, gate: int) -> Value:
        size = self.node.inputs[2].largest[0]
        return self.build.apply(ops.Slice((0, 0, gate * size), (*x.shape[:2], size), (1, 1, 1)), x)

    def _gate(self, index: int, total: Value, is_clipped: bool = True) -> Quantized:
        limit = round((min(self.cell.clip, FARTHEST) if is_clipped else FARTHEST) * 2**SUM_BITS)
        at = self.build.arithmetic(ops.Add(), self.build.clamp(total, -limit, limit), FARTHEST << SUM_BITS)
        return Quantized(
            self.build.apply(gate_table(self.cell.activations[index]), at), Encoding(2.0**-GATE_BITS)
        )

    def _product(self, h: Quantized, first: int, stop: int) -> Quantized:
        """With some of the gates' weights."""
        size, weights = self.node.inputs[2].largest[0], self.build.plan.real_weights[self.node]
        gates = slice(first * size, stop * size)
        sums = self.build.apply(ops.MatMul(), h.codes, self.build.integers(weights.codes[0, gates, 0].T))
        scales = weights.scales[0, gates, 0]
        return Quantized(sums, Encoding(channels.along(scales, 2, 3) * h.scale))

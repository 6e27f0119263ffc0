"""Recurrent layers, without their inputs' products, which are one Dense for all steps.

Their inputs are x [steps, rows, gates * n], which holds those products and the biases; keep
[steps or 1, rows or 1, 1], where 0 skips a step; constant weights [n, 1, gates * n]; constant extras,
which are an LSTM's peepholes or the bias inside a GRU's reset; and each first state [1, rows or 1, n].
They give the states after each step, joined along the last axis. Gates have ONNX's order.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.graph.ops.base import AxisMap, Op, broadcast, require_equal, same_axes
from intone.graph.ops.elementwise import Clip, Elementwise
from intone.graph.ops.functions import Tanh


@dataclass(frozen=True)
class Recurrent(Op):
    activations: tuple[Elementwise, ...]
    reverse: bool
    clip: float  # on each gate's sum
    is_variant: bool  # a GRU resets after its product; an LSTM forgets what it does not take in

    @property
    def is_bounded(self) -> bool:
        """Not after a ReLU, nor where two values are mixed by a gate that can be negative."""
        mixes = isinstance(self, GRU) or (isinstance(self, LSTM) and self.is_variant)
        return not isinstance(self.activations[0], (Clip, Tanh) if mixes else Clip)

    @abstractmethod
    def step(self, x: Array, weights: Array, extra: Array, *states: Array) -> Sequence[Array]: ...

    def shape(self, *shapes: Shape) -> Shape:
        x, keep, weights, _, *states = shapes
        problem = "its weights or states do not match its input"
        require_equal(x[2:], weights[2:], problem)
        for state in states:
            require_equal(broadcast(state, (*keep[:2], 1), (*x[:2], 1)), (*x[:2], weights[0]), problem)
        return (*x[:2], weights[0] * len(states))

    def axes(self, *shapes: Shape) -> AxisMap:
        return same_axes(shapes, (0, 2))

    def must_be_fixed(self, *shapes: Shape) -> Iterable[Dim]:
        return shapes[0][1:]

    def evaluate(self, *chunks: Array) -> Array:
        x, keep, weights, extra, *firsts = chunks
        count, steps = max(map(len, chunks)), x.shape[1]
        keep, rows = np.broadcast_to(keep, (count, *x.shape[1:3], 1)), []
        states = [np.broadcast_to(first[:, 0], (count, x.shape[2], weights.shape[1])) for first in firsts]
        for at in range(steps)[:: -1 if self.reverse else 1]:
            after = self.step(x[:, at], weights[0, :, 0], extra[0], *states)
            states = [np.where(keep[:, at], new, old) for new, old in zip(after, states, strict=True)]
            rows.append(np.concatenate(states, -1))
        return np.stack(rows[:: -1 if self.reverse else 1], 1)

    def _gate(self, index: int, total: Array) -> Array:
        return self.activations[index].evaluate(np.clip(total, -self.clip, self.clip))


class RNN(Recurrent):
    def step(self, x: Array, weights: Array, extra: Array, *states: Array) -> Sequence[Array]:
        return [self._gate(0, x + states[0] @ weights)]


class GRU(Recurrent):
    def step(self, x: Array, weights: Array, extra: Array, *states: Array) -> Sequence[Array]:
        h, split = states[0], 2 * len(weights)
        z, r = np.split(self._gate(0, x[..., :split] + h @ weights[:, :split]), 2, -1)
        inner = r * (h @ weights[:, split:] + extra) if self.is_variant else r * h @ weights[:, split:]
        return [(1 - z) * self._gate(1, x[..., split:] + inner) + z * h]


class LSTM(Recurrent):
    def step(self, x: Array, weights: Array, extra: Array, *states: Array) -> Sequence[Array]:
        (h, c), peepholes = states, np.split(extra, 3, -1)
        i, o, f, g = np.split(x + h @ weights, 4, -1)
        taken = self._gate(0, i + peepholes[0] * c)
        c = (1 - taken if self.is_variant else self._gate(0, f + peepholes[2] * c)) * c + taken * self._gate(
            1, g
        )
        return [self._gate(0, o + peepholes[1] * c) * self.activations[2].evaluate(c), c]

"""A recurrent cell, and what it computes in float.

The node Recur has the inputs x [steps, rows, gates * n], which holds the input's products and the biases;
keep [steps or 1, rows or 1, 1], where 0 skips a step; weights [n, 1, gates * n]; extra, which is an LSTM's
peepholes or the bias inside a GRU's reset; and each first state [1, rows, n]. It gives the states after each
step, joined along the last axis. Gates have ONNX's order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from intone.core.channels import Array


@dataclass(frozen=True)
class Activation:
    name: Literal["Sigmoid", "Tanh", "HardSigmoid", "Relu"]
    alpha: float = 0.2
    beta: float = 0.5

    def __call__(self, x: Array) -> Array:
        if self.name == "HardSigmoid":
            return np.clip(self.alpha * x + self.beta, 0, 1)
        if self.name == "Relu":
            return np.maximum(x, 0)
        return np.tanh(x) if self.name == "Tanh" else np.tanh(x / 2) / 2 + 0.5


@dataclass(frozen=True)
class Cell:
    kind: Literal["RNN", "GRU", "LSTM"]
    activations: tuple[Activation, ...]
    reverse: bool = False
    clip: float = math.inf  # on each gate's sum
    is_variant: bool = False  # a GRU resets after its product; an LSTM forgets what it does not take in

    @property
    def is_bounded(self) -> bool:
        """Whether `h` stays within -1 and 1, or within what it starts from."""
        return all(activation.name != "Relu" for activation in self.activations)

    def run(self, x: Array, keep: Array, weights: Array, extra: Array, *states: Array) -> Array:
        keep, rows = np.broadcast_to(keep, (*x.shape[:2], 1)), []
        own = [np.broadcast_to(state[0], (x.shape[1], len(weights))) for state in states]
        for at in range(len(x))[:: -1 if self.reverse else 1]:
            after = self._step(x[at], weights[:, 0], extra[0], own)
            own = [np.where(keep[at], new, old) for new, old in zip(after, own, strict=True)]
            rows.append(np.concatenate(own, -1))
        return np.array(rows[:: -1 if self.reverse else 1], np.float32)

    def _step(self, x: Array, weights: Array, extra: Array, states: Sequence[Array]) -> list[Array]:
        def gate(index: int, total: Array) -> Array:
            return self.activations[index](np.clip(total, -self.clip, self.clip))

        h, n = states[0], len(weights)
        if self.kind == "RNN":
            return [gate(0, x + h @ weights)]
        if self.kind == "GRU":
            z, r = np.split(gate(0, x[:, : 2 * n] + h @ weights[:, : 2 * n]), 2, 1)
            inner = r * (h @ weights[:, 2 * n :] + extra) if self.is_variant else r * h @ weights[:, 2 * n :]
            return [(1 - z) * gate(1, x[:, 2 * n :] + inner) + z * h]
        (i, o, f, g), peepholes, c = np.split(x + h @ weights, 4, 1), np.split(extra, 3, 1), states[1]
        taken = gate(0, i + peepholes[0] * c)
        c = (1 - taken if self.is_variant else gate(0, f + peepholes[2] * c)) * c + taken * gate(1, g)
        return [gate(0, o + peepholes[1] * c) * self.activations[2](c), c]

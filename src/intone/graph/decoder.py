"""A language model in float: a stack of layers of causal attention and a perceptron, each after a norm.

Weights keep the type in which they were stored, and are widened to float32 as they are used.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from intone.core.channels import Array
from intone.graph.ops.functions import Erf

Activation = Literal["silu", "gelu", "gelu_tanh", "relu"]
ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "silu": lambda x: x / 2 * (1 + np.tanh(x / 2)),
    "gelu": lambda x: x / 2 * (1 + Erf().of(x * 0.5**0.5)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x))),
    "relu": lambda x: np.maximum(x, 0),
}
_QUERIES_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Linear:
    weight: Array  # [outputs, inputs]
    bias: Array | None = None

    def __call__(self, x: Array) -> Array:
        y: Array = x @ self.weight.astype(np.float32, copy=False).T
        return y if self.bias is None else y + self.bias.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Norm:
    """RMSNorm along the last axis; LayerNorm if it is centred."""

    gain: Array
    epsilon: float
    bias: Array | None = None
    is_centred: bool = False

    def __call__(self, x: Array) -> Array:
        x = x - x.mean(-1, keepdims=True) if self.is_centred else x
        y: Array = x / np.sqrt(np.square(x).mean(-1, keepdims=True) + np.float32(self.epsilon))
        y *= self.gain.astype(np.float32)
        return y if self.bias is None else y + self.bias.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Attention:
    """Neighbouring heads of queries share one of keys and values."""

    norm: Norm
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    head_size: int
    scale: float  # of the scores
    # Radians a position, by which channels i and i + head_size / 2 of each head turn together.
    frequencies: Array | None = None
    query_norm: Norm | None = None  # of each head, before it turns; both or neither, RMSNorm without a bias
    key_norm: Norm | None = None
    window: int | None = None  # a token sees so many, itself among them

    def heads(self, x: Array) -> Array:
        """[tokens, heads * head_size] as [tokens, heads, head_size]."""
        return x.reshape(len(x), -1, self.head_size)

    def positioned(self, x: Array, norm: Norm | None) -> Array:
        """Heads of queries or keys, from the start of a text."""
        x = norm(x) if norm else x
        if self.frequencies is None:
            return x
        angles = np.arange(len(x))[:, None, None] * self.frequencies.astype(np.float64)
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        first, second = np.split(x, 2, -1)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    def mix(self, queries: Array, keys: Array, values: Array) -> Array:
        """From the results of those three layers to what the output layer reads."""
        q = self.positioned(self.heads(queries), self.query_norm) * np.float32(self.scale)
        k, v = self.positioned(self.heads(keys), self.key_norm), self.heads(values)
        q = q.reshape(len(q), k.shape[1], -1, self.head_size).transpose(1, 2, 0, 3)
        k, v = (np.ascontiguousarray(x.swapaxes(0, 1))[:, None] for x in (k, v))
        mixed = np.empty_like(q)
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            stop = min(start + _QUERIES_AT_ONCE, len(queries))
            ago = np.arange(start, stop)[:, None] - np.arange(stop)
            scores = q[:, :, start:stop] @ k[:, :, :stop].mT
            scores += np.where((ago >= 0) & (ago < (self.window or stop)), np.float32(0), -np.inf)
            scores -= scores.max(-1, keepdims=True)
            np.exp(scores, out=scores)
            mixed[:, :, start:stop] = scores @ v[:, :, :stop] / scores.sum(-1, keepdims=True)
        return mixed.transpose(2, 0, 1, 3).reshape(len(queries), -1)

    def hidden(self, x: Array) -> Array:
        """From the norm's result to what the output layer reads."""
        return self.mix(self.query(x), self.key(x), self.value(x))

    def __call__(self, x: Array) -> Array:
        return self.output(self.hidden(self.norm(x)))


@dataclass(frozen=True, eq=False)
class Perceptron:
    """`down(activation(gate(x)) * up(x))`, or the same without `up`."""

    norm: Norm
    gate: Linear
    up: Linear | None
    down: Linear
    activation: Activation

    def hidden(self, x: Array) -> Array:
        """From the norm's result to what the layer `down` reads."""
        hidden = ACTIVATIONS[self.activation](self.gate(x))
        return hidden * self.up(x) if self.up else hidden

    def __call__(self, x: Array) -> Array:
        return self.down(self.hidden(self.norm(x)))


@dataclass(frozen=True, eq=False)
class Decoder:
    embedding: Array  # [vocabulary, width]
    blocks: Sequence[Attention | Perceptron]  # each adds its result to what it read
    norm: Norm
    head: Linear  # tied where its weight is the very array of the embedding
    longest: int | None  # context, where the model names one
    positions: Array | None = None  # [longest, width], added to the embedding

    def embedded(self, ids: Array) -> Array:
        x: Array = self.embedding[ids].astype(np.float32)
        return x if self.positions is None else x + self.positions[: len(ids)].astype(np.float32)

    def __call__(self, ids: Array) -> Array:
        """What the head reads, for each token of one text."""
        x = self.embedded(ids)
        for block in self.blocks:
            x += block(x)
        return self.norm(x)

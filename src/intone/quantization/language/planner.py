"""Rounding a language model block by block, on a text.

Two residual streams pass through it: the original's, and that of the blocks rounded so far. Each layer is
first moved towards the weights that would turn the second into the first, and is then rounded.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from intone.core.channels import Array
from intone.core.progress import track
from intone.errors import IntoneError
from intone.graph.decoder import Attention, Decoder, Linear, Norm, Perceptron
from intone.quantization.language.plan import Block, DecoderPlan, Matrix
from intone.quantization.language.rounding import Covariance, dense, rounded

_EDGE_BITS = 8  # of the embedding and the head, whose errors no later layer averages out
_MOST_BALANCE = 30
_DAMPING = 0.02  # of the mean variance
_CORRECTION = 0.5  # the share of a fitted change that is made
_HEADROOM = 16  # of the stream, above what the text showed
_LEAST_REACH = 1 << 18  # embeddings' sizes, which leaves 12 bits for one
_MARGIN = 1.01  # for the roundings inside a norm


class _Streams(NamedTuple):
    """[tokens, channels] of the original and of the rounded model. One array, if nothing is refitted."""

    real: Array
    rounded: Array


class Planner:
    def __init__(self, decoder: Decoder, windows: Sequence[Array], bits: int, feedback: bool) -> None:
        self._decoder, self._windows, self._bits, self._feedback = decoder, windows, bits, feedback
        self._refits = feedback and bits < 8
        self._cuts = np.cumsum([len(ids) for ids in windows])[:-1]

    def plan(self, context: int) -> DecoderPlan:
        decoder = self._decoder
        x = np.concatenate(list(map(decoder.embedded, self._windows)))
        stream, blocks = _Streams(x, x.copy() if self._refits else x), []
        reach = _LEAST_REACH * float(np.median(_sizes(x)))
        for block in track(decoder.blocks, "Rounding weights"):
            reach = max(reach, _HEADROOM * _peak(stream.real))
            blocks.append(self._block(block, stream))
        reach = max(reach, _HEADROOM * _peak(stream.real))
        read = _bare(decoder.norm)(stream.rounded)
        is_tied, ones = decoder.head.weight is decoder.embedding, np.ones(x.shape[1])
        covariance = read.T @ read
        balance = (
            ones
            if is_tied
            else _balance(covariance, decoder.head.weight[:: max(len(decoder.embedding) >> 12, 1)])
        )
        table = self._rounded(decoder.head.weight, _EDGE_BITS, balance, covariance)
        embedding = table if is_tied else rounded(decoder.embedding, _EDGE_BITS, ones, None)
        head = dataclasses.replace(table, bias=_bias_after(decoder.norm, decoder.head))
        positions = None if decoder.positions is None else decoder.positions[:context].astype(np.float64)
        return DecoderPlan(context, embedding, positions, blocks, decoder.norm, head, max(reach, 1e-20))

    def _block(self, block: Attention | Perceptron, stream: _Streams) -> Block:
        """Moves the streams past it."""
        names = ("query", "key", "value") if isinstance(block, Attention) else ("gate", "up")
        last = block.output if isinstance(block, Attention) else block.down
        layers = {
            name: Linear(layer.weight.astype(np.float32), _bias_after(block.norm, layer))
            for name in names
            if (layer := getattr(block, name))
        }
        norm = _bare(block.norm)
        read = self._through(norm, norm, stream)
        first, after = self._first_layers(list(layers.values()), norm, read)
        real, changed = _with(block, layers), _with(block, dict(zip(layers, after, strict=True)))
        hidden = self._through(real.hidden, changed.hidden, read)
        last = Linear(last.weight.astype(np.float32), last.bias)
        stream.real[...] += last(hidden.real)
        # The norms ahead divide a token's error by the size of its stream.
        weights = 1 / np.maximum(_sizes(stream.real), np.float32(1e-20))
        weights /= weights.mean()
        error = (stream.real - stream.rounded - last(hidden.rounded)) * weights if self._refits else None
        read_last = np.multiply(hidden.rounded, weights, out=hidden.real)
        covariance = read_last.T @ read_last
        balance = _last_balance(block, _balance(covariance, last.weight))
        target = (
            last.weight if error is None else _refitted(last.weight, error.T @ read_last, covariance, balance)
        )
        matrix = dataclasses.replace(self._rounded(target, self._bits, balance, covariance), bias=last.bias)
        if self._refits:
            stream.rounded[...] += Linear(dense(matrix), last.bias)(hidden.rounded)
        return Block(block, first, matrix)

    def _first_layers(
        self, layers: Sequence[Linear], norm: Norm, read: _Streams
    ) -> tuple[list[Matrix], list[Linear]]:
        """Packed, and as the float layers that those stand for."""
        weight, covariance = np.concatenate([layer.weight for layer in layers]), read.rounded.T @ read.rounded
        balance = _balance(covariance, weight)
        if self._refits:
            weight = _refitted(
                weight, weight @ ((read.real - read.rounded).T @ read.rounded), covariance, balance
            )
        matrices, linears = [], []
        for layer, part in zip(
            layers, np.split(weight, np.cumsum([len(x.weight) for x in layers])[:-1]), strict=True
        ):
            matrix = self._rounded(part, self._bits, balance, covariance)
            linears.append(Linear(dense(matrix), layer.bias))
            matrices.append(dataclasses.replace(matrix, bias=layer.bias, reach=_reach(linears[-1], norm)))
        return matrices, linears

    def _through(
        self, real: Callable[[Array], Array], changed: Callable[[Array], Array], x: _Streams
    ) -> _Streams:
        first = self._by_window(real, x.real)
        return _Streams(first, self._by_window(changed, x.rounded) if self._refits else first)

    def _by_window(self, function: Callable[[Array], Array], x: Array) -> Array:
        return np.concatenate(list(map(function, np.split(x, self._cuts))))

    def _rounded(self, weight: Array, bits: int, balance: Array, covariance: Array) -> Matrix:
        if not self._feedback:
            return rounded(weight, bits, balance, None)
        balanced = covariance / balance / balance[:, None]
        return rounded(weight, bits, balance, Covariance(balanced, sum(map(len, self._windows))))


def _with(block: Attention | Perceptron, layers: Mapping[str, Any]) -> Attention | Perceptron:
    return dataclasses.replace(block, **layers)


def _sizes(x: Array) -> Array:
    return np.asarray(np.sqrt(np.square(x).mean(1, keepdims=True)))


def _peak(stream: Array) -> float:
    if not np.isfinite(peak := np.abs(stream).max()):
        raise IntoneError(
            "the original gives NaN or infinity on this text. Check that its weights are whole."
        )
    return float(peak)


def _bare(norm: Norm) -> Norm:
    return dataclasses.replace(norm, bias=None)


def _bias_after(norm: Norm, layer: Linear) -> Array | None:
    """The layer's, with that of the norm before it."""
    return layer.bias if norm.bias is None else layer(norm.bias.astype(np.float32))


def _reach(layer: Linear, norm: Norm) -> Array:
    """Before its gains, a norm's result is no longer than the root of its width."""
    reach = np.linalg.norm(layer.weight * norm.gain.astype(np.float32), axis=1) * (
        _MARGIN * len(norm.gain) ** 0.5
    )
    reach = reach.astype(np.float64) + (0 if layer.bias is None else np.abs(layer.bias.astype(np.float64)))
    return np.asarray(np.maximum(reach, max(reach.max() * 1e-6, 1e-20)))


def _balance(covariance: Array, weight: Array) -> Array:
    """Large inputs get finer weights. This power makes the error least if steps follow the weights."""
    inputs, weights = np.diagonal(covariance), np.square(weight, dtype=np.float32).mean(0)
    inputs, weights = (x.astype(np.float64) + 1e-4 * np.median(x) + 1e-30 for x in (inputs, weights))
    balance = (inputs / weights) ** 0.25
    return np.asarray(np.clip(balance / np.median(balance), 1 / _MOST_BALANCE, _MOST_BALANCE))


def _last_balance(block: Attention | Perceptron, balance: Array) -> Array:
    """As much of it as the scales of the values, or of the layer `up`, can bring about."""
    if isinstance(block, Perceptron):
        return balance if block.up else np.ones_like(balance)
    groups = np.log(balance).reshape(len(block.value.weight) // block.head_size, -1, block.head_size)
    return np.asarray(np.broadcast_to(np.exp(groups.mean(1, keepdims=True)), groups.shape).ravel())


def _refitted(weight: Array, correlation: Array, covariance: Array, balance: Array) -> Array:
    """`correlation` is that of each output's error with each input. A ridge keeps the fit from chance."""
    damped = covariance / balance / balance[:, None]
    damped[np.diag_indices_from(damped)] += _DAMPING * np.diagonal(damped).mean() + 1e-30
    change = np.linalg.solve(damped, (correlation / balance).T).T / balance
    return np.asarray(weight + _CORRECTION * change, np.float32)

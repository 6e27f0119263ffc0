"""Causal attention, and the caches of keys and values that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.core.exp2 import exp2
from intone.ir.interval import Interval
from intone.ir.ops.block_float import WIDE, bit_length, check_rows, narrowed, shifted
from intone.ir.value import Operator, Value, require

SCORE_BITS = 26  # a query times a key is the score's base-2 logarithm with so many bits of fraction
VALUE_BITS = 14  # that the result has below the values' own
SPAN = 128  # positions whose weights share an exponent
BUDGET = 2**16 - 1 - 1024  # codes that add up to less than 2**16, times any int16, fit 32 bits
MOST_DEPTH = 1024
MOST_POSITIONS = 1 << 20


def _check_positions(positions: Value, rows: Value, length: int) -> None:
    require(rows.rank == 3 and positions.shape == rows.shape[:1], "it needs a position for each row")
    inside = positions.range.least >= 0 and positions.range.most < length
    require(inside, f"positions in {positions.range} can be out of bounds in a cache of {length}")


@dataclass(frozen=True, eq=False)
class Cache(Operator):
    """What the run before left, with the rows `[tokens, heads, depth]` written at their positions, in order.

    It is the only state that a program has, and starts as zeros. The proof holds whatever it contains. Only
    attention reads it, so a backend updates it in place, in a layout of its own.
    """

    name = "cache"
    arity = 2
    length: int
    role: Literal["keys", "values"]

    def shape(self, inputs: Sequence[Value]) -> Shape:
        rows, positions = inputs
        _check_positions(positions, rows, self.length)
        require(rows.range.fits("int16") and self.length <= MOST_POSITIONS, "it is too wide or too long")
        return (self.length, *dims.fixed(rows.shape[1:]))

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        return Interval(-(2**15), 2**15 - 1)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        """The third array is the state, which this changes."""
        rows, positions, state = arrays
        for row, position in zip(rows, positions, strict=True):
            state[position] = row
        return state

    def steps(self, inputs: Sequence[Value]) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class Attention(Operator):
    """Of queries `[tokens, heads, depth]`, the two caches, and each token's position.

    A query sees the `window` positions that end with its own. Neighbouring heads share one of the caches.
    Every step works on one query alone, in spans that start at fixed positions. So the result does not
    depend on how a text is cut into runs.
    """

    name = "attention"
    is_product = True
    arity = 4
    window: int

    def shape(self, inputs: Sequence[Value]) -> Shape:
        queries, keys, values, positions = inputs
        roles = [x.op.role for x in (keys, values) if isinstance(x.op, Cache)]
        require(roles == ["keys", "values"] and keys.shape == values.shape, "it needs its two caches")
        length, shared, depth = dims.fixed(keys.shape)
        _check_positions(positions, queries, length)
        check_rows(queries, depth)
        (heads,) = dims.fixed(queries.shape[1:2])
        require(heads % shared == 0 and depth % 2 == 0 and depth <= MOST_DEPTH, "its heads do not match")
        require(1 <= self.window <= length, "its window is not within its caches")
        return queries.shape

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        """A weighted mean of int16, with `VALUE_BITS` more. Weights add up to 2**44 at most."""
        return WIDE

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        queries, keys, values, positions = arrays
        seen, shared = int(positions.max()) + 1, keys.shape[1]
        ago = positions[:, None, None] - np.arange(seen + -seen % SPAN)
        visible, spare = (ago >= 0) & (ago < self.window), ((0, -seen % SPAN), (0, 0))
        mixed = [
            _attend(group, np.pad(keys[:seen, head], spare), np.pad(values[:seen, head], spare), visible)
            for head, group in enumerate(np.split(queries, shared, axis=1))
        ]
        return np.concatenate(mixed, axis=1)

    def steps(self, inputs: Sequence[Value]) -> int:
        return 2 * self.window


def _attend(queries: Array, keys: Array, values: Array, visible: Array) -> Array:
    """For one head of the caches. Its products fit 32 bits, so float64 has them exactly."""
    codes, exponent = narrowed(queries, BUDGET)
    scores = (codes.astype(np.float64) @ keys.T.astype(np.float64)).astype(np.int64) >> 2
    behind = np.where(visible, scores, -(2**29)).max(-1, keepdims=True) - scores
    weights = exp2(shifted(behind * visible, exponent + 2 + 16 - SCORE_BITS)) * visible
    shares, exponents = narrowed(weights.reshape(-1, len(keys) // SPAN, SPAN).swapaxes(0, 1), BUDGET)
    sums = shares.astype(np.float64) @ values.reshape(len(shares), SPAN, -1).astype(np.float64)
    total = (shares.sum(-1, keepdims=True) << exponents).sum(0)
    down = bit_length(total) - 23  # the greatest weight alone is 2**23
    mean = ((sums.astype(np.int64) << exponents).sum(0) >> down + 8) * (2**52 // (total >> down))
    return np.asarray(mean >> 44 - VALUE_BITS).reshape(queries.shape)

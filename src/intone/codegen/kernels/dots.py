"""How a product multiplies: the cheapest instruction that its proven ranges make exact."""

from dataclasses import dataclass, replace

import numpy as np

from intone.codegen.operands import Operand, Operands, wrapped
from intone.codegen.targets import Target
from intone.core.channels import Array
from intone.ir import Interval
from intone.ir.interval import exact

_MOST_LONG_STEPS = 1 << 16  # the halves of this many 32-bit terms add up in 32 bits each


@dataclass(frozen=True)
class Dot:
    name: str
    depth: int  # products that one lane sums in one step
    activation: str
    weight: str
    width: int  # of the result
    registers: int  # for one vector of sums
    cycles: float  # for one step, roughly

    @property
    def lane_bytes(self) -> int:
        """Of the weights for one step."""
        return self.depth * np.dtype(self.weight).itemsize

    def cycles_on(self, target: Target) -> float:
        return self.cycles * (target.word_cycles if self.weight == "int16" else 1)


BYTES = Dot("bytes", 4, "uint8", "int8", 32, 1, 1)
SHORT_BYTES = Dot("short_bytes", 4, "uint8", "int8", 32, 1, 0.6)
WORDS = Dot("words", 2, "int16", "int16", 32, 1, 1)
LONG_WORDS = Dot("long_words", 2, "int16", "int16", 64, 2, 2)
GENERAL = Dot("general", 1, "int64", "int64", 64, 2, 4)
DEEPEST = BYTES.depth


def choose_dot(x: Interval, weights: Array, result: Interval, target: Target) -> tuple[Dot, int]:
    """The dot product for `weights` [outputs, terms], and what to subtract from `x` to suit its type."""
    w = Interval(weights.min(), weights.max())

    def bias(dot: Dot) -> int | None:
        limits = np.iinfo(dot.activation)
        if x.fits(dot.activation):
            return 0
        return x.least - limits.min if x.most - x.least <= limits.max - limits.min else None

    own_bytes = replace(BYTES, activation=target.byte_codes)
    byte_bias, word_bias = bias(own_bytes), bias(WORDS)
    if result.fits("int32") and w.fits("int8") and byte_bias is not None:
        if target.pairs_saturate and _shorts_fit(weights, x.most - byte_bias):
            return SHORT_BYTES, byte_bias
        saturates = target.pairs_saturate and not _pairs_fit(weights, x.most - byte_bias)
        if not saturates and not (target.halves_wrap and _halves_wrap(weights)):
            return own_bytes, byte_bias
    if w.magnitude < 2**15 and word_bias is not None:
        if result.fits("int32"):
            return WORDS, word_bias
        if weights.shape[1] <= LONG_WORDS.depth * _MOST_LONG_STEPS:
            return LONG_WORDS, word_bias
    return GENERAL, 0


def start_of(weights: Array, bias: int, dot: Dot, operands: Operands) -> Operand | None:
    """What each sum lacks once `bias` is taken from its inputs. The terms are the weights' last axis."""
    if not bias:
        return None
    return operands.constant("start", wrapped(exact(weights.sum(-1, np.int64).ravel()) * bias, dot.width))


def _pairs_fit(weights: Array, largest: int) -> bool:
    """Whether terms 2i and 2i+1 always sum within 16 bits. One product alone always does."""
    even = weights.shape[1] // 2 * 2
    sums = np.add(weights[:, 0:even:2], weights[:, 1:even:2], dtype=np.int16)
    return Interval(int(sums.min(initial=0)) * largest, int(sums.max(initial=0)) * largest).fits("int16")


def _shorts_fit(weights: Array, largest: int) -> bool:
    """Whether every other pair of terms, however many of them, always sums within 16 bits."""
    is_first = np.arange(weights.shape[1]) % 4 < 2
    halves = (weights[:, own] for own in (is_first, ~is_first))
    sums = (side(half, 0).sum(1, np.int64) for half in halves for side in (np.minimum, np.maximum))
    return all(int(np.abs(own).max()) * largest < 2**15 for own in sums)


def _halves_wrap(weights: Array) -> bool:
    """Two products of signed bytes pass 16 bits only where all four factors are -128."""
    lowest = weights == np.iinfo(np.int8).min
    return any((lowest[:, i:-2:4] & lowest[:, i + 2 :: 4]).any() for i in (0, 1))


def pack_weights(weights: Array, dot: Dot, columns: int) -> Array:
    """[groups, outputs, terms] in the order of use: [groups, panels, steps, columns] lanes."""
    steps = -(-weights.shape[2] // dot.depth)
    return in_lanes(weights.astype(dot.weight, copy=False), columns, steps, dot.depth).swapaxes(2, 3)


def in_lanes(weights: Array, columns: int, steps: int, depth: int) -> Array:
    """[groups, outputs, terms] as [groups, panels, columns, steps] elements of `depth` terms each.

    Zeros fill it up. Where none are needed, it is no copy.
    """
    groups, outputs, terms = weights.shape
    if outputs % columns or terms < steps * depth:
        weights = np.pad(weights, ((0, 0), (0, -outputs % columns), (0, steps * depth - terms)))
    if weights.strides[2] != weights.itemsize:
        weights = weights.copy()
    return weights.view(f"V{depth * weights.itemsize}").reshape(groups, -1, columns, steps)

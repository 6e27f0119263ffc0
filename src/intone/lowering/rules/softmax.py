"""Softmax: a table of exponentials on the distance from the maximum, then one division a row.

In attention that division comes after the product with the values, so the exponentials keep all their bits.
"""

import math
from collections.abc import Sequence

import numpy as np

from intone.core.encoding import Encoding
from intone.graph import AnyNode, Node
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import by_position, lowers
from intone.lowering.rules.logic import condition
from intone.quantization.plan import QParams

LOGIT_BITS = 12  # of a logit's fraction
EXP_BITS = 22  # exp(0) is 2^22, so exp(-16) rounds to 0
_FARTHEST = 16 << LOGIT_BITS
_INTERPOLATED_BITS = 6
_RECIPROCAL_BITS = 52
_RESULT_BITS = 24
WEIGHT_ONE = 2**15 - 1  # attention's exp(0), the most that a 16-bit word holds
_NEGLIGIBLE = math.log(2 * WEIGHT_ONE) + 0.05  # from this distance on, its exponential rounds to 0
_WEIGHT_ENTRY_BITS = 10  # its table has between 512 and 1,024 entries
_FINEST_LOGIT = 2.0**-24  # with finer codes, interpolating would outgrow 32 bits
_MEAN_BITS = 2  # that an average of values has below theirs
_IDLE_BITS = 11  # of a weighted sum: they make up a quarter of the last bit of that average, at most


def exponential() -> ops.Lookup:
    """From a distance `d` in logit codes to `2^EXP_BITS * exp(-d)`."""
    distances = np.arange((_FARTHEST >> _INTERPOLATED_BITS) + 2) * 2.0 ** (_INTERPOLATED_BITS - LOGIT_BITS)
    return ops.Lookup(np.rint(2**EXP_BITS * np.exp(-distances)).astype(np.int32), _INTERPOLATED_BITS)


def attention_exponential(scale: float) -> tuple[ops.Lookup, int]:
    """From a distance in codes of this scale to `WEIGHT_ONE * exp(-d)`; and the least that gives 0."""
    farthest = math.ceil(_NEGLIGIBLE / scale)
    bits = max(0, farthest.bit_length() - _WEIGHT_ENTRY_BITS)
    distances = np.arange((farthest >> bits) + 2) * 2.0**bits * scale
    return ops.Lookup(np.rint(WEIGHT_ONE * np.exp(-distances)).astype(np.int32), bits), farthest


def _powers(
    build: Builder, logits: Value, keep: Value | None, axis: int, table: ops.Lookup, farthest: int
) -> Value:
    """A masked position neither decides the maximum nor has a weight."""

    def masked(x: Value, number: int) -> Value:
        return build.apply(ops.Select(), keep, x, build.integers(number, x.rank)) if keep else x

    logits = masked(logits, logits.range.least)
    distance = build.apply(ops.Sub(), build.apply(ops.Reduce("max", (axis,)), logits), logits)
    # The proof cannot see that no distance is negative. The clamp tells it.
    return masked(build.apply(table, build.clamp(distance, 0, farthest)), 0)


def _logits_and_keep(
    build: Builder, node: AnyNode, variables: Sequence[Quantized]
) -> tuple[Quantized, Value | None]:
    (logits, mask, *_), (x, keep, *_) = by_position(node, variables), node.inputs
    keeps_all = keep.data is not None and keep.data.all()
    return logits or build.constant(x), None if keeps_all else condition(build, keep, mask)


def _at_scale(build: Builder, x: Quantized, scale: float) -> Value:
    limit = min(math.ceil((x.extent().max() + 1) / scale), 2**50)
    return build.round(x, QParams(Encoding(scale), -limit, limit, build.mode)).codes


def _reciprocal(build: Builder, powers: Value, axis: int, one: int, bits: int) -> Value:
    """Of each row's sum. That has the maximum's `one` in it, unless the whole row is masked and stays 0."""
    total = build.arithmetic(ops.Max(), build.apply(ops.Reduce("sum", (axis,)), powers), one)
    return build.apply(ops.Div(), build.integers(1 << bits, total.rank), total)


@lowers(real.Softmax)
def softmax(build: Builder, node: Node[real.Softmax], *variables: Quantized) -> Quantized:
    (x, keep), axis = _logits_and_keep(build, node, variables), node.op.axis
    return shares(build, _at_scale(build, x, 2.0**-LOGIT_BITS), keep, axis)


def shares(build: Builder, logits: Value, keep: Value | None, axis: int) -> Quantized:
    powers = _powers(build, logits, keep, axis, exponential(), _FARTHEST)
    exact = build.apply(ops.Mul(), powers, _reciprocal(build, powers, axis, 2**EXP_BITS, _RECIPROCAL_BITS))
    result = QParams(Encoding(2.0**-_RESULT_BITS), 0, 2**_RESULT_BITS, "shift")
    return build.round(Quantized(exact, Encoding(2.0**-_RECIPROCAL_BITS)), result)


@lowers(real.Attend)
def attend(build: Builder, node: AnyNode, *variables: Quantized) -> Quantized:
    (x, keep), axis = _logits_and_keep(build, node, variables), node.output.rank - 1
    values = build.one_scale(
        variables[-1] if node.inputs[2].data is None else build.constant(node.inputs[2]), 17
    )
    # The table is made for the logits' own codes. Their zero point cancels in the distance.
    is_usable = x.encoding.axis is None and x.scale.item() >= _FINEST_LOGIT
    scale = x.scale.item() if is_usable else 2.0**-LOGIT_BITS
    logits = x.codes if is_usable else _at_scale(build, x, scale)
    powers = _powers(build, logits, keep, axis, *attention_exponential(scale))
    return weighted_mean(build, powers, values)


def weighted_mean(build: Builder, weights: Value, values: Quantized) -> Quantized:
    """Of the rows of `values`, for each row of weights. Its greatest is `WEIGHT_ONE`, or all are 0."""
    sums = build.arithmetic(ops.Shift("right"), build.apply(ops.MatMul(), weights, values.codes), _IDLE_BITS)
    bits = WEIGHT_ONE.bit_length() + min(30, 61 - sums.range.magnitude.bit_length())
    mean = build.apply(ops.Mul(), sums, _reciprocal(build, weights, weights.rank - 1, WEIGHT_ONE, bits))
    limit = values.codes.range.magnitude << _MEAN_BITS
    result = QParams(Encoding(values.scale / 2**_MEAN_BITS), -limit, limit, "shift")
    return build.round(Quantized(mean, Encoding(values.scale / 2.0 ** (bits - _IDLE_BITS))), result)

"""LayerNorm, RMSNorm and L2 normalisation: one square root and one division a row."""

import math

from intone.core import dims
from intone.core.encoding import Encoding
from intone.graph import Node
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers

_MANTISSA_BITS = 29  # of the reciprocal, which then fits 32
_MOST_FRACTION_BITS = 7  # of the root; the result has the rest of the mantissa's
_SUM_BITS = 61  # of the squares, which leaves as much again for the epsilon
_LEAST_FRACTION_BITS = 2


@lowers(real.Normalize)
def normalize(build: Builder, node: Node[real.Normalize], x: Quantized) -> Quantized:
    axes = node.op.over
    count = math.prod(x.shape[axis] for axis in axes)
    x = build.one_scale(x, min(24, (_SUM_BITS - count.bit_length()) // 2 - _LEAST_FRACTION_BITS))
    codes, epsilon = x.codes, node.op.epsilon / x.scale.item() ** 2
    size = dims.size([codes.shape[axis] for axis in axes])
    terms = build.size(size, codes.rank)
    if node.op.centred:
        half = build.size(size // 2, codes.rank)
        total = build.apply(ops.Add(), build.apply(ops.Reduce("sum", axes), codes), half)
        mean = build.clamp(build.apply(ops.Div(), total, terms), codes.range.least, codes.range.most)
        codes = build.apply(ops.Sub(), codes, mean)
    if size != count:
        return unit_length(build, codes, axes, epsilon, terms)
    unit = unit_length(build, codes, axes, count * epsilon)
    return Quantized(unit.codes, Encoding(unit.scale * math.sqrt(count)))


def unit_length(
    build: Builder, x: Value, axes: tuple[int, ...], epsilon: float, terms: Value | None = None
) -> Quantized:
    """`x / sqrt(sum(x * x) / terms + epsilon)`. The reciprocal is a mantissa and a shift, for any size."""
    squares = build.apply(ops.Reduce("sum", axes), build.apply(ops.Mul(), x, x))
    squares = build.clamp(squares, 0, squares.range.most)
    # The root gets as many fractional bits as there is room for. A huge epsilon takes bits away.
    room = (_SUM_BITS - max(squares.range.most, int(epsilon)).bit_length()) // 2
    fraction = min(room, _MOST_FRACTION_BITS)
    squares = build.arithmetic(
        ops.Shift("left" if fraction >= 0 else "right"), squares, min(2 * abs(fraction), 62)
    )
    squares = build.apply(ops.Div(), squares, terms) if terms else squares
    root = build.apply(
        ops.Isqrt(), build.arithmetic(ops.Add(), squares, max(round(epsilon * 4.0**fraction), 1))
    )
    exponent = build.apply(ops.BitLength(), root)
    power = build.apply(ops.Shift("left"), build.integers(1 << _MANTISSA_BITS, root.rank), exponent)
    mantissa = build.clamp(build.apply(ops.Div(), power, root), 1, 2 << _MANTISSA_BITS)
    # The result is x * mantissa / 2**(exponent + _MANTISSA_BITS - fraction).
    # Of a mean, it can reach the root of the number of terms, which takes its lowest bits.
    growth = (terms.range.most.bit_length() + 1) // 2 if terms else 0
    dropped = max(growth - max(fraction, 0), 0)
    bits, limit = (
        _MANTISSA_BITS - fraction - dropped,
        1 << (_MANTISSA_BITS - max(fraction, 0) + growth - dropped),
    )
    shift = build.arithmetic(ops.Add(), exponent, dropped) if dropped else exponent
    scaled = build.apply(ops.Shift("right"), build.apply(ops.Mul(), x, mantissa), shift)
    return Quantized(build.clamp(scaled, -limit, limit), Encoding(2.0**-bits))

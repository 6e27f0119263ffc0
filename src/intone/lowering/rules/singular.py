"""Log, powers and division. Their error is relative, so small inputs come out as well as large ones.

A table is indexed as a floating-point number would be: by its input's bit length, then by its leading bits.
"""

import numpy as np

from intone.core.channels import Array
from intone.core.encoding import Encoding, binary_scale
from intone.graph import AnyNode, Node
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers, operands
from intone.lowering.rules.integers import by_count

_OCTAVE_BITS = 16  # of the index, within one doubling of the input
_INTERPOLATED_BITS = 10  # of those. With 64 entries to an octave, interpolating a logarithm errs by 2^-15.
_LOG_BITS = 20  # of a logarithm's fraction
_RESULT_BITS = 28
_MOST_ENTRY_BITS = 46
_SMALL_BITS = 12  # that a small addend or floor gets, if there is room
_MOST_BITS = 60
_FEW_CODES = 4096
_DIVISOR_BITS = 40  # which leaves a quotient 22 of the 62
_HEADROOM = 8  # beyond the range that the plan has for the result


@lowers(real.Log)
def logarithm(build: Builder, node: AnyNode, x: Quantized) -> Quantized:
    """log(scale * code) = log(scale) + log(code), and the first goes into the zero point."""
    x = _about_zero(build, node, x, _MOST_BITS)
    index, points = _floating_index(build, x.codes)
    table = np.rint(np.log(np.maximum(points, 0.5)) * 2**_LOG_BITS).astype(np.int32)
    codes = build.apply(ops.Lookup(table, _INTERPOLATED_BITS), index)
    return Quantized(codes, Encoding(2.0**-_LOG_BITS, -np.log(x.scale) * 2**_LOG_BITS))


@lowers(real.Power)
def power(build: Builder, node: Node[real.Power], x: Quantized) -> Quantized:
    """(scale * code)^p = scale^p * code^p. It works in logarithms, since either factor can overflow."""
    if build.is_prequantized and (exact := _power_of_few_codes(build, node, x)):
        return exact
    exponent, x = node.op.exponent, _about_zero(build, node, x, _MOST_BITS)
    sign = _sign(build, x.codes) if exponent % 1 == 0 and x.codes.range.least < 0 else None
    index, points = _floating_index(build, build.apply(ops.Mul(), x.codes, sign) if sign else x.codes)
    logs, gains = exponent * np.log2(np.maximum(points, 0.5)), exponent * np.log2(x.scale)
    reach = _planned_reach(build, node)
    top = min(logs.max(), np.log2(reach) - gains.min()) if reach else logs.max()
    # Each channel needs its bits, and without a plan so does the far end of the proven range.
    spread = np.ptp(gains) if reach else np.ptp(logs)
    unit = top - min(_result_bits(build, node) + spread, _MOST_ENTRY_BITS)
    table = np.rint(2 ** (np.minimum(logs, top) - unit) * ((points > 0) | (exponent < 0))).astype(np.int64)
    codes = build.apply(ops.Lookup(table, _INTERPOLATED_BITS), index)
    codes = build.apply(ops.Mul(), codes, sign) if sign and exponent % 2 else codes
    return Quantized(codes, Encoding(2 ** (gains + unit)))


def _power_of_few_codes(build: Builder, node: AnyNode, x: Quantized) -> Quantized | None:
    """With an entry for each. Interpolating would tip codes of the model's next quantizer."""
    least, most = x.codes.range.least, x.codes.range.most
    if x.encoding.axis is not None or most - least >= _FEW_CODES:
        return None
    with np.errstate(all="ignore"):
        reals = node.op.evaluate(x.encoding.decode(np.arange(least, most + 1)).astype(np.float64))
    if np.isinf(reals).any():
        return None
    scale = binary_scale(reals := np.nan_to_num(reals), _RESULT_BITS + 2)
    lookup = ops.Lookup(np.rint(reals / scale).astype(np.int64))
    return Quantized(build.apply(lookup, build.arithmetic(ops.Sub(), x.codes, least)), Encoding(scale))


@lowers(real.Div)
def divide(build: Builder, node: AnyNode, *variables: Quantized) -> Quantized:
    a, b = operands(build, node, variables)
    if node.inputs[1] in build.graph.integers:
        return by_count(build, build.centred(a), build.whole(b))
    a = build.one_scale(a) if a.encoding.crosses(b.encoding) else a
    a, b = build.centred(a), _about_zero(build, node, b, _DIVISOR_BITS)
    dividend, divisor = a.codes, b.codes
    if divisor.range.least < 0:
        sign = _sign(build, divisor)
        dividend, divisor = (build.apply(ops.Mul(), x, sign) for x in (dividend, divisor))
    bits = max(0, 62 - dividend.range.magnitude.bit_length())
    dividend = build.arithmetic(ops.Shift("left"), dividend, bits)
    codes = build.apply(ops.Div(), dividend, build.clamp(divisor, 1, max(divisor.range.most, 1)))
    scale = a.scale / b.scale / 2.0**bits
    if reach := _planned_reach(build, node):
        limit = min(int(reach / scale.min()) + 1, 2**62)
        codes = build.clamp(codes, -limit, limit)
    idle = max(
        0,
        codes.range.magnitude.bit_length()
        - (_result_bits(build, node) if reach and scale.size == 1 else _MOST_ENTRY_BITS),
    )
    return Quantized(build.arithmetic(ops.Shift("right"), codes, idle), Encoding(scale * 2.0**idle))


def _about_zero(build: Builder, node: AnyNode, x: Quantized, most_bits: int) -> Quantized:
    """With the zero point 0, and codes that resolve the small number that keeps the input from zero."""
    earlier = build.graph.producers.get(node.inputs[-1])
    floor = max(earlier.op.low, 0) if earlier and isinstance(earlier.op, real.Clip) else 0
    fractions = np.abs(x.zero_point - np.rint(x.zero_point))
    small = np.append(fractions[fractions > np.abs(x.zero_point) * 2**-48], floor / x.scale if floor else [])
    wanted = max(0, int(_SMALL_BITS - np.log2(small.min()))) if small.size else 0
    room = most_bits - int(x.codes.range.magnitude + np.abs(x.zero_point).max()).bit_length()
    bits = min(wanted, room)
    codes = (
        build.arithmetic(ops.Shift("left" if bits > 0 else "right"), x.codes, abs(bits)) if bits else x.codes
    )
    scale, zero_point = x.scale / 2.0**bits, np.rint(x.zero_point * 2.0**bits)
    codes = build.arithmetic(ops.Sub(), codes, zero_point) if zero_point.any() else codes
    codes = build.arithmetic(ops.Max(), codes, floor / scale) if floor else codes
    return Quantized(codes, Encoding(scale))


def _sign(build: Builder, x: Value) -> Value:
    """-1 below zero, and 1 from there on."""
    is_negative = build.arithmetic(ops.Compare("less"), x, 0)
    return build.apply(ops.Select(), is_negative, build.integers(-1, x.rank), build.integers(1, x.rank))


def _floating_index(build: Builder, x: Value) -> tuple[Value, Array]:
    """The index of each code, where a negative one counts as 0; and the code that each entry stands for."""
    x, one = build.clamp(x, 0, max(x.range.most, 0)), 1 << _OCTAVE_BITS
    length = build.apply(ops.BitLength(), x)
    excess = build.arithmetic(ops.Sub(), length, _OCTAVE_BITS + 1)
    if excess.range.most > 0:
        x = build.clamp(build.apply(ops.Shift("right"), x, build.clamp(excess, 0, 62)), 0, 2 * one - 1)
    lack = build.clamp(build.arithmetic(ops.Mul(), excess, -1), 0, 62)
    mantissa = build.clamp(build.apply(ops.Shift("left"), x, lack), one, 2 * one - 1)
    start = build.arithmetic(ops.Mul(), build.arithmetic(ops.Sub(), length, 1), one)
    index = build.apply(ops.Add(), start, mantissa)
    octaves, rest = np.divmod(
        np.arange((index.range.most >> _INTERPOLATED_BITS) + 2) << _INTERPOLATED_BITS, one
    )
    return index, 2.0 ** (octaves - 1) * (1 + rest / one) * (octaves > 0)


def _result_bits(build: Builder, node: AnyNode) -> int:
    """More where another singular function follows."""
    result = build.plan.qparams.get(node.output)
    return _MOST_ENTRY_BITS if result and result.bits > _RESULT_BITS - 8 else _RESULT_BITS


def _planned_reach(build: Builder, node: AnyNode) -> float | None:
    """A magnitude beyond which results may saturate."""
    result = build.plan.qparams.get(node.output)
    if result is None:
        return build.plan.reaches.get(node.output)
    ends = (np.abs(result.encoding.decode(np.array([end]))).max() for end in (result.low, result.high))
    return float(max(ends)) * _HEADROOM

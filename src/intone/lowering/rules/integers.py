"""Whole numbers: rounding to them, dividing them, and picking by them. All of it is exact."""

import math

import numpy as np

from intone.core.encoding import Encoding
from intone.graph import AnyNode, Node
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers, operands
from intone.lowering.rescale import Rescaling

_LIMIT = 2**31
_QUOTIENT_BITS = 16  # below those of the dividend
_FLOAT_SLACK = 2.0**-22  # of a magnitude: what constants in float32 can fall short of a whole number by


@lowers(real.Floor, real.Round)
def rounded(build: Builder, node: AnyNode, x: Quantized) -> Quantized:
    reach = float(x.extent().max())
    limit = min(math.ceil(reach) + 1, _LIMIT)
    rescaling = Rescaling.between(x.codes.range, x.encoding, Encoding(1.0), -limit, limit)
    slack = min(reach * _FLOAT_SLACK, x.scale.min() / 2, 0.25)
    op = (
        rescaling.rounding_down(slack, False)
        if isinstance(node.op, real.Floor)
        else rescaling.to_even(np.zeros(1))
    )
    return Quantized(build.apply(op, x.codes), Encoding(1.0))


@lowers(real.Quotient, real.Remainder)
def divide(build: Builder, node: Node[real.Quotient | real.Remainder], *variables: Quantized) -> Quantized:
    a, b = map(build.whole, operands(build, node, variables))
    truncates, (dividend, divisor) = node.op.truncates, _with_positive_divisor(build, a, b)
    if truncates and dividend.range.least < 0:  # a negative quotient rounds up
        extra = build.arithmetic(ops.Sub(), divisor, 1)
        is_negative = build.arithmetic(ops.Compare("less"), dividend, 0)
        dividend = build.apply(ops.Add(), dividend, build.apply(ops.Mul(), is_negative, extra))
    codes = build.apply(ops.Div(), dividend, divisor)
    if isinstance(node.op, real.Remainder):
        codes = build.apply(ops.Sub(), a, build.apply(ops.Mul(), codes, b))
        if b.range.least > 0:
            codes = build.clamp(
                codes, (1 - b.range.most) * (truncates and a.range.least < 0), b.range.most - 1
            )
    return Quantized(codes, Encoding(1.0))


def by_count(build: Builder, a: Quantized, divisor: Value) -> Quantized:
    """Divides centred codes by whole numbers, such as a count of tokens. Dividing by 0 gives 0."""
    bits = max(0, min(_QUOTIENT_BITS, 62 - a.codes.range.magnitude.bit_length()))
    pair = _with_positive_divisor(build, build.arithmetic(ops.Shift("left"), a.codes, bits), divisor)
    return Quantized(build.apply(ops.Div(), *pair), Encoding(a.scale / 2**bits))


def _with_positive_divisor(build: Builder, dividend: Value, divisor: Value) -> tuple[Value, Value]:
    """The same fraction, or 0 over 1 where the divisor is 0."""
    if divisor.range.least >= 1:
        return dividend, divisor
    sign = build.clamp(divisor, -1, 1)
    dividend, divisor = (build.apply(ops.Mul(), x, sign) for x in (dividend, divisor))
    return dividend, build.clamp(divisor, 1, max(divisor.range.most, 1))


@lowers(real.Pick)
def pick(build: Builder, node: Node[real.Pick], *variables: Quantized) -> Quantized:
    """The axes along which the indices differ become one with the picked axis, and get offsets."""
    (x, given), axis = operands(build, node, variables), node.op.axis
    indices, shape = within(build, build.whole(given), x.shape[axis]), x.shape
    paired = [axis, *(i for i, size in enumerate(shape) if size > 1 and given.shape[i] > 1)]
    spread = [i for i, size in enumerate(given.shape) if size > 1]
    first, stop = min(paired + spread), max(paired + spread) + 1
    sizes = shape[first:stop]
    offsets = np.arange(math.prod(sizes)).reshape(sizes).take([0], axis - first)
    indices = build.apply(ops.Reshape(indices.shape[first:stop]), indices)
    if (stride := math.prod(shape[axis + 1 : stop])) > 1:
        indices = build.arithmetic(ops.Mul(), indices, stride)
    if offsets.any():
        indices = build.apply(ops.Add(), indices, build.integers(offsets))
    if len(sizes) > 1:
        x = build.move(ops.Reshape((*shape[:first], math.prod(sizes), *shape[stop:])), x)
    return build.move(ops.Gather(first), x, indices)


def within(build: Builder, indices: Value, size: int) -> Value:
    """A negative index counts from the end."""
    if indices.range.least < 0:
        is_negative = build.arithmetic(ops.Compare("less"), indices, 0)
        indices = build.apply(ops.Add(), indices, build.arithmetic(ops.Mul(), is_negative, size))
    return build.clamp(indices, 0, size - 1)

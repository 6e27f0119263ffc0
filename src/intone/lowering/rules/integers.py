"""Whole numbers: rounding to them, dividing them, and picking by them. All of it is exact."""

import math

import numpy as np

from intone.core import dims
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
    shape, counts = x.codes.shape, given.codes.shape
    indices = within(build, build.whole(given), shape[axis])
    spanned = [axis, *(i for i, count in enumerate(counts) if count != 1)]
    first, stop = min(spanned), max(spanned) + 1
    sizes, axis = shape[first:stop], axis - first
    indices = build.apply(ops.Reshape(counts[first:stop]), indices)
    if (stride := dims.size(sizes[axis + 1 :])) != 1:
        indices = build.apply(ops.Mul(), indices, build.size(stride, indices.rank))
    for other in (other for other, size in enumerate(sizes) if other != axis and size != 1):
        offsets = build.line(sizes[other], dims.size(sizes[other + 1 :]), 0)
        indices = build.apply(ops.Add(), indices, build.along(offsets, other, indices.rank))
    if len(sizes) > 1:
        x = build.move(ops.Reshape((*shape[:first], dims.size(sizes), *shape[stop:])), x)
    return build.move(ops.Gather(first), x, build.clamp(indices, 0, dims.most(dims.size(sizes)) - 1))


def within(build: Builder, indices: Value, size: dims.Dim) -> Value:
    """A negative index counts from the end."""
    if indices.range.least < 0:
        is_negative = build.arithmetic(ops.Compare("less"), indices, 0)
        indices = build.apply(
            ops.Add(), indices, build.apply(ops.Mul(), is_negative, build.size(size, indices.rank))
        )
    if indices.range.most >= dims.least(size):
        indices = build.apply(ops.Min(), indices, build.size(size - 1, indices.rank))
    return build.clamp(indices, 0, dims.most(size) - 1)

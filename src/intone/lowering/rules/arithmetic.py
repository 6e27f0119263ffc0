"""Sums, products with a tensor, and clamps."""

import math

import numpy as np

from intone import channels
from intone.encoding import Encoding
from intone.frontend import Node
from intone.ir import Operator, Value, ops
from intone.lowering.builder import Builder, Quantized, lowers, operands
from intone.plan import Rounding

_FARTHEST_ZERO = 2.0**50
_QUOTIENT_BITS = 16  # below those of the dividend


@lowers("Add", "Sub")
def add(build: Builder, node: Node, a: Quantized, b: Quantized | None = None) -> Quantized:
    if b is not None:
        return add_at_one_scale(build, a, b, subtract=node.op == "Sub")
    a, reals = _expanded(build, a, node), node.inputs[1].constant
    # A constant for each channel only moves the zero point.
    encoding = None if node.inputs[1].varies_with_length else a.encoding.plus(reals)
    if encoding and np.abs(encoding.zero_point).max() < _FARTHEST_ZERO:
        return Quantized(a.codes, encoding)
    a = with_room(build, build.refined(a), np.abs(reals).max(keepdims=True).ravel())
    return Quantized(build.arithmetic(ops.Add(), a.codes, reals / a.scale), a.encoding)


def add_at_one_scale(build: Builder, a: Quantized, b: Quantized, subtract: bool = False) -> Quantized:
    a, b = at_one_scale(build, a, b)
    zero_point = a.zero_point - b.zero_point if subtract else a.zero_point + b.zero_point
    return Quantized(
        build.apply(ops.Sub() if subtract else ops.Add(), a.codes, b.codes), Encoding(a.scale, zero_point)
    )


def at_one_scale(build: Builder, a: Quantized, b: Quantized) -> tuple[Quantized, Quantized]:
    """The narrower operand goes to the scale of the wider, so a skip connection joins the accumulator."""
    if len({a.encoding.axis, b.encoding.axis} - {None}) > 1:
        a = build.one_scale(a)
    swapped = b.codes.range.magnitude > a.codes.range.magnitude
    base, other = (b, a) if swapped else (a, b)
    axis = other.encoding.axis
    if axis is not None and base.shape[axis] == 1:
        other = build.one_scale(other)
    if base.encoding.axis is not None and other.shape[base.encoding.axis] == 1:
        sizes = other.codes.shape
        wider = tuple(base.codes.shape[i] if i == base.encoding.axis else dim for i, dim in enumerate(sizes))
        other = build.move(ops.Broadcast(wider), other)
    base = with_room(build, build.refined(base), other.extent())
    other = _to_scale(build, other, base.scale)
    return (other, base) if swapped else (base, other)


def with_room(build: Builder, x: Quantized, addend: channels.Array) -> Quantized:
    """`x` at a scale at which reals up to `addend` can be added without outgrowing its lanes."""
    room = 2.0**30 if x.codes.range.magnitude < 2**30 else 2.0**52
    excess = np.ceil(np.log2(np.maximum(addend / x.scale / room, 1)))
    return _to_scale(build, x, x.scale * 2.0**excess) if excess.any() else x


def _to_scale(build: Builder, x: Quantized, scale: channels.Array) -> Quantized:
    """Without clipping anything that the proof allows."""
    limit = math.ceil((x.extent() / scale).max()) + 2
    return build.round(x, Rounding(Encoding(scale), -limit, limit, build.mode))


@lowers("Mul")
def multiply(build: Builder, node: Node, a: Quantized, b: Quantized | None = None) -> Quantized:
    if b is None:
        a, reals = _expanded(build, a, node), channels.compact(node.inputs[1].constant)
        signs = np.sign(reals)
        encoding = a.encoding.times(np.where(signs, np.abs(reals), 1))
        if encoding and not node.inputs[1].varies_with_length:
            # A constant for each channel only changes the scale, apart from its sign.
            codes = a.codes if signs.min() > 0 else build.arithmetic(ops.Mul(), a.codes, signs)
            return Quantized(codes, Encoding(encoding.scale, encoding.zero_point * signs))
        b = build.constant(node.inputs[1])
    if len({a.encoding.axis, b.encoding.axis} - {None}) > 1:
        b = build.one_scale(b)
    a, b = (multiplicand(build, x) for x in (a, b))
    return Quantized(build.apply(ops.Mul(), a.codes, b.codes), Encoding(a.scale * b.scale))


def multiplicand(build: Builder, x: Quantized) -> Quantized:
    """Centred, and so short that sums of products of two such fit 64 bits."""
    x = build.centred(x)
    return x if x.codes.range.magnitude < 2**24 else build.one_scale(x, bits=25)


@lowers("Max", "Min")
def extreme(build: Builder, node: Node, *variables: Quantized) -> Quantized:
    a, b = in_one_encoding(build, *operands(build, node, variables))
    return Quantized(build.apply(ops.Max() if node.op == "Max" else ops.Min(), a.codes, b.codes), a.encoding)


def in_one_encoding(build: Builder, a: Quantized, b: Quantized) -> tuple[Quantized, Quantized]:
    a, b = at_one_scale(build, a, b)
    if not (offset := a.zero_point - b.zero_point).any():
        return a, b
    return a, Quantized(build.arithmetic(ops.Add(), b.codes, offset), a.encoding)


def by_count(build: Builder, a: Quantized, divisor: Value) -> Quantized:
    """Divides centred codes by whole numbers, such as a count of tokens. Dividing by 0 gives 0."""
    bits = max(0, min(_QUOTIENT_BITS, 62 - a.codes.range.magnitude.bit_length()))
    codes = build.arithmetic(ops.Shift("left"), a.codes, bits)
    if divisor.range.least < 1:
        sign = build.clamp(divisor, -1, 1)
        codes, divisor = build.apply(ops.Mul(), codes, sign), build.apply(ops.Mul(), divisor, sign)
    quotient = build.apply(ops.Div(), codes, build.clamp(divisor, 1, max(divisor.range.most, 1)))
    return Quantized(quotient, Encoding(a.scale / 2**bits))


@lowers("Clip")
def clip(build: Builder, node: Node, x: Quantized) -> Quantized:
    """A limit is rounded to the codes, which are refined first if it falls between two narrow ones."""
    for op, limit in ((ops.Max(), node.attributes["min"]), (ops.Min(), node.attributes["max"])):
        if _binds(x, op, limit):
            code = limit / x.scale + x.zero_point
            x = x if np.abs(code - np.rint(code)).max() < 1e-3 else build.refined(x)
            code, own = limit / x.scale + x.zero_point, x.codes.range
            # A limit far outside the range would only widen the lanes.
            code = np.maximum(code, own.least) if isinstance(op, ops.Max) else np.minimum(code, own.most)
            x = Quantized(build.arithmetic(op, x.codes, code), x.encoding)
    return x


def _binds(x: Quantized, op: Operator, limit: float) -> bool:
    code = limit / x.scale + x.zero_point
    return bool(
        code.max() > x.codes.range.least if isinstance(op, ops.Max) else code.min() < x.codes.range.most
    )


def _expanded(build: Builder, x: Quantized, node: Node) -> Quantized:
    return x if x.shape == node.output.shape else build.move(ops.Broadcast(node.output.dims), x)

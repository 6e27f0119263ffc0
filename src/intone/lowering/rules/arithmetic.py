"""Sums, products with a tensor, and clamps."""

import numpy as np

from intone.core import channels
from intone.core.encoding import Encoding
from intone.graph import AnyNode, Node
from intone.graph import ops as real
from intone.ir import Operator, ops
from intone.lowering.align import add_at_one_scale, in_one_encoding, multiplicand, with_room
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers, operands

_FARTHEST_ZERO = 2.0**50


@lowers(real.Add, real.Sub)
def add(build: Builder, node: AnyNode, a: Quantized, b: Quantized | None = None) -> Quantized:
    if b is not None:
        return add_at_one_scale(build, a, b, subtract=isinstance(node.op, real.Sub))
    a, reals = _expanded(build, a, node), node.inputs[1].constant
    # A constant for each channel only moves the zero point.
    encoding = None if node.inputs[1].varies_with_length else a.encoding.plus(reals)
    if encoding and np.abs(encoding.zero_point).max() < _FARTHEST_ZERO:
        return Quantized(a.codes, encoding)
    a = with_room(build, build.refined(a), np.abs(reals).max(keepdims=True).ravel())
    return Quantized(build.arithmetic(ops.Add(), a.codes, reals / a.scale), a.encoding)


@lowers(real.Mul)
def multiply(build: Builder, node: AnyNode, a: Quantized, b: Quantized | None = None) -> Quantized:
    if b is None:
        a, reals = _expanded(build, a, node), channels.compact(node.inputs[1].constant)
        signs = np.sign(reals)
        if signs.min() <= 0 and len(channels.long_axes(signs, a.scale, a.zero_point)) > 1:
            a = build.centred(a)  # or the zero point would vary along two axes
        encoding = a.encoding.times(np.where(signs, np.abs(reals), 1))
        if encoding and not node.inputs[1].varies_with_length:
            # A constant for each channel only changes the scale, apart from its sign.
            codes = a.codes if signs.min() > 0 else build.arithmetic(ops.Mul(), a.codes, signs)
            return Quantized(codes, Encoding(encoding.scale, encoding.zero_point * signs))
        b = build.constant(node.inputs[1])
    if a.encoding.crosses(b.encoding):
        b = build.one_scale(b)
    a, b = (multiplicand(build, x) for x in (a, b))
    return Quantized(build.apply(ops.Mul(), a.codes, b.codes), Encoding(a.scale * b.scale))


@lowers(real.Max, real.Min)
def extreme(build: Builder, node: AnyNode, *variables: Quantized) -> Quantized:
    a, b = in_one_encoding(build, *operands(build, node, variables))
    return Quantized(
        build.apply(ops.Max() if isinstance(node.op, real.Max) else ops.Min(), a.codes, b.codes), a.encoding
    )


@lowers(real.Clip)
def clip(build: Builder, node: Node[real.Clip], x: Quantized) -> Quantized:
    """A limit is rounded to the codes, which are refined first if it falls between two narrow ones."""
    for op, limit in ((ops.Max(), node.op.low), (ops.Min(), node.op.high)):
        if _binds(x, op, limit):
            code = limit / x.scale + x.zero_point
            x = x if np.abs(code - np.rint(code)).max() < 1e-3 else build.refined(x)
            code, proven = limit / x.scale + x.zero_point, x.codes.range
            # A limit far outside the range would only widen the lanes.
            code = (
                np.maximum(code, proven.least) if isinstance(op, ops.Max) else np.minimum(code, proven.most)
            )
            x = Quantized(build.arithmetic(op, x.codes, code), x.encoding)
    return x


def _binds(x: Quantized, op: Operator, limit: float) -> bool:
    code = limit / x.scale + x.zero_point
    return bool(
        code.max() > x.codes.range.least if isinstance(op, ops.Max) else code.min() < x.codes.range.most
    )


def _expanded(build: Builder, x: Quantized, node: AnyNode) -> Quantized:
    return x if x.codes.shape == node.output.shape else build.move(ops.Broadcast(node.output.shape), x)

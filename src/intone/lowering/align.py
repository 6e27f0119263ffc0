"""Making operands ready for arithmetic: one scale for a sum, and no zero point for a product."""

import math

import numpy as np

from intone.core import channels
from intone.core.encoding import Encoding
from intone.ir import ops
from intone.lowering.builder import Builder, Quantized
from intone.quantization.plan import QParams


def add_at_one_scale(build: Builder, a: Quantized, b: Quantized, subtract: bool = False) -> Quantized:
    a, b = at_one_scale(build, a, b)
    zero_point = a.zero_point - b.zero_point if subtract else a.zero_point + b.zero_point
    return Quantized(
        build.apply(ops.Sub() if subtract else ops.Add(), a.codes, b.codes), Encoding(a.scale, zero_point)
    )


def at_one_scale(build: Builder, a: Quantized, b: Quantized) -> tuple[Quantized, Quantized]:
    """The narrower operand goes to the scale of the wider, so a skip connection joins the accumulator."""
    if a.encoding.crosses(b.encoding):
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
    is_short = x.codes.range.magnitude < 2**30 and (addend / x.scale).max() < 2**36  # it loses up to 6 bits
    room = 2.0**30 if is_short else 2.0**52
    excess = np.ceil(np.log2(np.maximum(addend / x.scale / room, 1)))
    return _to_scale(build, x, x.scale * 2.0**excess) if excess.any() else x


def _to_scale(build: Builder, x: Quantized, scale: channels.Array) -> Quantized:
    """Without clipping anything that the proof allows."""
    limit = math.ceil((x.extent() / scale).max()) + 2
    return build.round(x, QParams(Encoding(scale), -limit, limit, build.mode))


def in_one_encoding(build: Builder, a: Quantized, b: Quantized) -> tuple[Quantized, Quantized]:
    a, b = at_one_scale(build, a, b)
    if not (offset := a.zero_point - b.zero_point).any():
        return a, b
    return a, Quantized(build.arithmetic(ops.Add(), b.codes, offset), a.encoding)


def multiplicand(build: Builder, x: Quantized) -> Quantized:
    """Centred, and so short that sums of products of two such fit 64 bits."""
    x = build.centred(x)
    return x if x.codes.range.magnitude < 2**24 else build.one_scale(x, bits=25)

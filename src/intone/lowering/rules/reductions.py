"""Pools and reductions. An average is a sum, with the division left to the scale."""

import functools
import math

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.graph import AnyNode, Node
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.ir.ops.reductions import Kind
from intone.lowering.borders import most_outside, taps_outside
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers
from intone.lowering.rules.integers import by_count

_KINDS: dict[type, Kind] = {
    real.ReduceSum: "sum",
    real.ReduceMean: "sum",
    real.ReduceMax: "max",
    real.ReduceMin: "min",
}
_MOST_EXACT_FACTOR = 1 << 16


@lowers(*_KINDS)
def reduce(build: Builder, node: Node[real.Reduce], x: Quantized) -> Quantized:
    axes, kind = node.op.over, _KINDS[type(node.op)]
    x = build.uniform_along(x, axes)
    if kind == "sum" and not dims.is_fixed([x.codes.shape[axis] for axis in axes]):
        return _over_open_axes(build, node, build.centred(x), axes)
    terms = math.prod(x.shape[axis] for axis in axes) if kind == "sum" else 1
    scale = x.scale / terms if isinstance(node.op, real.ReduceMean) else x.scale
    return Quantized(build.apply(ops.Reduce(kind, axes), x.codes), Encoding(scale, x.zero_point * terms))


def _over_open_axes(build: Builder, node: AnyNode, x: Quantized, axes: tuple[int, ...]) -> Quantized:
    """The number of terms is known only at run time."""
    total = Quantized(build.apply(ops.Reduce("sum", axes), x.codes), x.encoding)
    if isinstance(node.op, real.ReduceSum):
        return total
    return by_count(build, total, build.size(dims.size([x.codes.shape[axis] for axis in axes]), x.codes.rank))


@lowers(real.MaxPool)
def max_pool(build: Builder, node: Node[real.MaxPool], x: Quantized) -> Quantized:
    """Padding takes the least code, which never wins."""
    x = _by_channel(build, x)
    return Quantized(_pool(build, node, x, "max", np.array([x.codes.range.least])), x.encoding)


@lowers(real.AveragePool)
def average_pool(build: Builder, node: Node[real.AveragePool], x: Quantized) -> Quantized:
    window = window_of(node.op, x.codes)
    x = _by_channel(build, x)
    x = build.with_whole_zero(x) if window.is_padded else x
    sums = _pool(build, node, x, "sum", np.rint(x.zero_point * window.is_padded).astype(np.int64))
    total, space = Quantized(sums, Encoding(x.scale, x.zero_point * window.taps)), x.codes.shape[2:]
    is_fixed = dims.is_fixed(space) and not node.op.sizes
    if is_fixed:
        counts = node.op.divisors(x.shape[2:])
    else:  # all that there can be
        outside = (most_outside(window, space, *pair) for pair in enumerate(node.op.margins))
        ranges = (
            np.arange(max(taps - sum(most), 1), taps + 1)
            for taps, most in zip(window.kernel, outside, strict=True)
        )
        counts = functools.reduce(np.multiply.outer, ranges)
    if counts.size == 1:
        return Quantized(sums, Encoding(x.scale / counts.item(), total.zero_point))
    # Windows at the border divide by less: bring all of them to a common denominator.
    common = math.lcm(*np.unique(counts).tolist())
    common = common if common <= _MOST_EXACT_FACTOR else _MOST_EXACT_FACTOR * window.taps
    if is_fixed:
        factors = build.beside(common / counts, sums.shape)
    else:
        factors = build.apply(ops.Div(), build.integers(common, sums.rank), _divisors(build, node.op, space))
    total = build.centred(total)
    return Quantized(build.apply(ops.Mul(), total.codes, factors), Encoding(total.scale / common))


def _divisors(build: Builder, op: real.AveragePool, space: dims.Shape) -> Value:
    product = build.integers(1, len(space) + 2)
    for axis, taps in enumerate(op.window.kernel):
        outside = build.apply(ops.Add(), *taps_outside(build, op.window, space, axis, op.margins[axis]))
        inside = build.clamp(build.apply(ops.Sub(), build.integers(taps), outside), 1, taps)
        product = build.apply(ops.Mul(), product, build.along(inside, axis + 2, product.rank))
    return product


def _by_channel(build: Builder, x: Quantized) -> Quantized:
    return build.uniform_along(x, (0, *range(2, x.codes.rank)))


def window_of(op: real.Windowed, x: Value) -> ops.Window:
    return ops.Window(**vars(op.window)).trimmed(x.shape[2:])


def _pool(build: Builder, node: Node[real.Pool], x: Quantized, kind: Kind, pad: Array) -> Value:
    op = ops.Pool(kind, window_of(node.op, x.codes), channels.along(pad, -1, x.codes.rank))
    return build.channels_last(x.codes, functools.partial(build.apply, op))

"""Conv, Dense and MatMul."""

import functools
import logging

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.core.encoding import Encoding
from intone.graph import AnyNode, Node
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.lowering.align import add_at_one_scale, multiplicand
from intone.lowering.borders import border_patterns
from intone.lowering.builder import Builder, Quantized
from intone.lowering.prequantized_weights import exact_weights
from intone.lowering.registry import lowers, operands
from intone.lowering.rules.per_token import Rows
from intone.lowering.rules.reductions import window_of
from intone.quantization.plan import QParams

log = logging.getLogger(__name__)


@lowers(real.Conv, real.Dense)
def gemm(build: Builder, node: Node[real.Gemm], x: Quantized) -> Quantized:
    """sum(w * (x - z)) = sum(w * x) - sum(w * z): the second sum and the bias go into the zero point."""
    axis, weights = node.op.channel_axis(node.output.rank), build.plan.weights.get(node)
    if weights is None:
        x = x if x.is_narrow and x.encoding.axis in (None, axis) else build.one_scale(x, 16)
        reads = QParams(x.encoding, x.codes.range.least, x.codes.range.most)
        weights = exact_weights(node, build.plan.real_weights.get(node), reads)
    x = build.round(x, weights.reads)
    window = window_of(node.op, x.codes) if isinstance(node.op, real.Conv) else None
    groups, _, _, depth = weights.codes.shape
    zero_points = channels.spread(x.zero_point, groups * depth).reshape(groups, 1, 1, depth)
    rows = weights.reads.rows and Rows.of(build, x.codes, weights.reads.rows)
    terms, partial_sums = rows.codes if rows else x.codes, []
    for index, start in enumerate(range(0, depth, weights.width)):
        span = slice(start, min(start + weights.width, depth))
        codes, zeros, scale = (
            weights.codes[..., span],
            zero_points[..., span],
            weights.scales[..., index].ravel(),
        )
        if window and node not in build.plan.weights and _needs_halves(window, codes, zeros):
            codes, scale = codes * 2, scale / 2
        sums = (
            _conv(build, window, terms, span, codes, zeros) if window else _dense(build, terms, span, codes)
        )
        if not sums.range.fits("int32"):
            log.info('node "%s": its sums can reach %s, so they take 64 bits', node.name, sums.range)
        zero_point = (codes * zeros).sum((2, 3)).ravel() - (0 if index else weights.bias / scale)
        if rows:
            sums, bits = rows.restored(build, sums, codes.sum((2, 3), np.int64).ravel(), weights.bits)
            scale, zero_point = scale * 2**bits, zero_point / 2**bits
        partial_sums.append(
            Quantized(sums, Encoding(*(channels.along(v, axis, sums.rank) for v in (scale, zero_point))))
        )
    return functools.reduce(functools.partial(add_at_one_scale, build), partial_sums)


def _needs_halves(window: ops.Window, codes: Array, zeros: Array) -> bool:
    """Between +1 and -1, padding falls short by half a code for each weight, and an odd sum leaves a half."""
    is_halves = bool((zeros % 1 == 0.5).all()) and window.is_padded
    return is_halves and bool((codes.sum(3) % 2).any())


def _channels(build: Builder, x: Value, groups: int, span: slice) -> Value:
    """The same slice of each group's channels, which come last."""
    (count,), outer = dims.fixed(x.shape[-1:]), x.shape[:-1]
    width = span.stop - span.start
    if width * groups == count:
        return x
    grouped = build.apply(ops.Reshape((*outer, groups, count // groups)), x)
    cut = ops.Slice((*[0] * x.rank, span.start), (*outer, groups, width), (1,) * grouped.rank)
    return build.apply(ops.Reshape((*outer, groups * width)), build.apply(cut, grouped))


def _dense(build: Builder, x: Value, span: slice, codes: Array) -> Value:
    return build.apply(ops.MatMul(), _channels(build, x, 1, span), build.integers(codes[0, :, 0].T))


def _conv(build: Builder, window: ops.Window, x: Value, span: slice, codes: Array, zeros: Array) -> Value:
    """Padding means real zero, so it takes the code nearest to each channel's zero point."""
    limits = np.iinfo(x.dtype)
    pads = np.clip(np.rint(zeros), limits.min, limits.max)
    op = ops.Conv(window, channels.along(pads.astype(np.int64) * window.is_padded, -1, x.rank), len(codes))
    weights = build.integers(codes.reshape(-1, *window.kernel, codes.shape[-1]))
    shortfall = (codes * (zeros - pads)).sum(3).reshape(-1, *window.kernel)

    def convolve(last: Value) -> Value:
        sums = build.apply(op, _channels(build, last, len(codes), span), weights)
        return _with_border(build, sums, x.shape[2:], window, shortfall)

    return build.channels_last(x, convolve)


def _with_border(build: Builder, sums: Value, space: Shape, window: ops.Window, shortfall: Array) -> Value:
    """Where real zero has no code, add what each padded tap falls short by.

    `shortfall` is [outputs, *kernel]. Positions that meet the padding alike share a row of a small table.
    """
    if not window.is_padded or np.abs(shortfall).reshape(len(shortfall), -1).sum(1).max() < 0.5:
        return sums
    patterns, index = border_patterns(build, window, space)
    table = shortfall
    for is_inside in patterns:
        table = np.tensordot(table, is_inside, (1, 1))  # sums the taps inside; the patterns' axis goes last
    rows = np.rint(shortfall.reshape(len(table), -1).sum(1) - table.reshape(len(table), -1).T)
    if not rows.any():
        return sums
    return build.apply(ops.Add(), sums, build.apply(ops.Gather(0), build.integers(rows), index))


@lowers(real.MatMul)
def matmul(build: Builder, node: AnyNode, *variables: Quantized) -> Quantized:
    everywhere = range(node.output.rank)
    a, b = (multiplicand(build, build.uniform_along(x, everywhere)) for x in operands(build, node, variables))
    return Quantized(build.apply(ops.MatMul(), a.codes, b.codes), Encoding(a.scale * b.scale))

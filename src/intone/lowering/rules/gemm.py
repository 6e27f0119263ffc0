"""Conv, Dense and MatMul."""

import functools
import logging

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.graph import Node
from intone.graph.passes.gemm_fusion import channel_axis
from intone.ir import Value, ops
from intone.lowering.align import add_at_one_scale, multiplicand
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers, operands
from intone.lowering.rules.per_token import Rows
from intone.lowering.rules.window import places, window_of
from intone.quantization.plan import QParams
from intone.quantization.prequantized_weights import weights_without_samples

log = logging.getLogger(__name__)


@lowers("Conv", "Dense")
def product(build: Builder, node: Node, x: Quantized) -> Quantized:
    """sum(w * (x - z)) = sum(w * x) - sum(w * z): the second sum and the bias go into the zero point."""
    axis, weights = channel_axis(node), build.plan.weights.get(node)
    if weights is None:
        x = x if x.is_narrow and x.encoding.axis in (None, axis) else build.one_scale(x, 16)
        reads = QParams(x.encoding, x.codes.range.least, x.codes.range.most)
        weights = weights_without_samples(node, build.plan.options.for_layer(node.names), reads)
    x = build.round(x, weights.reads)
    groups, _, _, depth = weights.codes.shape
    zero_points = channels.spread(x.zero_point, groups * depth).reshape(groups, 1, 1, depth)
    rows = weights.reads.rows and Rows.of(build, x.codes, weights.reads.rows)
    terms, partial_sums = rows.codes if rows else x.codes, []
    for index, start in enumerate(range(0, depth, weights.width)):
        own = slice(start, min(start + weights.width, depth))
        codes, zeros, scale = (
            weights.codes[..., own],
            zero_points[..., own],
            weights.scales[..., index].ravel(),
        )
        if node.op == "Conv" and node not in build.plan.weights and _needs_halves(node, codes, zeros):
            codes, scale = codes * 2, scale / 2
        sums = (_conv if node.op == "Conv" else _dense)(build, node, terms, own, codes, zeros)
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


def _needs_halves(node: Node, codes: Array, zeros: Array) -> bool:
    """Between +1 and -1, padding falls short by half a code for each weight, and an odd sum leaves a half."""
    is_halves = bool((zeros % 1 == 0.5).all()) and any(node.attributes["pads"])
    return is_halves and bool((codes.sum(3) % 2).any())


def _channels(build: Builder, x: Value, groups: int, own: slice) -> Value:
    """The same slice of each group's channels, which come last."""
    (count,), outer = dims.fixed(x.shape[-1:]), x.shape[:-1]
    width = own.stop - own.start
    if width * groups == count:
        return x
    grouped = build.apply(ops.Reshape((*outer, groups, count // groups)), x)
    cut = ops.Slice((*[0] * x.rank, own.start), (*outer, groups, width), (1,) * grouped.rank)
    return build.apply(ops.Reshape((*outer, groups * width)), build.apply(cut, grouped))


def _dense(build: Builder, node: Node, x: Value, own: slice, codes: Array, zeros: Array) -> Value:
    return build.apply(ops.MatMul(), _channels(build, x, 1, own), build.integers(codes[0, :, 0].T))


def _conv(build: Builder, node: Node, x: Value, own: slice, codes: Array, zeros: Array) -> Value:
    """Padding means real zero, so it takes the code nearest to each channel's zero point."""
    window, limits = window_of(node, node.inputs[1].shape[2:]), np.iinfo(x.dtype)
    pads = np.clip(np.rint(zeros), limits.min, limits.max)
    op = ops.Conv(window, channels.along(pads.astype(np.int64) * window.is_padded, -1, x.rank), len(codes))
    weights = build.integers(codes.reshape(-1, *window.kernel, codes.shape[-1]))
    shortfall = (codes * (zeros - pads)).sum(3).reshape(-1, *window.kernel)

    def convolve(last: Value) -> Value:
        sums = build.apply(op, _channels(build, last, len(codes), own), weights)
        return _with_border(build, sums, node, window, shortfall)

    return build.channels_last(x, convolve)


def _with_border(build: Builder, sums: Value, node: Node, window: ops.Window, shortfall: Array) -> Value:
    """Where real zero has no code, add what each padded tap falls short by.

    `shortfall` is [outputs, *kernel]. Positions that meet the padding alike share a row of a small table.
    """
    table, kinds = shortfall, []
    total = shortfall.reshape(len(shortfall), -1).sum(1)
    for coordinates, size in zip(
        places(window, node.output.shape[2:]), node.inputs[0].shape[2:], strict=True
    ):
        patterns, kind = np.unique((coordinates >= 0) & (coordinates < size), axis=0, return_inverse=True)
        table = np.tensordot(table, patterns, (1, 1))  # sums the taps inside; the patterns' axis goes last
        kinds.append(kind.ravel())
    rows = np.rint(total - table.reshape(len(total), -1).T)
    if not rows.any():
        return sums
    index = np.ravel_multi_index(np.ix_(*kinds), table.shape[1:])
    return build.apply(
        ops.Add(), sums, build.apply(ops.Gather(0), build.integers(rows), build.integers(index[None]))
    )


@lowers("MatMul")
def matmul(build: Builder, node: Node, *variables: Quantized) -> Quantized:
    everywhere = range(node.output.rank)
    a, b = (multiplicand(build, build.uniform_along(x, everywhere)) for x in operands(build, node, variables))
    return Quantized(build.apply(ops.MatMul(), a.codes, b.codes), Encoding(a.scale * b.scale))

"""Pools and reductions. An average is a sum, with the division left to the scale."""

import functools
import math

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.graph import Node
from intone.ir import Value, ops
from intone.ir.ops.reductions import Kind
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers
from intone.lowering.rules.integers import by_count
from intone.lowering.rules.window import places, window_of

_KINDS: dict[str, Kind] = {"ReduceSum": "sum", "ReduceMean": "sum", "ReduceMax": "max", "ReduceMin": "min"}
_MOST_EXACT_FACTOR = 1 << 16


@lowers(*_KINDS)
def reduce(build: Builder, node: Node, x: Quantized) -> Quantized:
    axes, kind = node.attributes["axes"], _KINDS[node.op]
    x = build.uniform_along(x, axes)
    if kind == "sum" and not dims.is_fixed([x.codes.shape[axis] for axis in axes]):
        return _over_open_axes(build, node, build.centred(x), axes)
    terms = math.prod(x.shape[axis] for axis in axes) if kind == "sum" else 1
    scale = x.scale / terms if node.op == "ReduceMean" else x.scale
    return Quantized(build.apply(ops.Reduce(kind, axes), x.codes), Encoding(scale, x.zero_point * terms))


def _over_open_axes(build: Builder, node: Node, x: Quantized, axes: tuple[int, ...]) -> Quantized:
    """The number of terms is known only at run time, where summing ones finds it."""
    total = Quantized(build.apply(ops.Reduce("sum", axes), x.codes), x.encoding)
    if node.op == "ReduceSum":
        return total
    shape = tuple(dim if axis in axes else 1 for axis, dim in enumerate(x.codes.shape))
    ones = build.apply(ops.Broadcast(shape), build.integers(1, len(shape)))
    return by_count(build, total, build.apply(ops.Reduce("sum", axes), ones))


@lowers("MaxPool")
def max_pool(build: Builder, node: Node, x: Quantized) -> Quantized:
    """Padding takes the least code, which never wins."""
    x = _by_channel(build, x)
    return Quantized(_pool(build, node, x, "max", np.array([x.codes.range.least])), x.encoding)


@lowers("AveragePool")
def average_pool(build: Builder, node: Node, x: Quantized) -> Quantized:
    window = _window(node)
    x = _by_channel(build, x)
    x = build.with_whole_zero(x) if window.is_padded else x
    sums = _pool(build, node, x, "sum", np.rint(x.zero_point * window.is_padded).astype(np.int64))
    total, counts = Quantized(sums, Encoding(x.scale, x.zero_point * window.taps)), _divisors(node, window)
    if counts.size == 1:
        return Quantized(sums, Encoding(x.scale / counts, total.zero_point))
    # Windows at the border divide by less: bring all of them to a common denominator.
    common = math.lcm(*np.unique(counts).tolist())
    common = common if common <= _MOST_EXACT_FACTOR else _MOST_EXACT_FACTOR * window.taps
    total = build.centred(total)
    return Quantized(
        build.arithmetic(ops.Mul(), total.codes, common / counts), Encoding(total.scale / common)
    )


def _by_channel(build: Builder, x: Quantized) -> Quantized:
    return build.uniform_along(x, (0, *range(2, x.codes.rank)))


def _window(node: Node) -> ops.Window:
    """`ceil_mode` allows one that is longer than the padded input. Its other taps never count."""
    own = node.attributes
    padded = np.add(node.inputs[0].shape[2:], np.reshape(own["pads"], (2, -1)).sum(0))
    enough = -((1 - padded) // own["dilations"]) + 1
    return window_of(node, np.minimum(own["kernel_shape"], enough).tolist())


def _pool(build: Builder, node: Node, x: Quantized, kind: Kind, pad: Array) -> Value:
    op = ops.Pool(kind, _window(node), channels.along(pad, -1, x.codes.rank))
    return build.channels_last(x.codes, functools.partial(build.apply, op))


def _divisors(node: Node, window: ops.Window) -> Array:
    """Each window's count of taps. The padding that `ceil_mode` adds never counts."""
    pads = np.reshape(node.attributes["pads"], (2, -1)).T * node.attributes["count_include_pad"]
    axes = zip(places(window, node.output.shape[2:]), node.inputs[0].shape[2:], pads, strict=True)
    counts = [((at >= -before) & (at < size + after)).sum(1) for at, size, (before, after) in axes]
    return channels.compact(np.maximum(functools.reduce(np.multiply.outer, counts), 1)[None, None])

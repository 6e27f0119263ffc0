"""Operators that move codes. Encodings follow them."""

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.graph import AnyNode, Node
from intone.graph import ops as real
from intone.ir import ops
from intone.lowering.builder import Builder, Quantized
from intone.lowering.prequantized_weights import exact_table
from intone.lowering.registry import lowers, operands
from intone.lowering.rules.integers import within
from intone.quantization.plan import QParams


@lowers(real.Reshape)
def reshape(build: Builder, node: AnyNode, x: Quantized) -> Quantized:
    if x.encoding.axis is not None and node.output in build.graph.integers and not build.is_prequantized:
        x = Quantized(build.whole(x), Encoding(1.0))  # flat indices would get a zero point each
    return build.move(ops.Reshape(node.output.shape), x)


@lowers(real.Expand)
def expand(build: Builder, node: AnyNode, *variables: Quantized) -> Quantized:
    (x,) = operands(build, node, variables)
    return x if x.codes.shape == node.output.shape else build.move(ops.Broadcast(node.output.shape), x)


@lowers(real.Sizes)
def sizes(build: Builder, node: Node[real.Sizes]) -> Quantized:
    listed = build.apply(ops.Concat(0), *map(build.size, node.op.values))
    return Quantized(build.apply(ops.Reshape(node.output.shape), listed), Encoding(1.0))


@lowers(real.Transpose)
def transpose(build: Builder, node: Node[real.Transpose], x: Quantized) -> Quantized:
    return build.move(ops.Transpose(node.op.order), x)


@lowers(real.Slice)
def slice_(build: Builder, node: Node[real.Slice], x: Quantized) -> Quantized:
    return build.move(ops.Slice(node.op.starts, node.output.shape, node.op.strides), x)


@lowers(real.Gather)
def gather(build: Builder, node: Node[real.Gather], x: Quantized) -> Quantized:
    indices = build.filled(
        build.cut(build.integers(node.inputs[1].constant), node.inputs[1].shape), node.inputs[1].shape
    )
    return build.move(ops.Gather(node.op.axis), x, indices)


@lowers(real.Embedding)
def embedding(build: Builder, node: AnyNode, ids: Quantized) -> Quantized:
    table = build.plan.embeddings.get(node) or exact_table(node)
    indices = within(build, build.whole(ids), len(table.codes))
    rows = build.apply(ops.Gather(0), build.integers(table.codes), indices)
    if len(table.factors) > 1:
        rows = build.apply(
            ops.Mul(), rows, build.apply(ops.Gather(0), build.integers(table.factors), indices)
        )
    elif table.factors.item() > 1:
        rows = build.arithmetic(ops.Mul(), rows, table.factors.item())
    return Quantized(rows, Encoding(channels.along(table.scales, -1, rows.rank)))


@lowers(real.Concat)
def concat(build: Builder, node: Node[real.Concat], *variables: Quantized) -> Quantized:
    """Each part keeps its own scale, so small scores survive beside large coordinates."""
    axis, rank, parts = node.op.axis, node.output.rank, operands(build, node, variables)
    whole = () if build.is_prequantized else build.graph.integers
    parts = [
        Quantized(build.whole(part), Encoding(1.0)) if x in whole else part
        for x, part in zip(node.inputs, parts, strict=True)
    ]

    def joined() -> Encoding | None:
        sizes = [part.codes.shape[axis] for part in parts]
        scale = channels.joined([part.scale for part in parts], sizes, axis, rank)
        zero_point = channels.joined([part.zero_point for part in parts], sizes, axis, rank)
        if scale is None or zero_point is None or len(channels.long_axes(scale, zero_point)) > 1:
            return None
        return Encoding(scale, zero_point)

    if joined() is None:
        parts = [part if part.encoding.axis in (None, axis) else build.one_scale(part) for part in parts]
    if joined() is None:  # an open axis has no scale for each position
        reach = max(part.extent().max() for part in parts)
        scale = max(min(part.scale.min() for part in parts) / 256, reach / 2**30)
        parts = [build.round(x, QParams(Encoding(scale), -(2**30), 2**30, build.mode)) for x in parts]
    encoding = joined()
    assert encoding is not None
    return Quantized(build.apply(ops.Concat(axis), *(part.codes for part in parts)), encoding)


@lowers(real.Pad)
def pad(build: Builder, node: Node[real.Pad], x: Quantized) -> Quantized:
    before, after, value = node.op.before, node.op.after, node.op.value
    open_axes = (axis for axis, pair in enumerate(zip(before, after, strict=True)) if not dims.is_fixed(pair))
    x = build.uniform_along(x, tuple(open_axes))
    x = build.refined(x) if value else build.with_whole_zero(x)

    def extended(array: Array) -> Array:
        """New channels take their neighbours' encoding."""
        axis = channels.axis_of(array)
        if axis is None:
            return array
        first, last = dims.fixed([before[axis], after[axis]])
        return array.take(range(-first, array.size + last), axis, mode="clip")

    encoding = Encoding(extended(x.scale), extended(x.zero_point))
    code = build.integers(channels.compact(value / encoding.scale + encoding.zero_point))
    return Quantized(build.apply(ops.Pad(before, after, np.asarray(ops.data_of(code))), x.codes), encoding)

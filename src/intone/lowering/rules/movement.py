"""Operators that move codes. Encodings follow them."""

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.errors import IntoneError
from intone.graph import Node
from intone.ir import ops
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers, operands
from intone.quantization.plan import QParams


@lowers("Reshape")
def reshape(build: Builder, node: Node, x: Quantized) -> Quantized:
    return build.move(ops.Reshape(node.output.dims), x)


@lowers("Expand")
def expand(build: Builder, node: Node, x: Quantized) -> Quantized:
    return build.move(ops.Broadcast(node.output.dims), x)


@lowers("Transpose")
def transpose(build: Builder, node: Node, x: Quantized) -> Quantized:
    return build.move(ops.Transpose(node.attributes["perm"]), x)


@lowers("Slice")
def slice_(build: Builder, node: Node, x: Quantized) -> Quantized:
    starts = tuple(n + dim * (n < 0) for n, dim in zip(node.attributes["starts"], x.codes.shape, strict=True))
    return build.move(ops.Slice(starts, node.output.dims, node.attributes["steps"]), x)


@lowers("Gather")
def gather(build: Builder, node: Node, x: Quantized) -> Quantized:
    indices = build.cut(build.integers(node.inputs[1].constant), node.inputs[1].dims)
    return build.move(ops.Gather(node.attributes["axis"]), x, indices)


@lowers("Embedding")
def embedding(build: Builder, node: Node, ids: Quantized) -> Quantized:
    table, indices = build.plan.embeddings[node], build.whole(ids)
    if indices.range.least < 0 or indices.range.most >= len(table.codes):
        raise IntoneError(
            f'node "{node.name}" has a table of {len(table.codes)} rows, but its indices can be anywhere in '
            f"{indices.range}. Narrow them with a range in the option inputs, or a lower bound in shapes."
        )
    rows = build.apply(ops.Gather(0), build.integers(table.codes), indices)
    if len(table.factors) > 1:
        rows = build.apply(
            ops.Mul(), rows, build.apply(ops.Gather(0), build.integers(table.factors), indices)
        )
    elif table.factors.item() > 1:
        rows = build.arithmetic(ops.Mul(), rows, table.factors.item())
    return Quantized(rows, Encoding(channels.along(table.scales, -1, rows.rank)))


@lowers("Concat")
def concat(build: Builder, node: Node, *variables: Quantized) -> Quantized:
    """Each part keeps its own scale, so small scores survive beside large coordinates."""
    axis, rank, parts = node.attributes["axis"], node.output.rank, operands(build, node, variables)
    whole = () if build.is_given else build.graph.integers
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


@lowers("Pad")
def pad(build: Builder, node: Node, x: Quantized) -> Quantized:
    pads, real = node.attributes["pads"], node.attributes["value"]
    before, after = pads[: x.codes.rank], pads[x.codes.rank :]
    x = build.refined(x) if real else build.with_whole_zero(x)

    def extended(array: Array) -> Array:
        """New channels take their neighbours' encoding."""
        axis = channels.axis_of(array)
        return (
            array
            if axis is None
            else array.take(range(-before[axis], array.size + after[axis]), axis, mode="clip")
        )

    encoding = Encoding(extended(x.scale), extended(x.zero_point))
    code = build.integers(channels.compact(real / encoding.scale + encoding.zero_point))
    return Quantized(build.apply(ops.Pad(before, after, np.asarray(ops.data_of(code))), x.codes), encoding)

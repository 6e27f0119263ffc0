"""Operators that move codes. Encodings follow them."""

import numpy as np

from intone import channels
from intone.channels import Array
from intone.encoding import Encoding
from intone.frontend import Node
from intone.ir import ops
from intone.lowering.builder import Builder, Quantized, lowers, operands


@lowers("Reshape")
def reshape(build: Builder, node: Node, x: Quantized) -> Quantized:
    return build.move(ops.Reshape(node.output.shape), x)


@lowers("Expand")
def expand(build: Builder, node: Node, x: Quantized) -> Quantized:
    return build.move(ops.Broadcast(node.output.shape), x)


@lowers("Transpose")
def transpose(build: Builder, node: Node, x: Quantized) -> Quantized:
    return build.move(ops.Transpose(node.attributes["perm"]), x)


@lowers("Slice")
def slice_(build: Builder, node: Node, x: Quantized) -> Quantized:
    return build.move(ops.Slice(node.attributes["starts"], node.output.shape, node.attributes["steps"]), x)


@lowers("Gather")
def gather(build: Builder, node: Node, x: Quantized) -> Quantized:
    return build.move(ops.Gather(node.attributes["axis"]), x, build.integers(node.inputs[1].constant))


@lowers("Concat")
def concat(build: Builder, node: Node, *variables: Quantized) -> Quantized:
    """Each part keeps its own scale, so small scores survive beside large coordinates."""
    axis, rank, parts = node.attributes["axis"], node.output.rank, operands(build, node, variables)

    def joined() -> Encoding | None:
        sizes = [part.codes.shape[axis] for part in parts]
        scale = channels.joined([part.scale for part in parts], sizes, axis, rank)
        zero_point = channels.joined([part.zero_point for part in parts], sizes, axis, rank)
        if scale is None or zero_point is None or len(channels.long_axes(scale, zero_point)) > 1:
            return None
        return Encoding(scale, zero_point)

    if joined() is None:
        parts = [part if part.encoding.axis in (None, axis) else build.one_scale(part) for part in parts]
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

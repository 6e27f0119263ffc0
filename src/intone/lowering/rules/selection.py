"""TopK, picking by its positions, and NonMaxSuppression."""

import math

import numpy as np

from intone import dims
from intone.encoding import Encoding
from intone.frontend import Node
from intone.ir import Value, ops
from intone.ir.ops.selection import IOU_BITS, MOST_COORDINATE
from intone.lowering.builder import Builder, Quantized, lowers, operands


@lowers("TopK")
def top_k(build: Builder, node: Node, x: Quantized) -> Quantized:
    codes = build.uniform_along(x, (node.attributes["axis"],)).codes
    codes = codes if node.attributes["largest"] else build.arithmetic(ops.Mul(), codes, -1)
    return Quantized(build.apply(ops.TopK(node.output.shape[-1]), codes), Encoding(1.0))


@lowers("Pick")
def pick(build: Builder, node: Node, x: Quantized, positions: Quantized) -> Quantized:
    """From one flat tensor. Where the proof cannot tie an index to an open length, a comparison picks."""
    x, at = build.uniform_along(x, (node.attributes["axis"],)), build.whole(positions)
    if dims.is_fixed(x.codes.shape):
        starts = np.arange(0, math.prod(x.shape), x.shape[-1]).reshape(*x.shape[:-1], 1)
        flat = build.apply(ops.Reshape((math.prod(x.shape),)), x.codes)
        return Quantized(
            build.apply(ops.Gather(0), flat, build.arithmetic(ops.Add(), at, starts)), x.encoding
        )
    rows = build.apply(ops.Reshape((*x.codes.shape[:-1], 1, x.codes.shape[-1])), x.codes)
    wanted = build.apply(ops.Reshape((*at.shape, 1)), at)
    is_wanted = build.apply(ops.Compare("equal"), wanted, build.beside(np.arange(x.shape[-1]), rows.shape))
    others = build.apply(ops.Select(), is_wanted, rows, build.integers(rows.range.least, rows.rank))
    return Quantized(
        build.apply(ops.Reshape(at.shape), build.apply(ops.Reduce("max", (at.rank,)), others)), x.encoding
    )


@lowers("Suppress")
def suppress(build: Builder, node: Node, *variables: Quantized) -> Quantized:
    boxes, scores = operands(build, node, variables)
    limits, scores = node.attributes, build.uniform_along(scores, range(3))
    own = scores.codes.range
    floor = np.clip(limits["floor"] / scores.scale + scores.zero_point, own.least - 1, own.most).item()
    op = ops.Nms(limits["count"], math.floor(floor) + 1, round(limits["overlap"] * 2**IOU_BITS))
    return Quantized(
        build.apply(op, _corners(build, boxes, limits["is_centred"]), scores.codes), Encoding(1.0)
    )


def _corners(build: Builder, boxes: Quantized, is_centred: bool) -> Value:
    """Overlap is a ratio, so any one scale will do."""
    codes = build.one_scale(boxes, MOST_COORDINATE.bit_length() - 2 * is_centred).codes
    if not is_centred:
        return codes
    centre, size = (
        build.apply(ops.Slice((0, 0, at), (*codes.shape[:2], 2), (1, 1, 1)), codes) for at in (0, 2)
    )
    twice = build.apply(ops.Add(), centre, centre)
    return build.apply(
        ops.Concat(2), build.apply(ops.Sub(), twice, size), build.apply(ops.Add(), twice, size)
    )

"""TopK and NonMaxSuppression."""

import math

import numpy as np

from intone.core.encoding import Encoding
from intone.graph import Node
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.ir.ops.selection import IOU_BITS, MOST_COORDINATE
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers, operands


@lowers(real.TopK)
def top_k(build: Builder, node: Node[real.TopK], x: Quantized) -> Quantized:
    codes = build.uniform_along(x, (x.codes.rank - 1,)).codes
    codes = codes if node.op.largest else build.arithmetic(ops.Mul(), codes, -1)
    return Quantized(build.apply(ops.TopK(node.op.count), codes), Encoding(1.0))


@lowers(real.Suppress)
def suppress(build: Builder, node: Node[real.Suppress], *variables: Quantized) -> Quantized:
    boxes, scores = operands(build, node, variables)
    limits, scores = node.op, build.uniform_along(scores, range(3))
    proven = scores.codes.range
    floor = np.clip(limits.floor / scores.scale + scores.zero_point, proven.least - 1, proven.most).item()
    op = ops.Nms(limits.count, math.floor(floor) + 1, math.ceil(limits.overlap * 2**IOU_BITS))
    return Quantized(build.apply(op, _corners(build, boxes, limits.is_centred), scores.codes), Encoding(1.0))


def _corners(build: Builder, boxes: Quantized, is_centred: bool) -> Value:
    """Overlap is a ratio, so any one scale will do."""
    codes = build.one_scale(boxes, MOST_COORDINATE.bit_length() - (2 if is_centred else 0)).codes
    if not is_centred:
        return codes
    centre, size = (
        build.apply(ops.Slice((0, 0, at), (*codes.shape[:2], 2), (1, 1, 1)), codes) for at in (0, 2)
    )
    twice = build.apply(ops.Add(), centre, centre)
    return build.apply(
        ops.Concat(2), build.apply(ops.Sub(), twice, size), build.apply(ops.Add(), twice, size)
    )

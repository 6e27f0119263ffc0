"""`top_k` and `nms` in integer ONNX. Its own NonMaxSuppression takes floats."""

import math
from collections.abc import Sequence

import numpy as np

from intone.core import dims
from intone.export.onnx.arithmetic import INT32, INT64, Arithmetic, Codes
from intone.ir import Value, ops
from intone.ir.ops.selection import IOU_BITS


def top_k(write: Arithmetic, x: Codes, count: int) -> Codes:
    """ONNX, too, puts the first of equal values first."""
    return Codes(write.writer.results("TopK", 2, x.name, write.writer.constant([count]))[1], INT64)


def nms(write: Arithmetic, op: ops.Nms, value: Value, boxes: Codes, scores: Codes) -> Codes:
    """Every image and class at once, with its boxes sorted by score. A step picks the first that is left."""
    writer, apply = write.writer, write.apply
    images, classes, size = shape = dims.fixed(value.inputs[1].shape)

    def moved(kind: str, x: Codes, *parameters: str, **attributes: object) -> Codes:
        return Codes(writer.node(kind, x.name, *parameters, **attributes), x.dtype)

    def at(x: Codes, places: Codes) -> Codes:
        return moved("GatherElements", x, places.name, axis=2)

    def coordinate(index: int) -> Codes:
        column = moved("Transpose", moved("Gather", boxes, writer.constant([index]), axis=2), perm=(0, 2, 1))
        return at(moved("Expand", write.at(column, INT32), writer.sizes(shape)), order)

    def area(lows: Sequence[Codes], highs: Sequence[Codes]) -> Codes:
        height, width = (apply("Max", apply("Sub", *ends), 0) for ends in zip(highs, lows, strict=True))
        return apply("Mul", write.at(height, INT64), width)

    order = top_k(write, scores, size)
    lows, highs = ([apply(end, coordinate(i), coordinate(i + 2)) for i in (0, 1)] for end in ("Min", "Max"))
    areas = area(lows, highs)

    def step(left: Codes, _: Codes) -> list[Codes]:
        best = Codes(writer.node("ArgMax", left.name, axis=2), INT64)
        shared = area(
            [apply("Max", x, at(x, best)) for x in lows], [apply("Min", x, at(x, best)) for x in highs]
        )
        union = apply("Sub", apply("Add", areas, at(areas, best)), shared)
        is_apart = write.holds(
            "LessOrEqual", write.times(shared, 1 << IOU_BITS), write.times(union, op.overlap)
        )
        stays = apply("Mul", apply("Mul", left, is_apart), write.holds("Less", best, np.arange(size)))
        return [stays, at(left, best), at(order, best)]

    floor = np.clip(op.floor, np.iinfo(INT64).min, np.iinfo(INT64).max)
    first = write.at(write.holds("GreaterOrEqual", write.at(at(scores, order), INT64), floor), INT32)
    results = write.scan(step, [first], [write.numbers(np.zeros(op.count), INT32)])
    total = math.prod((images, classes, op.count))
    found, picks = (
        moved("Reshape", moved("Transpose", y, perm=(1, 2, 0, 3)), writer.sizes((total, 1))) for y in results
    )
    places = np.indices((images, classes, op.count)).reshape(3, -1)[:2].T
    columns = writer.constant(places), picks.name, writer.constant(np.ones((total, 1)))
    rows = apply("Mul", Codes(writer.node("Concat", *columns, axis=1), INT64), found)
    return moved("Gather", rows, top_k(write, moved("Reshape", found, writer.sizes((total,))), total).name)

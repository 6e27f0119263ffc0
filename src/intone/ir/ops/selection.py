"""Picking the greatest values, and the best boxes. Of equal ones, the first comes first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels, dims
from intone.core.boxes import suppress
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.ir.interval import Interval
from intone.ir.value import Operator, Value, require

IOU_BITS = 20  # of the fraction in a limit on overlap
MOST_COORDINATE = 2**19  # an area then has 40 bits, and a union times that limit 61


@dataclass(frozen=True, eq=False)
class TopK(Operator):
    """The positions of the `count` greatest values along the last axis, the greatest first."""

    name = "top_k"
    count: int

    def shape(self, inputs: Sequence[Value]) -> Shape:
        *leading, size = inputs[0].shape
        require(
            1 <= self.count <= dims.least(size), "its count must be from 1 to the length of the last axis"
        )
        return (*leading, self.count)

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        return Interval(0, dims.most(inputs[0].shape[-1]) - 1)

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return np.argsort(~arrays[0], -1, kind="stable")[..., : self.count]

    def steps(self, inputs: Sequence[Value]) -> int:
        return dims.most(inputs[0].shape[-1])


@dataclass(frozen=True, eq=False)
class Nms(Operator):
    """Non-maximum suppression of boxes `[images, n, 4]` by scores `[images, classes, n]`.

    A box is two opposite corners. For each image and class in turn, up to `count` boxes that score at least
    `floor` are picked, the best first. Each removes the others whose intersection with it, over their union,
    is more than `overlap / 2**20`. A row of the result is (image, class, box, 1). Rows of zeros follow those.
    """

    name = "nms"
    arity = 2
    count: int
    floor: int
    overlap: int

    def shape(self, inputs: Sequence[Value]) -> Shape:
        boxes, scores = (dims.fixed(x.shape) for x in inputs)
        require(len(scores) == 3 and boxes == (scores[0], scores[2], 4), "its inputs' shapes do not match")
        require(1 <= self.count <= scores[2] and 0 <= self.overlap <= 2**IOU_BITS, "a limit is out of range")
        return (scores[0] * scores[1] * self.count, 4)

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        require(inputs[0].range.magnitude <= MOST_COORDINATE, f"a coordinate can be beyond {MOST_COORDINATE}")
        return Interval(0, channels.along([*(size - 1 for size in dims.fixed(inputs[1].shape)), 1], 1, 2))

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        boxes, scores = arrays
        return suppress(boxes, scores, scores >= self.floor, self.count, (self.overlap, 2**IOU_BITS))

    def steps(self, inputs: Sequence[Value]) -> int:
        return dims.most(inputs[1].shape[-1])

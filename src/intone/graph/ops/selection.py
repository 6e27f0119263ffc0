"""Picking the greatest values, and the best boxes. Of equal ones, the first comes first."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from intone.core.boxes import suppress
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.graph.ops.base import AxisMap, Op, fixed, require_equal, require_less


class Selection(Op):
    """Its result is a list of positions. Nearly equal inputs can swap two of them, at little harm."""

    has_jumps = True


@dataclass(frozen=True)
class TopK(Selection):
    """The positions of the extremes along the last axis."""

    count: int
    largest: bool

    def shape(self, *shapes: Shape) -> Shape:
        *leading, size = shapes[0]
        require_less(0, self.count, "it picks nothing")
        require_less(self.count - 1, size, f"it cannot pick {self.count} of {size}")
        return (*leading, self.count)

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap([[*range(len(shapes[0]) - 1), None]])

    def evaluate(self, *chunks: Array) -> Array:
        return np.argsort(-chunks[0] if self.largest else chunks[0], -1, kind="stable")[..., : self.count]


@dataclass(frozen=True)
class Suppress(Selection):
    """Non-maximum suppression of boxes [images, n, 4] by scores [images, classes, n].

    A row of the result is (image, class, box, 1). Rows of zeros follow those.
    """

    count: int
    overlap: float
    floor: float
    is_centred: bool  # a box is its centre and its size, and not two corners

    def shape(self, *shapes: Shape) -> Shape:
        images, classes, size = fixed(shapes[1])
        require_equal(shapes[0], (images, size, 4), "its boxes do not match its scores")
        return (images * classes * self.count, 4)

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap([[None] * 3] * 2)

    def must_be_fixed(self, *shapes: Shape) -> Iterable[Dim]:
        return shapes[1]

    def evaluate(self, *chunks: Array) -> Array:
        count = max(map(len, chunks))
        boxes, scores = (np.broadcast_to(x, (count, *x.shape[1:])) for x in chunks)
        if self.is_centred:
            centres, halves = boxes[..., :2], boxes[..., 2:] / 2
            boxes = np.concatenate([centres - halves, centres + halves], -1)
        pairs = zip(boxes, scores, strict=True)
        return np.array(
            [suppress(*pair, pair[1] > self.floor, self.count, (self.overlap, 1)) for pair in pairs]
        )

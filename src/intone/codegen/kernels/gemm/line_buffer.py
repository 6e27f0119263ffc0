"""A convolution that reads a padded copy of a few input lines, where each line of taps is one run of memory.

That copies each input once, where im2col copies it once for each tap.
"""

from dataclasses import dataclass

import numpy as np

from intone.codegen.kernels.geometry import Axis, geometry
from intone.codegen.scalars import Size, maximum
from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim
from intone.ir import Value, ops

_LONG_LINE = 8192  # elements: of longer lines, a block copies only the part that it reads
_LEAST_LINES = 4  # of outputs in a block, since two blocks both copy the input lines between them


@dataclass(frozen=True)
class LineBuffer:
    """Places count the pixels of the padded images, one image after another."""

    y: Axis
    x: Axis
    channels: int
    images: Dim

    @staticmethod
    def of(anchor: Value) -> "LineBuffer | None":
        conv, x = anchor.op, anchor.inputs[0]
        if not isinstance(conv, ops.Conv) or conv.groups > 1 or x.rank > 4:
            return None
        axes = geometry(anchor)
        down, across = axes["y"], axes["x"]
        pays = down.stride * across.stride * down.dilation < conv.window.taps and across.dilation == 1
        return LineBuffer(down, across, dims.most(x.shape[-1]), x.shape[0]) if pays else None

    @property
    def run(self) -> int:
        return self.x.kernel * self.channels

    @property
    def is_open(self) -> bool:
        return not dims.is_fixed([self.y.positions, self.x.positions])

    @property
    def is_long(self) -> bool:
        return self.is_open or dims.most(self.x.reach) * self.channels > _LONG_LINE

    def in_runs(self, weights: Array, depth: int) -> Array:
        """[outputs, reduction], with zeros that fill each run up to whole steps of this depth.

        A run whose first position is odd starts one early, so that the quantizer's pairs stay pairs.
        """
        if self.run % depth == 0:
            return weights
        runs = np.zeros((len(weights), self.y.kernel, self.run + -self.run % depth), weights.dtype)
        for line, run in enumerate(np.split(weights, self.y.kernel, axis=1)):
            early = line * self.run % 2
            runs[:, line, early : early + self.run] = run
        return runs.reshape(len(weights), -1)

    def rows_in(self, room: int, row_bytes: int, width: Size) -> Size:
        """The outputs whose pixels fit so many bytes, where im2col would need `row_bytes` for each."""
        shared = self.y.kernel * self.x.kernel // (self.y.stride * self.x.stride)
        return maximum(room * shared // row_bytes, _LEAST_LINES * width if self.y.span > 1 else 0)

    def elements(self, block: int, rows: int) -> int:
        """The most that so many successive outputs read. A run may end up to one step later."""
        y, x = self.y, self.x
        height, width, lines, reach = map(dims.most, (y.positions, x.positions, y.reach, x.reach))
        span = (y.span - 1) * reach + x.span
        if self.is_open and self.images == height == 1:
            return (block * x.stride + span) * self.channels
        if self.is_open:  # the narrower the lines, the more of them a block crosses
            step = y.stride if self.images == 1 else max(y.stride, y.span)
            return (step * (block * max(x.stride, x.span) + reach) + reach + span) * self.channels
        line, column = np.divmod(np.arange(min(rows, height * width + block)), width)
        places = (line // height * lines + line % height * y.stride) * reach + column * x.stride
        ends = places[np.minimum(np.arange(len(places)) + block, len(places)) - 1] + span
        if not self.is_long:
            places, ends = places - places % reach, ends + -ends % reach
        return int((ends - places).max()) * self.channels

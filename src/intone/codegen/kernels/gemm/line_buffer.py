"""A convolution that reads a padded copy of a few input lines, where each line of taps is one run of terms.

That copies each input once, where gathering every window copies it once for each tap.
"""

from dataclasses import dataclass

import numpy as np

from intone.codegen.kernels.dots import DEEPEST
from intone.codegen.kernels.kernel import Axis, geometry
from intone.codegen.targets import Target
from intone.core import dims
from intone.core.channels import Array
from intone.ir import Value, ops

_LONG_LINE = 8192  # elements: of longer lines, a block copies only the part that it reads


@dataclass(frozen=True)
class LineBuffer:
    """Places count the pixels of the padded images, one image after another."""

    y: Axis
    x: Axis
    depth: int

    @staticmethod
    def of(anchor: Value, target: Target) -> "LineBuffer | None":
        conv, x = anchor.op, anchor.inputs[0]
        if not isinstance(conv, ops.Conv) or conv.groups > 1 or x.rank > 4 or target.is_small:
            return None
        axes = geometry(conv.window, x, anchor)
        own = LineBuffer(axes["y"], axes["x"], dims.most(x.shape[-1]))
        copies_less = own.y.stride * own.x.stride * own.y.dilation < conv.window.taps
        return own if copies_less and own.x.dilation == 1 else None

    @property
    def run(self) -> int:
        return self.x.kernel * self.depth

    @property
    def is_long(self) -> bool:
        return self.x.reach * self.depth > _LONG_LINE

    @property
    def span(self) -> int:
        """The pixels from a window's first to its last, both included."""
        return (self.y.span - 1) * self.x.reach + self.x.span

    def in_runs(self, weights: Array, depth: int) -> Array:
        """[outputs, terms], with zeros that fill each run up to whole steps of this depth.

        A run whose first term is odd starts one term early, so that the quantizer's pairs stay pairs.
        """
        if self.run % depth == 0:
            return weights
        runs = np.zeros((len(weights), self.y.kernel, self.run + -self.run % depth), weights.dtype)
        for line, own in enumerate(np.split(weights, self.y.kernel, axis=1)):
            early = line * self.run % 2
            runs[:, line, early : early + self.run] = own
        return runs.reshape(len(weights), -1)

    def elements(self, block: int, rows: int) -> int:
        """The most that so many successive outputs read, with room for runs that start early or end late."""
        y, x = self.y, self.x
        line, column = np.divmod(np.arange(min(rows, y.positions * x.positions + block)), x.positions)
        places = (line // y.positions * y.reach + line % y.positions * y.stride) * x.reach + column * x.stride
        ends = places[np.minimum(np.arange(len(places)) + block, len(places)) - 1] + self.span
        if not self.is_long:
            places, ends = places - places % x.reach, ends + -ends % x.reach
        return int((ends - places).max()) * self.depth + DEEPEST

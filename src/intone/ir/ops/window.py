"""A sliding window, with what the proof needs of it."""

from collections.abc import Iterator
from dataclasses import dataclass

from intone.core import channels, dims, window
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.ir.interval import Interval
from intone.ir.ops.movement import pad_array
from intone.ir.value import MOST_ELEMENTS, Value, check_shape, require


@dataclass(frozen=True)
class Window(window.Window):
    """Slides over the middle axes of a `[rows, *space, channels]` tensor, in 1 to 3 dimensions."""

    def positions(self, shape: Shape) -> tuple[int, ...]:
        """The output's size along each axis of space."""
        rank = len(shape) - 2
        lists = (self.kernel, self.strides, self.dilations, self.before, self.after)
        require(1 <= rank <= 3 and {len(x) for x in lists} == {rank}, "its window does not match its input")
        steps = self.kernel + self.strides + self.dilations
        in_range = min(steps) >= 1 and max(steps) <= MOST_ELEMENTS and min(self.before + self.after) >= 0
        require(in_range, "its window has a size out of range")
        space = dims.fixed(shape[1:])[:-1]
        padded = [a + n + b for a, n, b in zip(self.before, space, self.after, strict=True)]
        check_shape((shape[0], *padded, shape[-1]))
        return dims.fixed(self.counts(space))

    def seen(self, x: Value, pad_value: Array) -> Interval:
        """The range under the window, padding included."""
        on_channels = channels.axis_of(pad_value) in (None, x.rank - 1)
        require(channels.fits(pad_value, x.shape) and on_channels, "its pad value does not match its input")
        source_range = x.range.on(x.rank - 1)
        return source_range.including(pad_value) if self.is_padded else source_range

    def slide(self, x: Array, pad_value: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each tap, its place in the kernel and what it sees at every position."""
        padded = pad_array(x, (0, *self.before, 0), (0, *self.after, 0), pad_value)
        return ((tap, padded[:, *place]) for tap, place in self.slices(x.shape[1:-1]))

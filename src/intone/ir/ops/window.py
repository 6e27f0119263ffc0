"""A sliding window, with what the proof needs of it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from intone.core import channels, dims, window
from intone.core.channels import Array
from intone.core.dims import Lengths, Shape
from intone.ir.interval import Interval
from intone.ir.ops.movement import pad_array
from intone.ir.value import MOST_ELEMENTS, Operator, Value, check_shape, check_size, require


@dataclass(frozen=True)
class Window(window.Window):
    """Slides over the middle axes of a `[rows, *space, channels]` tensor, in 1 to 3 dimensions."""

    def positions(self, shape: Shape) -> Shape:
        """The output's size along each axis of space."""
        rank = len(shape) - 2
        lists = (self.kernel, self.strides, self.dilations, self.before, self.after)
        require(1 <= rank <= 3 and {len(x) for x in lists} == {rank}, "its window does not match its input")
        steps = self.kernel + self.strides + self.dilations
        least = min(map(dims.least, self.before + self.after))
        require(
            min(steps) >= 1 and max(steps) <= MOST_ELEMENTS and least >= 0,
            "its window has a size out of range",
        )
        for amount in self.before + self.after:
            check_size(amount)
        padded = [a + n + b for a, n, b in zip(self.before, shape[1:-1], self.after, strict=True)]
        check_shape((shape[0], *padded, *dims.fixed(shape[-1:])))
        return self.counts(shape[1:-1])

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


class Windowed(Operator):
    window: Window

    @property
    def offsets(self) -> Shape:
        return self.window.before + self.window.after

    def at(self, lengths: Lengths) -> Operator:
        return dataclasses.replace(self, window=self.window.at(lengths))  # type: ignore[call-arg]

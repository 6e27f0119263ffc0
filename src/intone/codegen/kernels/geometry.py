"""Where the windows of a convolution or a pool lie."""

from dataclasses import dataclass

from intone.core import dims
from intone.ir import Value, ops


@dataclass(frozen=True)
class Axis:
    """A window along one axis of space."""

    size: int
    positions: int
    kernel: int
    stride: int
    dilation: int
    before: int

    @property
    def span(self) -> int:
        """From a window's first tap to its last, both included."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """The same over all positions, padding included."""
        return (self.positions - 1) * self.stride + self.span

    @property
    def inner(self) -> range:
        """The positions at which the window touches no padding."""
        first = min(-(-self.before // self.stride), self.positions)
        last = (self.size + self.before - self.span) // self.stride
        return range(first, max(first, min(last + 1, self.positions)))


def geometry(value: Value) -> dict[str, Axis]:
    """The window over depth, height and width, whatever its number of axes."""
    assert isinstance(value.op, ops.Conv | ops.Pool)
    window, sizes = value.op.window, (dims.fixed(x.shape[1:-1]) for x in (value.inputs[0], value))
    given = zip(*sizes, window.kernel, window.strides, window.dilations, window.before, strict=True)
    axes = [*[Axis(1, 1, 1, 1, 1, 0)] * 2, *(Axis(*numbers) for numbers in given)]
    return dict(zip("zyx", axes[-3:], strict=True))

"""What every kind of kernel has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from intone.codegen.operands import Operands
from intone.codegen.templates import render
from intone.core import dims
from intone.ir import Value, ops

# A share of a kernel must take longer than handing it to another core, its data included.
_CYCLES_PER_SHARE = 8_000


@dataclass(frozen=True)
class Kernel:
    kind: str  # for the profile
    template: str
    context: Mapping[str, Any]
    operands: Operands
    shares: int = 1  # the most threads that it pays to use
    rows_at_once: int = 0  # on one thread it finishes its rows in order, so many at a time; 0 if it does not

    def text(self, name: str) -> str:
        return render(f"kernels/{self.template}", name=name, operands=self.operands.all, **self.context)


def shares(cycles: float, pieces: int) -> int:
    """For work of roughly this many cycles that can be cut into so many pieces."""
    return max(1, min(pieces, int(cycles / _CYCLES_PER_SHARE)))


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


def geometry(window: ops.Window, x: Value, result: Value) -> dict[str, Axis]:
    """The window over depth, height and width, whatever its own number of axes."""
    sizes = (dims.fixed(value.shape[1:-1]) for value in (x, result))
    own = zip(*sizes, window.kernel, window.strides, window.dilations, window.before, strict=True)
    axes = [*[Axis(1, 1, 1, 1, 1, 0)] * 2, *(Axis(*numbers) for numbers in own)]
    return dict(zip("zyx", axes[-3:], strict=True))

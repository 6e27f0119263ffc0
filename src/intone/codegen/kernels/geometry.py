"""Where the windows of a convolution or a pool lie."""

from dataclasses import dataclass

from intone.codegen.operands import Operands
from intone.codegen.scalars import Size, ceil_div, maximum, minimum
from intone.core.dims import Dim
from intone.ir import Value, ops


@dataclass(frozen=True)
class Axis:
    """A window along one axis of space."""

    size: Dim
    positions: Dim
    kernel: int
    stride: int
    dilation: int
    before: Dim

    @property
    def span(self) -> int:
        """From a window's first tap to its last, both included."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> Dim:
        """The same over all positions, padding included."""
        return (self.positions - 1) * self.stride + self.span

    def in_c(self, operands: Operands) -> dict[str, Size]:
        """For a template. From `first` up to `stop`, the window touches no padding."""
        sizes = {name: operands.size([getattr(self, name)]) for name in (*vars(self), "span", "reach")}
        first = minimum(ceil_div(sizes["before"], self.stride), sizes["positions"])
        room = maximum(sizes["size"] + sizes["before"] + self.stride - self.span, 0)
        stop = maximum(first, minimum(room // self.stride, sizes["positions"]))
        return sizes | {"first": first, "stop": stop}


def geometry(value: Value) -> dict[str, Axis]:
    """The window over depth, height and width, whatever its number of axes."""
    assert isinstance(value.op, ops.Conv | ops.Pool)
    window, sizes = value.op.window, (x.shape[1:-1] for x in (value.inputs[0], value))
    given = zip(*sizes, window.kernel, window.strides, window.dilations, window.before, strict=True)
    axes = [*[Axis(1, 1, 1, 1, 1, 0)] * 2, *(Axis(*numbers) for numbers in given)]
    return dict(zip("zyx", axes[-3:], strict=True))


def geometry_in_c(value: Value, operands: Operands) -> dict[str, dict[str, Size]]:
    return {name: axis.in_c(operands) for name, axis in geometry(value).items()}

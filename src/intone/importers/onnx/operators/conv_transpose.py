"""ConvTranspose, as an ordinary convolution with an output channel for each phase of the stride.

Input i and tap k meet at the position `i * stride + k * dilation`. So the positions of one phase, with one
remainder by the stride, see the same few taps, and no product is spent on zeros between the inputs.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.core.window import Window
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.graph import Tensor
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, imports
from intone.importers.onnx.operators.window import stated_window


@dataclass(frozen=True)
class _Axis:
    size: Dim
    taps: int
    stride: int
    dilation: int
    start: int  # the position of the first result
    count: Dim  # of results

    @property
    def gap(self) -> int:
        """The dilation of the ordinary convolution."""
        return self.dilation // self.stride if self.dilation % self.stride == 0 else 1

    @property
    def table(self) -> Array:
        """[phases, taps of the ordinary convolution]: the tap that each is, or -1 for none."""
        back, phases = np.divmod(np.arange(self.taps) * self.dilation, self.stride)
        table = np.full((self.stride, back[-1] // self.gap + 1), -1)
        table[phases, (back[-1] - back) // self.gap] = np.arange(self.taps)
        return table

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation // self.stride

    @property
    def first(self) -> int:
        """Of the multiples of the stride that the results follow. One of them sees the input, at least."""
        return min(self.start // self.stride, dims.least(self.size) - 1)

    @property
    def stop(self) -> Dim:
        return dims.maximum((self.start + self.count - 1) // self.stride, 0) + 1


@imports("ConvTranspose", limits="1-D to 3-D, with constant weights.")
def conv_transpose(node: OnnxNode) -> Operand:
    x, weights, groups = node.input(0), node.constant(1, "weights"), node.get("group", 1)
    if not 3 <= x.rank <= 5 or weights.ndim != x.rank or len(weights) != x.shape[1] or len(weights) % groups:
        raise UnsupportedError(f"its weights {list(weights.shape)} do not match its input {list(x.shape)}")
    axes, outputs = (
        _axes(node, x.shape[2:], stated_window(node, x, weights.shape[2:])),
        weights.shape[1] * groups,
    )
    blocks = tuple(axis.stride for axis in axes)
    bias = node.constant(2, "bias").reshape(outputs) if node.optional(2) else np.zeros(outputs)
    bias = (np.tile if groups == 1 else np.repeat)(bias, math.prod(blocks))
    seen = [(max(a.first - a.reach, 0), dims.minimum(a.stop, a.size)) for a in axes]
    for index, (start, stop) in enumerate(seen, 2):
        x = node.slice(x, index, start, stop - start)
    before = tuple(start - (a.first - a.reach) for a, (start, _) in zip(axes, seen, strict=True))
    after = tuple(a.stop - stop for a, (_, stop) in zip(axes, seen, strict=True))
    phases = _by_phase(node.input(1).tensor, axes, groups)
    window = Window(
        ops.fixed(phases.shape[2:]), (1,) * len(axes), tuple(axis.gap for axis in axes), before, after
    )
    y = node.emit(ops.Conv(window, groups), x, phases, constant(bias))
    shape = (x.shape[0], outputs, *(axis.count for axis in axes))
    starts = tuple(axis.start - axis.first * axis.stride for axis in axes)
    if y.shape == shape and max(blocks) == 1:
        return y
    return node.emit(ops.Interleave(shape, blocks, starts, phases_first=groups == 1), y)


def _axes(node: OnnxNode, sizes: Shape, window: Window) -> list[_Axis]:
    rank, mode = len(sizes), node.get("auto_pad", "NOTSET")
    extras, wanted = node.get("output_padding") or [0] * rank, node.get("output_shape")
    if min(extras) < 0:
        raise UnsupportedError("its output_padding is negative")
    axes = []
    for i, (size, taps, stride, dilation) in enumerate(
        zip(sizes, window.kernel, window.strides, window.dilations, strict=True)
    ):
        whole = (size - 1) * stride + window.reach[i] + extras[i]
        start, count = window.before[i], whole - window.before[i] - window.after[i]
        if wanted or mode.startswith("SAME"):
            count = wanted[i - rank] if wanted else dims.minimum(size * stride, whole)
            start = dims.maximum(whole - count + int(mode != "SAME_UPPER"), 0) // 2
        ops.require_less(0, count, "its result would be empty")
        axes.append(_Axis(size, taps, stride, dilation, ops.fixed([start])[0], count))
    return axes


def _by_phase(weights: Tensor, axes: list[_Axis], groups: int) -> Operand:
    """From [inputs, outputs of a group, *kernel] to a Conv's weights. Quantized ones keep their grid."""
    rank = len(axes)
    phases, taps = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    order = (0, *phases, 2, 1, *taps) if groups == 1 else (0, 2, *phases, 1, *taps)

    def arranged(array: Array, fill: Literal["constant", "edge"]) -> Array:
        array = array.reshape(groups, -1, *array.shape[1:])
        array = np.pad(array, [(0, 0)] * 3 + [(0, 1)] * rank, fill)
        for i, axis in enumerate(axes):
            array = array.take(axis.table, 3 + 2 * i)
        array = array.transpose(order)
        return array.reshape(-1, *array.shape[-1 - rank :])

    data, grid = arranged(weights.constant, "constant"), weights.grid
    return Operand(
        Tensor.of(data, weights.name, None if grid is None else arranged(grid, "edge")), data.shape
    )

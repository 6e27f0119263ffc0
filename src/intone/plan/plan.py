"""What has been decided about a graph. Lowering adds no choice of its own that costs accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from intone.channels import Array
from intone.encoding import Encoding
from intone.frontend import Node, Tensor
from intone.options import RequantizeMode


@dataclass(frozen=True, eq=False)
class Rounding:
    """A tensor's encoding and its least and greatest code."""

    encoding: Encoding
    low: int
    high: int
    mode: RequantizeMode = "narrow"  # of the requantize that produces it

    @property
    def bits(self) -> int:
        return (self.high - self.low).bit_length()

    def codes(self, reals: Array) -> Array:
        return self.encoding.encode(reals, self.low, self.high)

    def apply(self, reals: Array) -> Array:
        """What is left of float32 numbers after rounding."""
        rounded = self.codes(reals)
        rounded -= self.encoding.zero_point.astype(np.float32)
        rounded *= self.encoding.scale.astype(np.float32)
        return rounded


@dataclass(frozen=True, eq=False)
class Weights:
    """A product's rounded weights. They multiply codes, so the input's scales are folded into them."""

    reads: Rounding
    codes: Array  # [groups, outputs of a group, taps, channels of a group], less their zero points
    scales: Array  # [groups, outputs of a group, slices]
    width: int  # channels in a slice
    bias: Array  # real, one for each output
    bits: int

    def per_code(self) -> Array:
        """What one code of the input adds to each output."""
        return np.asarray(self.codes * by_channel(self.scales, self.width, self.codes.shape[-1]))


def by_channel(per_slice: Array, width: int, depth: int) -> Array:
    """[groups, outputs, slices], laid out to broadcast against a weight matrix."""
    whole = per_slice if per_slice.shape[-1] == 1 else per_slice.repeat(width, -1)[..., :depth]
    return whole[:, :, None]


@dataclass(frozen=True, eq=False)
class Table:
    """A function's value at each code of its input, and at enough codes after the last to interpolate."""

    MOST_SPACING: ClassVar[int] = 128  # codes from one entry of a lookup to the next

    reads: Rounding
    reals: Array


@dataclass(frozen=True, eq=False)
class Plan:
    roundings: Mapping[Tensor, Rounding]
    weights: Mapping[Node, Weights]
    outputs: Mapping[str, Rounding] = field(default_factory=dict)  # those that are not left wide
    code_axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # inputs in a device's layout
    modes: Mapping[Node, RequantizeMode] = field(default_factory=dict)  # for rescaling inside a node
    tables: Mapping[Node, Table] = field(default_factory=dict)
    widened: tuple[str, ...] = ()  # what was raised to 16 bits, in words

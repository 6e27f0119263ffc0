"""What has been decided about a graph. Lowering adds no choice of its own that costs accuracy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.graph import AnyNode, Graph, Tensor
from intone.graph.padding import Padding
from intone.quantization.options import RequantizeMode as RequantizeMode

MOST_INDEX_BITS = 20  # of a function's table


@dataclass(frozen=True)
class PerTokenScale:
    """A step and a zero point for each row, found at run time from its least and its greatest code."""

    bits: int
    symmetric: bool

    @property
    def levels(self) -> int:
        """Steps from the lowest result to the highest."""
        return (1 << self.bits) - 1 - self.symmetric

    def apply(self, codes: Array) -> tuple[Array, Array]:
        """The codes, rounded to their rows' steps; and the steps."""
        low, high = codes.min(-1, keepdims=True, initial=0), codes.max(-1, keepdims=True, initial=0)
        span = 2 * np.maximum(-low, high) if self.symmetric else high - low
        steps = np.maximum(np.ceil(np.rint(span) / self.levels), 1)
        return np.rint(codes / steps) * steps, steps


@dataclass(frozen=True, eq=False)
class QParams:
    """A tensor's encoding and its least and greatest code."""

    encoding: Encoding
    low: int
    high: int
    mode: RequantizeMode = "narrow"  # of the requantize that produces it
    rows: PerTokenScale | None = None  # how the products that read it narrow it further

    @property
    def bits(self) -> int:
        return (self.high - self.low).bit_length()

    @property
    def product_bits(self) -> int:
        """Of the numbers that a product multiplies."""
        return self.rows.bits if self.rows else self.bits

    def codes(self, reals: Array) -> Array:
        return self.encoding.encode(reals, self.low, self.high)

    def apply(self, reals: Array) -> Array:
        """What is left of float32 numbers after rounding."""
        return self.reals(self.codes(reals))

    def reals(self, codes: Array) -> Array:
        """In the place of codes that are held as float32."""
        codes -= self.encoding.zero_point.astype(np.float32)
        codes *= self.encoding.scale.astype(np.float32)
        return codes

    def by_rows(self, reals: Array) -> tuple[Array, Array]:
        """What a product sees of reals that are rounded already, and each row's step in codes."""
        if self.rows is None:
            return reals, np.ones(1)
        scale, zero_point = (x.astype(np.float32) for x in (self.encoding.scale, self.encoding.zero_point))
        codes, steps = self.rows.apply(reals / scale + zero_point)
        return (codes - zero_point) * scale, steps


REALS = QParams(Encoding(1.0), 0, 0)  # what weights read if no scale is folded into them


@dataclass(frozen=True, eq=False)
class Weights:
    """A product's rounded weights. They multiply codes, so the input's scales are folded into them."""

    reads: QParams
    codes: Array  # [groups, outputs of a group, taps, channels of a group], less their zero points
    scales: Array  # [groups, outputs of a group, slices]
    width: int  # channels in a slice
    bias: Array  # real, one for each output
    bits: int

    @property
    def input_scale(self) -> Array:
        return input_scale(self.reads, self.codes)

    def per_code(self) -> Array:
        """What one code of the input adds to each output."""
        return np.asarray(self.codes * by_channel(self.scales, self.width, self.codes.shape[-1]))


def input_scale(reads: QParams, matrix: Array) -> Array:
    return for_matrix(reads.encoding.scale, matrix)


def for_matrix(per_input: Array, matrix: Array) -> Array:
    """A per-channel array of a product's input, laid out to broadcast against a weight matrix."""
    groups, _, _, depth = matrix.shape
    return channels.spread(per_input, groups * depth).reshape(groups, 1, 1, depth)


def by_channel(per_slice: Array, width: int, depth: int) -> Array:
    """[groups, outputs, slices], laid out to broadcast against a weight matrix."""
    whole = per_slice if per_slice.shape[-1] == 1 else per_slice.repeat(width, -1)[..., :depth]
    return whole[:, :, None]


@dataclass(frozen=True, eq=False)
class Embedding:
    """A rounded table: `real = codes * factors * scales`."""

    codes: Array  # [rows, channels]
    factors: Array  # whole numbers, [rows or 1, 1]
    scales: Array  # [channels]
    bits: int


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    qparams: Mapping[Tensor, QParams]
    weights: Mapping[AnyNode, Weights]
    outputs: Mapping[str, QParams] = field(default_factory=dict)  # those that are not left wide
    code_axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # inputs in a device's layout
    modes: Mapping[AnyNode, RequantizeMode] = field(default_factory=dict)  # for rescaling inside a node
    indices: Mapping[AnyNode, QParams] = field(default_factory=dict)  # of each function's table
    embeddings: Mapping[AnyNode, Embedding] = field(default_factory=dict)
    # These multiply reals, since only lowering finds the codes that the node reads.
    real_weights: Mapping[AnyNode, Weights] = field(default_factory=dict)
    prequantized: Collection[Tensor] = ()  # what follows from a model's own quantizers, and is kept exact
    reaches: Mapping[Tensor, float] = field(
        default_factory=dict
    )  # where states and singular functions saturate
    constant_bits: int = 16  # of any other constant, such as an elementwise factor
    calibrated: Mapping[str, tuple[int, int]] = field(
        default_factory=dict
    )  # the codes that each input was made for
    zeroed: Mapping[str, Padding] = field(default_factory=dict)  # outputs that are 0 at padded positions
    widened: tuple[str, ...] = ()  # what got more bits, in words

    @property
    def rounded(self) -> dict[AnyNode, Weights | Embedding]:
        return {**self.weights, **self.real_weights, **self.embeddings}

    @property
    def corrected(self) -> set[AnyNode]:
        """The GEMMs whose biases make up for a mean error."""
        return {node for node, x in self.weights.items() if (x.bias != node.inputs[2].constant).any()}

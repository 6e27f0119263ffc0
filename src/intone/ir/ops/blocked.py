"""Weights of 4 or 8 bits with a multiplier for each group, which stay packed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array, Ints
from intone.core.dims import Shape
from intone.ir.interval import Interval
from intone.ir.ops.block_float import LIMIT, MOST_TERMS, WIDE, check_rows, narrowed, shifted
from intone.ir.value import Operator, Value, require

PANEL = 32  # outputs that lie side by side
_WEIGHTS_AT_ONCE = 1 << 19  # that the interpreter unpacks


@dataclass(frozen=True, eq=False)
class BlockWeights:
    """A matrix [outputs, depth]. A weight is its signed code times its group's multiplier.

    The layout is the one that kernels read, on every target. A word of four bytes has neighbouring codes of
    one output: the even ones in its first two bytes, the odd ones in the others, least significant first.
    """

    codes: Ints  # bytes [panels, groups, words of a group, PANEL, 4]
    multipliers: Ints  # [panels, groups, PANEL]
    scales: Ints  # [outputs]
    bits: int
    depth: int

    @staticmethod
    def packing(codes: Array, multipliers: Array, bits: int, group: int) -> tuple[Array, Array]:
        """The first two fields, from codes [outputs, depth] and multipliers [outputs, groups]."""
        spare, groups, fields = -len(codes) % PANEL, multipliers.shape[1], 16 // bits
        codes = np.pad(codes.astype(np.int8), ((0, spare), (0, groups * group - codes.shape[1])))
        parts = codes.view(np.uint8).reshape(-1, PANEL, groups, group * bits // 32, fields, 2)
        parts = parts.transpose(0, 2, 3, 1, 5, 4)
        data = parts if bits == 8 else parts[..., ::2] & 15 | parts[..., 1::2] << 4
        by_panel = np.pad(multipliers.astype(np.int8), ((0, spare), (0, 0))).reshape(-1, PANEL, groups).mT
        return np.ascontiguousarray(data).reshape(*data.shape[:4], 4), np.ascontiguousarray(by_panel)

    @property
    def outputs(self) -> int:
        return len(self.scales)

    @property
    def group(self) -> int:
        return int(self.codes.shape[2]) * 32 // self.bits

    @property
    def largest(self) -> int:
        """No weight's magnitude is greater, whatever the codes are."""
        return max(-int(self.multipliers.min()), int(self.multipliers.max()), 1) << self.bits - 1

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.multipliers.size + 4 * self.outputs

    def __post_init__(self) -> None:
        """A file has each array in the least type that holds it."""
        require(
            Interval(self.multipliers.min(), self.multipliers.max()).fits("int8"), "a multiplier is too wide"
        )
        object.__setattr__(self, "multipliers", np.ascontiguousarray(self.multipliers, np.int8))
        object.__setattr__(self, "codes", np.ascontiguousarray(self.codes))

    def check(self) -> None:
        codes, problem = self.codes, "its weights are malformed"
        require(self.bits in (4, 8) and codes.dtype == np.uint8 and codes.ndim == 5, problem)
        require(self.scales.ndim == 1 and 1 <= self.depth <= MOST_TERMS and 0 < self.group <= 256, problem)
        blocks = -(-self.outputs // PANEL), -(-self.depth // self.group)
        require(codes.shape == (*blocks, codes.shape[2], PANEL, 4), problem)
        require(self.multipliers.shape == (*blocks, PANEL), problem)
        require(self.scales.min() >= 0 and int(self.scales.max()) < 2**31, problem)

    def unpacked(self, panels: slice | Array) -> Array:
        """[panels, PANEL, depth], in 16 bits."""
        halves = np.ascontiguousarray(self.codes[panels]).view("<i2").transpose(0, 3, 1, 2, 4)
        fields = [halves << above >> 16 - self.bits for above in range(16 - self.bits, -1, -self.bits)]
        codes = np.stack(fields, -2).reshape(*halves.shape[:3], self.group)
        weights: Array = codes * self.multipliers[panels].mT[..., None]
        return weights.reshape(*halves.shape[:2], -1)[..., : self.depth]


@dataclass(frozen=True, eq=False)
class Blocked(Operator):
    weights: BlockWeights
    shift: int

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        return WIDE


@dataclass(frozen=True, eq=False)
class BlockMatMul(Blocked):
    """`[rows, depth]` by the weights. Each row is narrowed by itself, so it does not depend on the others.

    codes, exponent = narrowed(x, budget)
    y = shifted(round(codes @ weights * scales / 2**32), exponent - shift)
    """

    name = "block_matmul"
    is_product = True
    budget: int

    def shape(self, inputs: Sequence[Value]) -> Shape:
        self.weights.check()
        check_rows(inputs[0], self.weights.depth)
        require(inputs[0].rank == 2 and abs(self.shift) <= 62, "it needs a matrix, and a shift of up to 62")
        most = (self.budget + self.weights.depth) * self.weights.largest
        require(self.budget >= 1 and most < 2**31, "its sums can overflow 32 bits")
        return inputs[0].shape[0], self.weights.outputs

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        weights, (codes, exponent) = self.weights, narrowed(arrays[0], self.budget)
        count, x = -(-_WEIGHTS_AT_ONCE // (PANEL * weights.depth)), codes.astype(np.float64)  # it is exact
        parts = (weights.unpacked(slice(at, at + count)) for at in range(0, len(weights.codes), count))
        sums = np.hstack([x @ part.reshape(-1, weights.depth).astype(np.float64).T for part in parts])
        scaled = sums[:, : weights.outputs].astype(np.int64) * weights.scales.astype(np.int64)
        return shifted((scaled + 2**31) >> 32, exponent - self.shift)

    def steps(self, inputs: Sequence[Value]) -> int:
        return self.weights.depth


@dataclass(frozen=True, eq=False)
class BlockGather(Blocked):
    """The rows of the weights that its input names: `round(weights * scales / 2**shift)`, saturated."""

    name = "block_gather"

    def shape(self, inputs: Sequence[Value]) -> Shape:
        self.weights.check()
        (ids,), count = inputs, self.weights.outputs
        inside = ids.range.least >= 0 and ids.range.most < count
        require(inside, f"indices in {ids.range} can be out of bounds on an axis of {count}")
        require(ids.rank == 1 and 0 <= self.shift <= 62, "it needs a list, and a shift within [0, 62]")
        return ids.shape[0], self.weights.depth

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        (ids,), half = arrays, 1 << self.shift >> 1
        rows = self.weights.unpacked(ids // PANEL)[np.arange(len(ids)), ids % PANEL]
        scaled = rows * self.weights.scales[ids, None].astype(np.int64)
        return np.asarray(np.clip((scaled + half) >> self.shift, -LIMIT, LIMIT))

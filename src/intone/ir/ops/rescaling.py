"""From one scale to another: by a multiplier and a shift, by a table, or by comparisons."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from intone.core import channels
from intone.core.channels import Array, Ints
from intone.ir.interval import Interval, exact
from intone.ir.ops.elementwise import Elementwise
from intone.ir.value import Value, require

Ties = Literal["up", "even", "away"]  # away from zero
MOST_LIMITS = 1023


def rounding_nudge(scaled: Array, shift: Array, ties: Ties) -> Array:
    """What to add to `scaled` so that shifting it right, which rounds down, rounds to nearest."""
    half: Array = (1 << shift) >> 1
    if ties == "up":
        return half
    rounds = np.minimum(shift, 1)
    if ties == "away":
        return np.asarray(half - rounds * (scaled < 0))
    return np.asarray(half - rounds + ((scaled >> shift) & rounds))


def _check_constants(arrays: Sequence[Array], x: Value) -> None:
    require(channels.all_fit(arrays, x.shape), "its constants do not match its input")


@dataclass(frozen=True, eq=False)
class Requantize(Elementwise):
    """One rounding, with constants that are per-channel arrays:

    scaled = (clamp(x, lo, hi) - origin) * multiplier + offset
    y = clamp(round(scaled / 2**shift, ties) + zero_point, y_min, y_max)
    """

    name = "requantize"
    lo: Ints
    hi: Ints
    origin: Ints
    multiplier: Ints
    offset: Ints
    shift: Ints
    zero_point: Ints
    y_min: Ints
    y_max: Ints
    ties: Ties = "up"

    def __post_init__(self) -> None:
        for name, array in self.constants.items():
            object.__setattr__(self, name, channels.compact(np.array(array, np.int64)))

    @property
    def constants(self) -> dict[str, Array]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.name != "ties"}

    @property
    def axis(self) -> int | None:
        return channels.axis_of(*self.constants.values())

    def moved(self, move: Callable[[Array], Array | None]) -> "Requantize | None":
        """The same function for a moved tensor, or None if its constants cannot follow."""
        moved = [array for array in map(move, self.constants.values()) if array is not None]
        if len(moved) < len(self.constants) or len(channels.long_axes(*moved)) > 1:
            return None
        return Requantize(**dict(zip(self.constants, moved, strict=True)), ties=self.ties)

    def stages(self, x: Array) -> dict[str, Array]:
        """Every intermediate, in int64 or in Python's integers, as `x` is."""
        k = {name: array.astype(x.dtype) for name, array in self.constants.items()}
        clamped = np.minimum(np.maximum(x, k["lo"]), k["hi"])
        difference = clamped - k["origin"]
        product = difference * k["multiplier"]
        scaled = product + k["offset"]
        nudged = scaled + rounding_nudge(scaled, k["shift"], self.ties)
        rounded = (nudged >> k["shift"]) + k["zero_point"]
        result = np.minimum(np.maximum(rounded, k["y_min"]), k["y_max"])
        return {
            "difference": difference,
            "product": product,
            "scaled": scaled,
            "nudged": nudged,
            "rounded": rounded,
            "result": result,
        }

    def stage_bounds(self, x: Interval) -> dict[str, Interval]:
        """Each stage is monotone in `x`, so the ends of its range give the stage's."""
        x = x if self.axis is None else x.on(self.axis)
        first, last = self.stages(x.low), self.stages(x.high)
        return {name: Interval.spanning(first[name], last[name]) for name in first}

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        _check_constants(list(self.constants.values()), inputs[0])
        require((self.lo <= self.hi).all() and (self.y_min <= self.y_max).all(), "a clamp is empty")
        require(self.shift.min() >= 0 and self.shift.max() <= 62, "a shift is not within [0, 62]")
        stages = self.stage_bounds(inputs[0].range)
        for name, interval in stages.items():
            interval.checked(f'the step "{name}"')
        return stages["result"]

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return self.stages(arrays[0])["result"]


@dataclass(frozen=True, eq=False)
class Lookup(Elementwise):
    """`table[x]`. The lowest `fraction_bits` of `x` interpolate towards the next entry; ties go up."""

    name = "lookup"
    table: Ints
    fraction_bits: int = 0

    def rise(self) -> int:
        """The largest magnitude that interpolating reaches before it shifts."""
        steps = np.abs(np.diff(exact(self.table)))
        return (int(steps.max(initial=0)) + 1) << self.fraction_bits

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        require(self.table.ndim == 1 and 0 <= self.fraction_bits <= 30, "its table is malformed")
        x = inputs[0].range
        first, last = x.least >> self.fraction_bits, (x.most >> self.fraction_bits) + (self.fraction_bits > 0)
        size = self.table.size
        require(first >= 0 and last < size, f"the range {x} indexes out of bounds in a table of {size}")
        if self.fraction_bits:
            Interval(-self.rise(), self.rise()).checked("the interpolation")
        return Interval(self.table[first : last + 1].min(), self.table[first : last + 1].max())

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        table, bits = self.table.astype(np.int64), self.fraction_bits
        index, fraction = arrays[0] >> bits, arrays[0] & ((1 << bits) - 1)
        if not bits:
            return table.take(index)
        rise = (table[index + 1] - table[index]) * fraction
        return np.asarray(table[index] + ((rise + (1 << (bits - 1))) >> bits))


@dataclass(frozen=True, eq=False)
class Threshold(Elementwise):
    """`start + direction * count`, where `count` is how many of the limits `x` reaches.

    `limits` is a stack of per-channel arrays. A direction is 1 or -1.
    """

    name = "threshold"
    limits: Ints
    start: Ints
    direction: Ints

    def transposed(self, order: Sequence[int]) -> "Threshold":
        limits = np.stack([channels.transposed(limit, order) for limit in self.limits])
        return Threshold(limits, *(channels.transposed(x, order) for x in (self.start, self.direction)))

    def bounds(self, inputs: Sequence[Value]) -> Interval:
        require(self.limits.ndim >= 2 and len(self.limits) <= MOST_LIMITS, "its limits are malformed")
        arrays = (self.limits[0], self.start, self.direction)
        _check_constants(arrays, inputs[0])
        require(np.isin(self.direction, (1, -1)).all(), "a direction is not 1 or -1")
        x = inputs[0].range.on(channels.axis_of(*arrays))
        return Interval.spanning(*(exact(self.start) + exact(self._change(end)) for end in (x.low, x.high)))

    def evaluate(self, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return np.asarray(self.start + self._change(arrays[0]))

    def steps(self, inputs: Sequence[Value]) -> int:
        return len(self.limits)

    def _change(self, x: Array) -> Array:
        return np.asarray(
            sum(((x >= limit) for limit in self.limits), np.zeros(1, np.int64)) * self.direction
        )

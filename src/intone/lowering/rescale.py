"""The constants of a requantize that takes codes from one encoding to another."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.ir import Interval, ops
from intone.ir.interval import exact

_NARROW_ERROR = 0.25  # of a code
_LEAST_MULTIPLIER_BITS, _MOST_MULTIPLIER_BITS = 16, 31
_LONG_BITS = 38  # of an input that leaves a multiplier 24


def _integers(reals: Array) -> Array:
    return np.asarray(np.frompyfunc(int, 1, 1)(np.rint(reals)), object)


@dataclass(frozen=True)
class Rescaling:
    """`y = clamp(ratio * (x - origin) + start, low, high)`, for `x` clamped to [lo, hi]."""

    lo: Array
    hi: Array
    origin: Array
    ratio: Array
    start: Array
    low: int
    high: int

    @staticmethod
    def between(x: Interval, source: Encoding, target: Encoding, low: int, high: int) -> "Rescaling":
        """`lo` and `hi` cut off what would saturate anyway, which leaves a short product."""
        axis = source.axis if target.axis is None else target.axis
        x, ratio = x if axis is None else x.on(axis), source.scale / target.scale
        # Where one code from the zero point saturates, a larger ratio changes nothing.
        saturating = 2.0 * (high - low + np.abs(target.zero_point - low) + 1)
        ratio = np.where(source.zero_point % 1 == 0, np.minimum(ratio, saturating), ratio)

        def reaching(code: float, outwards: np.ufunc) -> Array:
            point = outwards((code - target.zero_point) / ratio + source.zero_point)
            return np.asarray(
                np.minimum(np.maximum(_integers(np.clip(point, -(2.0**63), 2.0**63)), x.low), x.high)
            )

        lo, hi = reaching(low, np.floor), reaching(high, np.ceil)
        origin = (lo + hi) // 2
        start = (origin.astype(np.float64) - source.zero_point) * ratio + target.zero_point
        # A channel that cannot change needs no multiplier, however far its scale is from the others'.
        ratio = np.where(lo == hi, 1.0, ratio)
        return Rescaling(
            lo, hi, origin, ratio, np.where(lo == hi, np.clip(start, low, high), start), low, high
        )

    @property
    def reach(self) -> Array:
        """The largest distance of `x` from the origin."""
        return np.asarray((self.hi - self.origin).astype(np.float64))

    def _longest_shift(self, bits: int) -> Array:
        """At which the product and the scaled result both fit so many signed bits."""
        extent = self.reach * self.ratio + np.abs(self.start) + 2
        by_multiplier = _MOST_MULTIPLIER_BITS - np.log2(self.ratio * (1 + 2**-28))
        return np.asarray(
            np.floor(np.minimum(bits - 1 - np.log2(extent), np.minimum(by_multiplier, bits - 2)))
        )

    def _at(self, shift: Array) -> ops.Requantize:
        unit = 2.0**shift
        multiplier, offset = _integers(self.ratio * unit), _integers(self.start * unit)
        zero, low, high = map(exact, (0, self.low, self.high))
        return ops.Requantize(
            self.lo, self.hi, self.origin, multiplier, offset, _integers(shift), zero, low, high
        )

    def narrow(self, x: Interval) -> ops.Requantize | None:
        """With a product of 32 bits, if the multiplier's rounding then moves no result by a quarter code.

        Where the result is finer than `x`, that is a quarter of a code of `x`.
        """
        longest = self._longest_shift(32)
        for shift in (longest.min(keepdims=True), longest):  # one shift for all channels is cheaper
            if self._is_precise(shift):
                op = self._at(shift)
                if all(stage.fits("int32") for stage in op.stage_bounds(x).values()):
                    return op
        return None

    def _is_precise(self, shift: Array) -> bool:
        scaled = self.ratio * 2.0**shift
        error = (np.abs(np.rint(scaled) - scaled) * self.reach + 0.5) / 2.0**shift
        return bool(shift.min() >= 0 and (error < _NARROW_ERROR * np.maximum(self.ratio, 1)).all())

    def upper_half(self) -> ops.Requantize | None:
        """With a shift of up to 32, which is the cheapest for a 64-bit product, if that is as precise."""
        shift = np.minimum(self._longest_shift(63).min(keepdims=True), 32)
        return self._at(shift) if self._is_precise(shift) else None

    def wide(self) -> ops.Requantize:
        """With the longest multiplier, up to 31 bits, whose product fits 64."""
        return self._at(np.maximum(self._longest_shift(63), 0))

    def excess_bits(self) -> Array:
        """How many `x` must lose for its product to have room for a precise multiplier."""
        multiplier = self.ratio * 2.0 ** np.maximum(self._longest_shift(63), 0)
        is_rough = (
            (multiplier % 1 > 0) & (multiplier < 2**_LEAST_MULTIPLIER_BITS) & (self.reach > 2**_LONG_BITS)
        )
        return np.where(is_rough, np.ceil(np.log2(np.maximum(self.reach, 1))) - _LONG_BITS, 0)

    def _exact(self) -> ops.Requantize | None:
        """With the shortest shift at which no constant is rounded, if any. Only then is a tie sure."""
        shift, longest = np.zeros(np.broadcast(self.ratio, self.start).shape), self._longest_shift(63)
        while (is_rounded := ((self.ratio * 2.0**shift) % 1 + (self.start * 2.0**shift) % 1) > 0).any():
            shift = shift + is_rounded
            if (shift > np.minimum(longest, 31)).any():
                return None
        return self._at(np.maximum(shift, 1)) if longest.min() >= 1 else None

    def to_even(self, zero_point: Array) -> ops.Requantize:
        """Ties go to even results, before this much of the zero point is added."""
        moved = dataclasses.replace(self, start=self.start - zero_point)
        op = moved._exact() or moved.wide()
        can_tie = (
            (moved.ratio * 2.0 ** np.minimum(op.shift, 31) % 1 == 0) & (op.shift > 0) & (self.lo < self.hi)
        )
        return dataclasses.replace(
            op, zero_point=_integers(zero_point), ties="even" if can_tie.any() else "up"
        )

    def rounding_down(self, addend: float, less_a_hair: bool) -> ops.Requantize:
        """`floor(y + addend)`. What the constants' rounding cannot tell from a step counts as on it."""
        op = self._exact()
        doubt = 0 if op else _integers(self.reach // 2 + 1)
        op = op or self.wide()
        change = _integers((addend - 0.5) * 2.0**op.shift) + (-doubt - 1 if less_a_hair else doubt)
        return dataclasses.replace(op, offset=exact(op.offset) + change)

    def by_shift(self) -> ops.Requantize | None:
        """With the multiplier 1, if each ratio is a power of two and at most 1."""
        shift = -np.log2(self.ratio)
        whole = np.abs(shift - np.rint(shift)).max() < 1e-9 and shift.min() > -0.5
        return (
            self._at(np.rint(shift))
            if whole and shift.max() + np.log2(np.abs(self.start).max() + 2) < 62
            else None
        )

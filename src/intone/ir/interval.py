"""Ranges of values, in Python's integers, which cannot wrap."""

import contextlib
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from intone.core import channels
from intone.core.channels import Array
from intone.errors import VerificationError

STORAGE_TYPES = tuple(map(np.dtype, ("uint8", "int8", "int16", "uint16", "int32", "int64")))
MOST_CHANNELS = 1 << 16  # a longer axis gets one range, which keeps the proof quick


def exact(values: ArrayLike) -> Array:
    """An array of Python integers."""
    array = np.array(values, ndmin=1) if isinstance(values, np.ndarray | np.generic) else None
    return np.array(values, object, ndmin=1) if array is None else array.astype(object)


def _stored(values: ArrayLike) -> Array:
    """Many of Python's integers take five times the memory of NumPy's."""
    numbers = channels.compact(exact(values))
    with contextlib.suppress(OverflowError):
        return numbers.astype(np.int64) if numbers.size > 1 else numbers
    return numbers


@dataclass(frozen=True, eq=False, init=False)
class Interval:
    """The least and the greatest value, both included, of a tensor or of each of its channels."""

    _low: Array
    _high: Array

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        object.__setattr__(self, "_low", _stored(low))
        object.__setattr__(self, "_high", _stored(high))

    @property
    def low(self) -> Array:
        return self._low.astype(object, copy=False)

    @property
    def high(self) -> Array:
        return self._high.astype(object, copy=False)

    @staticmethod
    def of(array: Array) -> "Interval":
        """The range of known numbers: one for each, if they lie along one axis."""
        if len(channels.long_axes(array)) <= 1 and array.size <= MOST_CHANNELS:
            return Interval(array, array)
        return Interval(array.min(), array.max())

    @staticmethod
    def spanning(*ends: Array) -> "Interval":
        return Interval(reduce(np.minimum, ends), reduce(np.maximum, ends))

    @cached_property
    def least(self) -> int:
        return int(self._low.min())

    @cached_property
    def most(self) -> int:
        return int(self._high.max())

    @property
    def magnitude(self) -> int:
        return max(-self.least, self.most)

    @property
    def axis(self) -> int | None:
        return channels.axis_of(self.low, self.high)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The smallest type that stores every value."""
        return next(dtype for dtype in STORAGE_TYPES if self.fits(dtype))

    def fits(self, dtype: np.dtype[Any] | str) -> bool:
        limits = np.iinfo(dtype)
        return bool(limits.min <= self.least and self.most <= limits.max)

    def whole(self) -> "Interval":
        """One range for all channels."""
        return Interval(self.least, self.most)

    def on(self, axis: int | None) -> "Interval":
        """This range if its channels lie along `axis`, else one range for all."""
        return self if self.axis in (None, axis) else self.whole()

    def including(self, values: ArrayLike) -> "Interval":
        points = exact(values)
        limits = self if points.size == 1 else self.on(channels.axis_of(points))
        return Interval.spanning(limits.low, limits.high, points)

    def checked(self, what: str) -> "Interval":
        if not self.fits("int64"):
            raise VerificationError(f"{what} can overflow: its range {self} does not fit 64 bits")
        return self

    def __str__(self) -> str:
        return f"[{self.least}, {self.most}]"

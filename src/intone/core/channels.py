"""Per-channel arrays: one number for a whole tensor, or one for each position along one axis.

Scales, zero points, ranges and requantize constants all have this form. Such an array has the
shape (1,), or the tensor's rank with a single axis longer than 1, so it broadcasts as it is.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Ints = NDArray[np.signedinteger[Any] | np.unsignedinteger[Any]]
Reals = NDArray[np.float64]

_LONGEST_PERIOD = 1 << 21  # bounds the work that a reshape in an untrusted file can ask for


def long_axes(*arrays: Array) -> list[int]:
    """The axes along which any of the arrays has more than one entry."""
    return sorted({axis for array in arrays for axis, size in enumerate(array.shape) if size > 1})


def axis_of(*arrays: Array) -> int | None:
    """The channel axis that the arrays share, or None if each is a single number."""
    axes = long_axes(*arrays)
    return axes[-1] if axes else None


def along(values: ArrayLike, axis: int, rank: int) -> Array:
    """Lay a list of numbers along one axis."""
    shape = [1] * rank
    shape[axis] = -1
    return compact(np.reshape(values, shape))


def compact(array: Array) -> Array:
    """Drop every axis along which nothing changes."""
    for axis in long_axes(array):
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array.reshape(1) if array.size == 1 else array


def spread(array: Array, count: int) -> Array:
    """One entry for each of `count` channels, as a vector."""
    return np.broadcast_to(array.reshape(-1), (count,))


def brief(array: Array) -> str:
    """The one number, or the least and the greatest."""
    ends = (f"{end:.4g}" if array.dtype.kind == "f" else str(end) for end in (array.min(), array.max()))
    return "..".join(dict.fromkeys(ends))


def fits(array: Array, shape: Sequence[object]) -> bool:
    """Whether `array` is a per-channel array for a tensor of this shape."""
    if array.shape == (1,):
        return True
    axes = long_axes(array)
    if array.ndim != len(shape) or len(axes) != 1:
        return False
    return bool(array.size == shape[axes[0]])


def all_fit(arrays: Sequence[Array], shape: Sequence[object]) -> bool:
    """Whether they are per-channel arrays for a tensor of this shape, along one and the same axis."""
    return all(fits(array, shape) for array in arrays) and len(long_axes(*arrays)) <= 1


def transposed(array: Array, order: Sequence[int]) -> Array:
    return array if array.size == 1 else array.transpose(order)


def sliced(array: Array, starts: Sequence[Any], sizes: Sequence[Any], strides: Sequence[int]) -> Array | None:
    """The array of a slice, or None where the lengths decide which channels that has."""
    axis = axis_of(array)
    if axis is None:
        return array
    if not (isinstance(starts[axis], int) and isinstance(sizes[axis], int)):
        return None
    return compact(array.take(starts[axis] + strides[axis] * np.arange(sizes[axis]), axis))


def joined(parts: Sequence[Array], sizes: Sequence[Any], axis: int, rank: int) -> Array | None:
    """The array of a concatenation, or None where it would vary along two axes or an open one."""
    first = parts[0]
    if axis not in long_axes(*parts) and all(np.array_equal(part, first) for part in parts):
        return first
    if long_axes(*parts) not in ([], [axis]) or not all(isinstance(size, int) for size in sizes):
        return None
    return along(np.concatenate([spread(p, n) for p, n in zip(parts, sizes, strict=True)]), axis, rank)


def reshaped(array: Array, old: Sequence[Any], new: Sequence[Any]) -> Array | None:
    """The same numbers for a reshaped tensor, or None where no one axis can hold them."""
    axis = axis_of(array)
    if axis is None:
        return array
    if not all(isinstance(size, int) for size in old[axis:]):
        return None
    values, old_step, new_step = array.reshape(-1), math.prod(old[axis + 1 :]), 1
    for candidate in reversed(range(len(new))):
        size = new[candidate]
        if not isinstance(size, int):
            break
        # Both patterns repeat, so one common period decides whether they agree.
        period, step = math.lcm(old_step * values.size, new_step * size), math.gcd(old_step, new_step)
        if size > 1 and period // step <= _LONGEST_PERIOD:
            flat = np.arange(0, period, step)
            moved = values[np.arange(size) * new_step // old_step % values.size]
            if (moved[flat // new_step % size] == values[flat // old_step % values.size]).all():
                return along(moved, candidate, len(new))
        new_step *= size
    return None

"""Finding that an input's values come from 8-bit numbers, such as pixels, and so can be encoded exactly."""

from collections.abc import Iterable

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding

_STEPS = 255
_LEAST_LEVELS = 48  # fewer values could lie on a grid by chance, or be a coarse part of a finer one
_TOLERANCE = 0.01  # of a step


def find_lattice(chunks: Iterable[Array], axis: int | None) -> Encoding | None:
    """An encoding with the codes 0 to 255 that loses nothing of these samples, if there is one."""
    seen: list[Array] = []
    for chunk in chunks:
        rows = chunk.reshape(1, -1) if axis is None else np.moveaxis(chunk, axis + 1, 0)
        seen = [np.union1d(old, row) for old, row in zip(seen or list(rows), rows, strict=True)]
        if max(map(len, seen)) > _STEPS + 1:
            return None
    if shared := _fit(np.unique(np.concatenate(seen))):
        return Encoding(*shared)
    fits = [fit for fit in map(_fit, seen) if fit]
    if axis is None or len(fits) < len(seen):
        return None
    return Encoding(*(channels.along(numbers, axis, chunk.ndim - 1) for numbers in zip(*fits, strict=True)))


def _fit(values: Array) -> tuple[float, float] | None:
    """The scale and the zero point for one sorted set of values."""
    if not _LEAST_LEVELS <= len(values) <= _STEPS + 1:
        return None
    values, gaps = values.astype(np.float64), np.diff(values)
    codes = np.r_[0, np.cumsum(np.rint(gaps / gaps.min()))]
    if codes[-1] > _STEPS:
        return None
    scale, start = np.polyfit(codes, values, 1)
    if np.abs(start + scale * codes - values).max() > _TOLERANCE * scale:
        return None
    zero = -start / scale
    zero = np.rint(zero) if abs(zero - np.rint(zero)) < _TOLERANCE else zero
    # Where the samples leave codes unused, assume that the grid starts at zero if it can; else centre them.
    spare = _STEPS - codes[-1]
    return float(scale), float(
        zero + (-zero if zero == np.rint(zero) and 0 <= -zero <= spare else spare // 2)
    )

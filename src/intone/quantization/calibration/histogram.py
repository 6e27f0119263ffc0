"""A histogram for each channel, whose bins narrow towards zero.

Bin edges are fourth powers, up to the channel's largest magnitude. So the bulk of the values stays
resolved beside an outlier a thousand times larger, and the tail still has bins of 3%.
"""

from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array

_SIDE = 128  # bins on each side of the middle one, which holds the zeros
BINS = 2 * _SIDE + 1
_STEPS = np.r_[np.arange(-_SIDE, 1), np.arange(_SIDE + 1)] / _SIDE
_EDGES = np.sign(_STEPS) * _STEPS**4


def count(values: Array, reach: Array) -> Array:
    """[channels, BINS] for `values` [..., channels, after]; `reach` is each channel's largest magnitude."""
    scaled = np.abs(values)
    scaled /= np.maximum(reach, np.finfo(np.float32).tiny).astype(np.float32)[:, None]
    np.sqrt(np.sqrt(scaled, out=scaled), out=scaled)
    scaled *= _SIDE
    np.minimum(np.ceil(scaled, out=scaled), _SIDE, out=scaled)
    bins = np.copysign(scaled, values, out=scaled).astype(np.intp)
    bins += (np.arange(len(reach)) * BINS + _SIDE)[:, None]
    return np.bincount(bins.ravel(), minlength=len(reach) * BINS).reshape(-1, BINS)


@dataclass(frozen=True)
class Bins:
    """The bins that hold anything, as flat arrays. Values are taken as even within a bin."""

    channel: Array
    left: Array
    right: Array
    counts: Array

    @staticmethod
    def of(counts: Array, low: Array, high: Array) -> "Bins":
        channel, position = np.nonzero(counts)
        reach = np.maximum(-low, high)[channel]
        left, right = (
            np.clip(_EDGES[position + side] * reach, low[channel], high[channel]) for side in (0, 1)
        )
        return Bins(channel, left, right, counts[channel, position].astype(np.float64))

    @property
    def centres(self) -> Array:
        return np.asarray((self.left + self.right) / 2)

    def quantile(self, share: float) -> float:
        order = np.argsort(self.centres, kind="stable")
        reached = np.cumsum(self.counts[order])
        at = min(int(np.searchsorted(reached, share * reached[-1])), len(order) - 1)
        beyond = (reached[at] - share * reached[-1]) / self.counts[order[at]]
        return float(self.right[order[at]] - beyond * (self.right - self.left)[order[at]])

    def magnitudes(self, bins: int, reach: float) -> Array:
        """The values other than zero, by magnitude, in even bins up to `reach`."""
        points = np.linspace(self.left, self.right, 32)
        weights = np.broadcast_to(self.counts * (self.centres != 0) / len(points), points.shape)
        return np.histogram(np.abs(points), bins, (0, reach), weights=weights)[0]

"""The mean and the covariance of the terms that a product sums, in codes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.quantization.calibration.im2col import NOTHING, GemmNode, Total, patches, weight_matrix
from intone.quantization.plan import QParams, input_scale

_MOST_TERMS = 3072  # in one block; beyond it, correlations between blocks are ignored
_LEAST_TERMS = 32
_ENTRIES_PER_WEIGHT = 8  # of all blocks together, once those are larger than one of the most terms
_ROWS_PER_TERM = 4  # more positions than this barely improve the estimate
_LEAST_ROWS = 4096
_MOST_VALUES, _FEWEST_ROWS = 1 << 26, 256  # of all the rows that are kept


@dataclass(frozen=True)
class Moments:
    mean: Array  # [groups, terms]
    blocks: list[Array]  # [groups, terms of a block, the same], along the covariance's diagonal
    rows: int  # from which the covariance was estimated
    step_power: float = 1.0  # the mean square of the rows' steps, in codes


@dataclass(frozen=True)
class Seen:
    """Of one chunk, in reals."""

    total: Total
    patches: Array
    step_power: float


@dataclass(frozen=True)
class Sampling:
    """Which of a product's positions are kept for its covariance."""

    node: GemmNode
    reads: QParams
    width: int  # of a block
    share: float

    @staticmethod
    def of(node: GemmNode, reads: QParams, count: int, covariance: bool) -> "Sampling":
        """For `count` positions in all."""
        groups, outputs, taps, depth = weight_matrix(node).shape
        terms = taps * depth
        widest = max(_MOST_TERMS**2 // (groups * terms), _ENTRIES_PER_WEIGHT * outputs, _LEAST_TERMS)
        blocks = -(-terms // min(widest, _MOST_TERMS))
        width = -(-terms // (2 * blocks)) * 2  # even, so that pairs stay together
        affordable = max(_MOST_VALUES // (groups * terms), _FEWEST_ROWS)
        rows = min(max(_LEAST_ROWS, _ROWS_PER_TERM * width), affordable)
        return Sampling(node, reads, width, min(1.0, rows / count) * covariance)

    def look(self, sized: GemmNode, chunk: Array, seed: Array) -> Seen:
        seen, steps = self.reads.by_rows(chunk)
        total = Total.of(sized, seen)
        rows = np.flatnonzero(np.random.default_rng(seed).random(total.rows * bool(self.share)) < self.share)
        return Seen(total, patches(sized, seen, rows), float(np.square(steps).mean()))

    def moments(self, chunks: Iterable[Seen], centred: bool) -> Moments:
        """A bias that is corrected takes the mean."""
        seen, matrix = list(chunks), weight_matrix(self.node)
        scale = np.tile(input_scale(self.reads, matrix)[:, 0, 0], matrix.shape[2])
        total = sum((chunk.total for chunk in seen), NOTHING)
        mean, power = total.mean / scale, sum(x.step_power * x.total.rows for x in seen) / total.rows
        blocks, rows = [], sum(chunk.patches.shape[2] for chunk in seen)
        for start in range(0, mean.shape[1] if self.share else 0, self.width):
            span = slice(start, start + self.width)
            x = np.concatenate([chunk.patches[:, span] for chunk in seen], 2)
            x /= scale[:, span, None].astype(np.float32)
            if centred:
                x -= x.sum(2, keepdims=True) / max(rows, 1)
            blocks.append(x @ x.mT / np.float32(max(rows, 1)))
        return Moments(mean, blocks, rows, power)

"""The mean and the covariance of the terms that a product sums, in codes."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.quantization.calibration.im2col import NOTHING, GemmNode, Total, patches, weight_matrix

_MOST_TERMS = 4608  # in one block; beyond it, correlations between blocks are ignored
_LEAST_TERMS = 512  # groups share the most, but each gets blocks of this size
_ROWS_PER_TERM = 8  # more positions than this barely improve the estimate
_LEAST_ROWS = 8192
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Moments:
    mean: Array  # [groups, terms]
    blocks: list[Array]  # [groups, terms of a block, the same], along the covariance's diagonal
    rows: int  # from which the covariance was estimated


def measure(
    node: GemmNode, chunks: Iterable[tuple[GemmNode, Array]], count: int, covariance: bool, centred: bool
) -> Moments:
    """`chunks` hold the input's codes less their zero points, for `count` positions in all.

    A bias that is corrected takes the mean.
    """
    groups, _, taps, depth = weight_matrix(node).shape
    terms, total = taps * depth, NOTHING
    width = max(_MOST_TERMS // groups // 2 * 2, _LEAST_TERMS)  # even, so that pairs stay together
    share = min(1.0, max(_LEAST_ROWS, _ROWS_PER_TERM * min(terms, width)) / count)
    spans = [slice(start, min(start + width, terms)) for start in range(0, terms * covariance, width)]
    blocks = [np.zeros((groups, span.stop - span.start, span.stop - span.start)) for span in spans]
    rng, rows, sums = np.random.default_rng(0), 0, np.zeros((groups, terms))

    def picked() -> Iterator[Array]:
        nonlocal total
        for pair in chunks:
            total += (seen := Total.of(*pair))
            if covariance:
                yield patches(*pair, np.flatnonzero(rng.random(seen.rows) < share))

    near = None  # products are in float32, which a large mean would swamp
    for batch in _batched(picked()):
        near = batch.mean(1, keepdims=True) if near is None else near
        batch -= near
        rows, sums = rows + batch.shape[1], sums + batch.sum(1, np.float64)
        for block, span in zip(blocks, spans, strict=True):
            for matrix, x in zip(block, batch[..., span], strict=True):
                matrix += x.T @ x
    mean = total.mean
    for block, span in zip(blocks, spans, strict=True):
        block /= max(rows, 1)
        rest = sums[:, span] / max(rows, 1)
        block -= rest[:, :, None] * rest[:, None]
        if not centred:
            block += mean[:, span, None] * mean[:, None, span]
    return Moments(mean, blocks, rows)


def _batched(parts: Iterable[Array]) -> Iterator[Array]:
    waiting: list[Array] = []
    for part in itertools.chain(parts, [None]):
        waiting += [part] if part is not None and part.size else []
        if waiting and (part is None or sum(x.shape[1] for x in waiting) >= _ROWS_AT_ONCE):
            yield np.concatenate(waiting, 1)
            waiting = []

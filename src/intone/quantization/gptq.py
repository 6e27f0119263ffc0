"""Rounding weights with error feedback (GPTQ).

Weights are rounded one term at a time, and each error is handed on to the terms that are still free
and correlate with it. With the covariance H = U D U', U upper triangular with a unit diagonal, an error
e costs |e U|^2 weighted by D. So term k is rounded after adding sum(e[j] * U[j, k] for j < k).
"""

from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.quantization.moments import Moments

_DAMPING = 0.01  # of the mean variance
_SHRINKAGE = 0.5  # of correlations, where there are far fewer rows than terms
_BLOCK = 48
_PANEL = 128


@dataclass(frozen=True)
class Grid:
    """What each weight may become. The arrays broadcast against [groups, terms, outputs]."""

    scale: Array
    low: Array
    high: Array
    pair_limit: Array  # for each output: on the sum of terms 2i and 2i+1; infinite for none


def gptq(weights: Array, grid: Grid, moments: Moments) -> tuple[Array, Array]:
    """The codes [groups, terms, outputs], and the squared error that they cause in each output."""
    codes, errors, start = np.empty(weights.shape, np.int32), np.zeros(weights[:, 0].shape), 0
    arrays = [np.broadcast_to(x, weights.shape) for x in (grid.scale, grid.low, grid.high)]
    for covariance in moments.blocks:
        order = _by_variance(covariance)
        backwards = order[::-1]
        upper, cost = _factors(covariance.take(backwards, 1).take(backwards, 2), moments.rows)
        block_codes, left = _round(weights, arrays, grid.pair_limit, start + order, upper)
        codes[:, start + order] = block_codes
        errors += np.einsum("gk,gko->go", cost, np.square(left, dtype=np.float64))
        start += len(order)
    return codes, errors


def _by_variance(covariance: Array) -> Array:
    """The terms that vary most go first, while many others can make up for them. Pairs stay together."""
    variance = np.einsum("gkk->k", covariance)
    even = len(variance) // 2 * 2
    pairs = np.argsort(-variance[:even].reshape(-1, 2).sum(1), kind="stable")
    return np.append(2 * pairs[:, None] + (0, 1), np.arange(even, len(variance)))


def _factors(covariance: Array, rows: int) -> tuple[Array, Array]:
    """U and D, from a covariance with its terms in reverse.

    Correlations that were estimated from few rows are shrunk, or errors would hide in chance.
    """
    terms, diagonal = covariance.shape[-1], np.arange(covariance.shape[-1])
    variance = np.maximum(covariance[:, diagonal, diagonal], 0)
    covariance *= 1 - _SHRINKAGE * terms / (terms + rows)
    covariance[:, diagonal, diagonal] = variance + _DAMPING * variance.mean(1, keepdims=True) + 1 / 12
    root = _cholesky(covariance)[:, ::-1, ::-1]
    pivots = root[:, diagonal, diagonal]
    return np.divide(root, pivots[:, None], dtype=np.float32), pivots.astype(np.float64) ** 2


def _cholesky(matrices: Array) -> Array:
    """In place. NumPy's own is slower by far on large ones, since it has neither float32 nor threads."""
    for start in range(0, matrices.shape[1], _PANEL):
        stop = start + _PANEL
        panel, done = matrices[:, start:, start:stop], matrices[:, start:, :start]
        panel -= done @ done[:, :_PANEL].mT
        corner = np.linalg.cholesky(panel[:, :_PANEL].astype(np.float64))
        if stop < matrices.shape[1]:
            panel[:, _PANEL:] = panel[:, _PANEL:] @ np.linalg.inv(corner).mT.astype(matrices.dtype)
        panel[:, :_PANEL], matrices[:, start:stop, stop:] = corner, 0
    return matrices


def _round(
    weights: Array, grid: list[Array], pair_limit: Array, order: Array, upper: Array
) -> tuple[Array, Array]:
    """In `order`: the codes, and what is left of each term's error after feedback."""
    wanted, feed = weights[:, order], np.ascontiguousarray(upper.mT)
    codes, error, left = np.empty_like(wanted), np.empty_like(wanted), np.empty_like(wanted)
    paired = bool(np.isfinite(pair_limit).any())
    for start in range(0, len(order), _BLOCK):
        stop = min(start + _BLOCK, len(order))
        targets = wanted[:, start:stop] + feed[:, start:stop, :start] @ error[:, :start]
        for k in range(start, stop):
            target = targets[:, k - start] + (feed[:, k : k + 1, start:k] @ error[:, start:k])[:, 0]
            scale, low, high = (array[:, order[k]] for array in grid)
            steps = target / scale
            if paired and k % 2:
                steps = np.clip(steps, -pair_limit - codes[:, k - 1], pair_limit - codes[:, k - 1])
            elif paired and k + 1 < stop:  # the first of a pair gives up half of any excess
                both = steps + targets[:, k + 1 - start] / scale
                steps -= (both - np.clip(both, -pair_limit, pair_limit)) / 2
            codes[:, k] = np.minimum(np.maximum(np.rint(steps), low), high)
            rounded = codes[:, k] * scale
            error[:, k], left[:, k] = wanted[:, k] - rounded, target - rounded
    return codes, left

"""Rounding one matrix to codes of 4 or 8 bits, with a multiplier for each group."""

from typing import NamedTuple

import numpy as np

from intone.core.channels import Array
from intone.ir import ops
from intone.ir.ops.blocked import PANEL
from intone.quantization.gptq import Grid, gptq
from intone.quantization.language.plan import Matrix
from intone.quantization.moments import Moments

_WEIGHTS_AT_ONCE = 1 << 25
_SEARCHED_AT_ONCE = 1 << 17  # weights, which stay in the cache
_SHRINKS = (1.08, 1.0, 0.94, 0.88, 0.82, 0.76)  # of a group's step at 4 bits, beside the one that just fits
_DEEP = 4096  # inputs, beyond which finer multipliers would leave too few bits for each


class Covariance(NamedTuple):
    matrix: Array  # of a layer's inputs, about zero
    rows: int


def rounded(weight: Array, bits: int, balance: Array, covariance: Covariance | None) -> Matrix:
    """With a covariance, which is that of the balanced inputs, errors are made to cancel."""
    depth, group = weight.shape[1], 8 * bits
    count = max(_WEIGHTS_AT_ONCE // depth // PANEL, 1) * PANEL
    importance = np.diagonal(covariance.matrix) if covariance else np.ones(depth)
    parts = []
    for start in range(0, len(weight), count):
        part = weight[start : start + count].astype(np.float32) * balance.astype(np.float32)
        steps = _steps(part, bits, group, importance)
        scales, multipliers = _factored(steps, 127 if bits == 4 else 8 if depth <= _DEEP else 4, bits == 8)
        codes = _codes(part, (multipliers * scales[:, None]).repeat(group, 1)[:, :depth], bits, covariance)
        parts.append((*ops.BlockWeights.packing(codes, multipliers, bits, group), scales))
    codes, multipliers, scales = map(np.concatenate, zip(*parts, strict=True))
    return Matrix(codes, multipliers, bits, scales.astype(np.float64), balance)


def dense(matrix: Matrix) -> Array:
    """The weights that it stands for, in float32."""
    depth, outputs = len(matrix.balance), len(matrix.scales)
    packed = ops.BlockWeights(matrix.codes, matrix.multipliers, np.zeros(outputs, int), matrix.bits, depth)
    weights: Array = packed.unpacked(slice(None)).reshape(-1, depth)[:outputs] / matrix.balance.astype(
        np.float32
    )
    weights *= matrix.scales[:, None].astype(np.float32)
    return weights


def _steps(weight: Array, bits: int, group: int, importance: Array) -> Array:
    """For each group. At 4 bits a step has the sign that gives the largest weight the spare code, -8."""
    spare = -weight.shape[1] % group
    groups = np.pad(weight, ((0, 0), (0, spare))).reshape(len(weight), -1, group)
    low, high = groups.min(-1), groups.max(-1)
    if bits == 8:
        return np.asarray(np.maximum(-low, high) / 127)
    costs = np.pad(importance, (0, spare)).reshape(-1, group).astype(np.float32)
    steps, count = np.where(-low > high, low, high) / -8, max(_SEARCHED_AT_ONCE // weight.shape[1], 1)
    shrinks = np.array(_SHRINKS, np.float32)
    for rows in (slice(start, start + count) for start in range(0, len(weight), count)):
        exact, errors = groups[rows] / np.where(steps[rows], steps[rows], 1)[..., None], []
        for shrink in shrinks:
            error = np.clip(np.rint(exact / shrink), -8, 7) * shrink - exact
            errors.append(np.einsum("ogk,gk->og", error * error, costs))
        steps[rows] *= shrinks[np.argmin(errors, 0)]
    return np.asarray(steps)


def _factored(steps: Array, most: int, upwards: bool) -> tuple[Array, Array]:
    """A scale for each output, and multipliers of it that are not 0."""
    scales = np.maximum(np.abs(steps).max(1) / most, np.float32(1e-20))
    sizes = (np.ceil if upwards else np.rint)(np.abs(steps) / scales[:, None])
    return scales, np.copysign(np.clip(sizes, 1, most), steps)


def _codes(weight: Array, steps: Array, bits: int, covariance: Covariance | None) -> Array:
    low, high = -(1 << bits - 1), (1 << bits - 1) - 1
    if covariance is None:
        return np.asarray(np.clip(np.rint(weight / steps), low, high))
    # GPTQ expects inputs in codes, whose own rounding these hardly have.
    matrix = covariance.matrix[None] * (1e6 / max(np.diagonal(covariance.matrix).mean(), 1e-30))
    grid = Grid(
        np.ascontiguousarray(steps.T), np.array(low, np.float32), np.array(high, np.float32), np.array(np.inf)
    )
    codes, _ = gptq(
        np.ascontiguousarray(weight.T)[None], grid, Moments(np.zeros(0), [matrix], covariance.rows)
    )
    return np.asarray(codes[0].T)

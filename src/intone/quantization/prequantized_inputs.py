"""The encoding of an input that a model quantizes itself. The arithmetic before that folds into it."""

from collections.abc import Sequence

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding, binary_scale
from intone.graph import AnyNode, ops
from intone.graph.ops.quantizers import COUNT, SIGN
from intone.quantization.plan import QParams

_FINE = 2**20  # codes on each side of zero that `encode` can tell apart in float32
_FINEST_SCALE = 2.0**-119


def quantized_input(paths: Sequence[Sequence[AnyNode]]) -> QParams:
    """The quantizer's own codes, if `encode` can give them. Else codes so fine that the program can."""
    first, *others = map(_own_codes, paths)
    if first and all(other and _is_same(first, other) for other in others):
        return first
    reach = max(map(saturating_reach, paths))
    return QParams(Encoding(binary_scale(reach, 0) / _FINE), -_FINE, _FINE)


def _quantizer(path: Sequence[AnyNode]) -> ops.Quantize:
    op = path[-1].op
    assert isinstance(op, ops.Quantize)
    return op


def _is_same(a: QParams, b: QParams) -> bool:
    pairs = ((a.encoding.scale, b.encoding.scale), (a.encoding.zero_point, b.encoding.zero_point))
    return (a.low, a.high) == (b.low, b.high) and all(np.array_equal(*pair) for pair in pairs)


def _back(path: Sequence[AnyNode], slope: Array, point: Array) -> tuple[Array, Array] | None:
    """A distance and a place at the quantizer, at the input. None if they would vary along two axes."""
    for node in reversed(path[:-1]):
        moved: list[Array | None] = [slope, point]
        if isinstance(node.op, ops.Add | ops.Mul):
            numbers = channels.compact(node.inputs[1].constant).astype(np.float64)
            moved = (
                [slope, point - numbers]
                if isinstance(node.op, ops.Add)
                else [slope / numbers, point / numbers]
            )
        elif isinstance(node.op, ops.Reshape):
            moved = [channels.reshaped(x, node.output.shape, node.inputs[0].shape) for x in (slope, point)]
        elif isinstance(node.op, ops.Transpose):
            moved = [channels.transposed(x, node.op.inverse) for x in (slope, point)]
        elif not isinstance(node.op, ops.Clip) and channels.long_axes(slope, point):
            return None
        if moved[0] is None or moved[1] is None or len(channels.long_axes(moved[0], moved[1])) > 1:
            return None
        slope, point = moved[0], moved[1]
    return slope, point


def _own_codes(path: Sequence[AnyNode]) -> QParams | None:
    quantizer = _quantizer(path)
    if quantizer.mode not in ("HALF_EVEN", SIGN) or max(-quantizer.low, quantizer.high) > _FINE:
        return None
    scale, zero_point = (channels.compact(x.constant).astype(np.float64) for x in path[-1].inputs[1:])
    found = _back(path, scale, -zero_point * scale)
    if found is None or found[0].min() <= 0:
        return None
    step, origin = found  # the code 0 lies at the origin
    if quantizer.mode == SIGN:  # so close below the origin that little else fits between
        origin = origin.astype(np.float32).astype(np.float64)
        step = np.maximum(np.abs(origin) / _FINE, _FINEST_SCALE)
        return QParams(Encoding(step, 1 - np.rint(origin / step)), 0, 1)
    zero = -origin / step
    is_whole = np.abs(zero - np.rint(zero)) < 1e-9
    zero = np.where(is_whole, np.rint(zero), zero)
    if quantizer.zero_first or any(isinstance(node.op, ops.Add) for node in path):
        # `encode` adds a whole zero point after it rounds, and an odd one would turn the ties round.
        before = zero if quantizer.zero_first else zero - zero_point.flat[0]
        zero = np.where(is_whole & (before % 2 == 1) & (before == zero), np.nextafter(zero, np.inf), zero)
    return (
        QParams(Encoding(step, zero), quantizer.low, quantizer.high) if np.abs(zero).max() <= _FINE else None
    )


def saturating_reach(path: Sequence[AnyNode]) -> float:
    """A magnitude beyond which no input changes a code."""
    quantizer, constants = (
        _quantizer(path),
        [np.abs(x.constant).max() for x in path[-1].inputs[1:]],
    )
    steps = max(-quantizer.low, quantizer.high) + 1
    reach = float(max(constants) if quantizer.mode == COUNT else constants[0] * (constants[1] + steps))
    for node in reversed(path[:-1]):
        if isinstance(node.op, ops.Add | ops.Mul):
            numbers = np.abs(node.inputs[1].constant)
            reach = (
                reach + float(numbers.max()) if isinstance(node.op, ops.Add) else reach / float(numbers.min())
            )
    return reach or 1.0

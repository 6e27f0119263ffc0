"""One product's weights: their scales, their codes and their corrected bias."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.weight_pairs import PAIR_LIMIT
from intone.quantization.activations import power_of_two
from intone.quantization.calibration.im2col import GemmNode, weight_matrix
from intone.quantization.gptq import Grid, gptq
from intone.quantization.moments import Moments
from intone.quantization.options import LayerOptions
from intone.quantization.plan import QParams, Weights, by_channel, input_scale

# The weights' scale is at least 2^-bits of the bias and of the output's range, so that both fit the
# accumulator: 32 bits wide for 8-bit operands, and 64 otherwise.
_ROOM_BITS = {False: 26, True: 44}
_MOST_ROOM_BITS = 58  # for operands that are longer than 44 bits together
_SMALLEST_SCALE = 1e-200
_PAIR_TOLERANCE = 0.12  # half a decibel: the growth of a layer's own noise that faster products are worth
_ROW_PAIR_TOLERANCE = 1.0  # with row scales: three decibels, in layers whose noise is far lower to begin with
_NARROW_PRODUCT_BITS = 30
_MOST_FACTOR = 128, 255  # for the scale of a block: codes of 4 bits then fit 12, and those of 8 fit 16


@dataclass(frozen=True)
class Layer:
    node: GemmNode
    options: LayerOptions
    bits: int
    reads: QParams
    writes: QParams | None  # what its sums become, where that has the same channels
    is_rectified: bool  # its sums pass a ReLU or another activation
    keeps_codes: bool = False  # its weights came quantized

    @property
    def input_scale(self) -> Array:
        return input_scale(self.reads, weight_matrix(self.node))

    @property
    def width(self) -> int:
        depth, granularity = weight_matrix(self.node).shape[-1], self.options.granularity
        return min(granularity, depth) if isinstance(granularity, int) else depth


def given_weights(layer: Layer) -> Weights:
    """With the codes that they came with. Where an output has several scales, those become whole factors."""
    op, (_, weights, bias) = layer.node.op, layer.node.inputs
    codes, grid = weights.codes(), weights.grid
    assert codes is not None
    assert grid is not None
    codes, steps = op.matrix(codes).astype(np.int32), op.matrix(grid) * layer.input_scale
    scales = steps[:, :, 0, :1]
    if (steps != scales[..., None]).any():
        most = np.clip(np.iinfo(np.int16).max // max(np.abs(codes).max(), 1), *_MOST_FACTOR)
        scales = np.abs(steps).max(2).max(2, keepdims=True) / most
        codes = codes * np.rint(steps / scales[..., None]).astype(np.int32)
    bits = max(int(codes.max()), int(~codes.min())).bit_length() + 1
    return Weights(layer.reads, codes, scales, codes.shape[-1], bias.constant.astype(np.float64), bits)


def round_weights(layer: Layer, moments: Moments | None) -> Weights:
    """`moments` are those of the quantized model."""
    matrix, width = weight_matrix(layer.node) * layer.input_scale, layer.width
    scales, low, high = _ranges(layer, matrix)
    usable = _usable_scales(layer, matrix.shape[:2])
    if layer.bits < 8:
        scales = scales * _least_error_factor(
            layer, matrix, lambda factor: usable(scales * factor), low, high
        )
    if moments and moments.blocks:
        codes, scales = _by_gptq(layer, matrix, scales, (low, high), usable, moments)
    else:
        scales = usable(scales)
        codes = _nearest(matrix, width, scales, low, high)
    codes = codes.astype(np.int32 if layer.bits >= 16 else np.int16)
    bias = layer.node.inputs[2].constant.astype(np.float64)
    return Weights(layer.reads, codes, scales, width, bias, layer.bits)


def with_fitted_bias(layer: Layer, rounded: Weights, float_mean: Array, moments: Moments | None) -> Weights:
    """`float_mean` is the mean patch in the float model."""
    if layer.options.bias_correction == "none":
        return rounded
    actual = float_mean
    if moments and layer.options.bias_correction == "iterative":
        groups, _, taps, depth = (matrix := weight_matrix(layer.node) * layer.input_scale).shape
        expected, seen = (x.reshape(groups, 1, taps, depth) for x in (float_mean, moments.mean))
        gain = _gain(matrix, expected / layer.input_scale, seen) if layer.is_rectified else 1
        actual = seen * layer.input_scale / gain
    return with_corrected_bias(layer.node, rounded, float_mean, actual)


def with_corrected_bias(node: GemmNode, weights: Weights, exact: Array, actual: Array) -> Weights:
    """So that the mean patch `actual` gives what the mean patch `exact` gives in float."""
    exact, actual = (x.reshape(len(weights.codes), 1, *weights.codes.shape[2:]) for x in (exact, actual))
    lost = (weight_matrix(node) * exact - weights.per_code() / weights.input_scale * actual).sum((2, 3))
    return dataclasses.replace(weights, bias=node.inputs[2].constant + lost.ravel())


def _gain(matrix: Array, expected: Array, actual: Array) -> float:
    """The factor by which the quantized model's sums are, on the whole, larger than the float model's.

    A bias must not make up for it before a ReLU. The factor moves no threshold, but the bias would, and
    where most sums are far below zero that shrinks the next layer's input by much more, and so on.
    """
    wanted, got = ((matrix * mean).sum((2, 3)).ravel() for mean in (expected, actual))
    return float(np.clip(got @ wanted / (wanted @ wanted), 0.5, 2)) if wanted.any() else 1.0


def _per_scale(layer: Layer, values: Array, combine: np.ufunc) -> Array:
    """From a weight matrix to [groups, outputs, slices], over the weights that share a scale."""
    sliced = combine.reduceat(combine.reduce(values, 2), np.arange(0, values.shape[-1], layer.width), 2)
    if layer.options.granularity == "tensor":
        return np.full_like(sliced, combine.reduce(sliced, None))
    return np.asarray(sliced)


def _ranges(layer: Layer, matrix: Array) -> tuple[Array, Array, Array]:
    """The scales that clip nothing, and the least and greatest code less the zero point."""
    least = np.minimum(_per_scale(layer, matrix, np.minimum), 0)
    most = np.maximum(_per_scale(layer, matrix, np.maximum), 0)
    # A weight less its zero point must fit a 16-bit lane, so at 16 bits a zero point could gain nothing.
    if layer.options.weight_scheme == "symmetric" or layer.bits >= 16:
        top = np.full_like(most, 2 ** (layer.bits - 1) - 1)
        # Under 8 bits the one more negative code is worth having.
        return np.maximum(-least, most) / top, -top - (layer.bits < 8), top
    steps = 2**layer.bits - 1
    below = np.rint(steps * -least / np.maximum(most - least, _SMALLEST_SCALE))
    return (most - least) / steps, -below, steps - below


def _usable_scales(layer: Layer, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    """Raises scales to the nearest that the accumulator and the requantize after it can serve exactly."""
    writes, count = layer.writes, shape[0] * shape[1]
    is_wide = max(layer.bits, layer.reads.bits) > 8
    step = channels.spread(writes.encoding.scale if writes else np.zeros(1), count).reshape(*shape, 1)
    extent = np.maximum(
        np.abs(layer.node.inputs[2].constant).reshape(step.shape), step * 2 ** (writes.bits if writes else 0)
    )
    room = min(max(_ROOM_BITS[is_wide], layer.reads.bits + layer.bits), _MOST_ROOM_BITS)
    floor = np.maximum(extent / 2**room, _SMALLEST_SCALE)
    shared = layer.options.granularity == "tensor"
    floor = floor.max() if shared else floor

    def usable(wanted: Array) -> Array:
        scales: Array = np.maximum(wanted, floor)
        # With the most bits, powers of two keep whole numbers exact.
        if layer.bits > 16 or (writes.mode if writes else layer.options.requantize) == "shift":
            return power_of_two(scales)
        if writes and writes.mode == "narrow" and not is_wide and scales.shape[-1] == 1:
            # The multiplier is then a whole number at the shift that a 32-bit product allows.
            unit = (step.max() if shared else step) / 2 ** (_NARROW_PRODUCT_BITS - writes.bits)
            return np.asarray(np.ceil(scales / unit) * unit)
        return scales

    return usable


def _nearest(matrix: Array, width: int, scales: Array, low: Array, high: Array) -> Array:
    scales, low, high = (by_channel(array, width, matrix.shape[-1]) for array in (scales, low, high))
    return np.asarray(np.clip(np.rint(matrix / scales), low, high))


def _least_error_factor(
    layer: Layer, matrix: Array, scaled: Callable[[float], Array], low: Array, high: Array
) -> Array:
    """With few bits, it pays to clip the largest weights."""
    factors = np.linspace(1, 0.2 + 0.08 * layer.bits, 12)

    def error(factor: float) -> Array:
        scales = scaled(factor)
        rounded = _nearest(matrix, layer.width, scales, low, high) * by_channel(
            scales, layer.width, matrix.shape[-1]
        )
        return _per_scale(layer, np.square(matrix - rounded), np.add)

    return np.asarray(factors[np.argmin([error(factor) for factor in factors], axis=0)])


def _by_gptq(
    layer: Layer,
    matrix: Array,
    scales: Array,
    limits: tuple[Array, Array],
    usable: Callable[[Array], Array],
    moments: Moments,
) -> tuple[Array, Array]:
    """Round with several candidate scales at once, and keep each output's best."""
    groups, outputs, _, depth = matrix.shape
    candidates = [
        (usable(scales * factor), np.inf) for factor in ((1, 1.1, 1.25) if layer.bits < 8 else (1,))
    ]
    free = len(candidates)
    candidates += [(usable(scale), PAIR_LIMIT) for scale in _scales_for_pairs(layer, matrix, scales)]

    # Each output is normalised to its largest scale, which keeps float32 in range.
    unit = candidates[0][0].max(-1, keepdims=True)

    def side_by_side(arrays: list[Array]) -> Array:
        """[groups, terms or 1, candidates * outputs]"""
        wide = [x if x.shape[2:] == (1, 1) else np.broadcast_to(x, matrix.shape) for x in arrays]
        return np.concatenate([x.reshape(groups, outputs, -1).mT for x in wide], 2, dtype=np.float32)

    def expanded(per_slice: list[Array]) -> Array:
        return side_by_side([by_channel(x, layer.width, depth) for x in per_slice])

    count = len(candidates)
    pair_limit = np.repeat([limit for _, limit in candidates], outputs).astype(np.float32)
    low, high = (expanded([limit] * count) for limit in limits)
    grid = Grid(expanded([scale / unit for scale, _ in candidates]), low, high, pair_limit)
    codes, errors = gptq(side_by_side([matrix / unit[..., None]] * count), grid, moments)
    errors = errors.reshape(groups, count, outputs) * unit.mT**2
    if layer.options.granularity == "tensor":
        errors = np.broadcast_to(errors.mean((0, 2), keepdims=True), errors.shape)

    best = errors[:, :free].argmin(1)
    if count > free and _pairs_pay(layer, matrix, moments, errors[:, :free], errors[:, free:]):
        best = free + errors[:, free:].argmin(1)
    picked = np.take_along_axis(codes.reshape(groups, -1, count, outputs), best[:, None, None], 2)[:, :, 0]
    chosen = np.take_along_axis(np.array([scale for scale, _ in candidates]), best[None, :, :, None], 0)[0]
    return picked.mT.reshape(matrix.shape), chosen


def _scales_for_pairs(layer: Layer, matrix: Array, scales: Array) -> list[Array]:
    """Half of the way, and all of the way, to those at which no pair of weights passes the limit."""
    if not _could_pair(layer, matrix):
        return []
    terms = matrix.reshape(*matrix.shape[:2], 1, -1)[..., : matrix[0, 0].size // 2 * 2]
    sums = np.abs(terms[..., ::2] + terms[..., 1::2]).max(-1) / PAIR_LIMIT
    roomy = np.maximum(scales, sums.max() if layer.options.granularity == "tensor" else sums)
    return [scales + (roomy - scales) * share for share in (0.5, 1)]


def _pairs_pay(layer: Layer, matrix: Array, moments: Moments, free: Array, limited: Array) -> bool:
    """From the errors without and with the limit, as [groups, candidates, outputs]."""
    before, after = free.min(1).sum(), limited.min(1).sum()
    from_inputs = np.square(matrix).sum() * moments.step_power / 12
    tolerance = _ROW_PAIR_TOLERANCE if layer.reads.rows else _PAIR_TOLERANCE
    return bool(after - before <= tolerance * (before + from_inputs))


def _could_pair(layer: Layer, matrix: Array) -> bool:
    """Whether only the limit on pairs stands between this layer and AVX2's 8-bit products."""
    groups, outputs, taps, depth = matrix.shape
    is_depthwise = groups > 1 and outputs == depth == 1
    plain = layer.options.weight_scheme == "symmetric" and layer.width == depth
    return plain and layer.bits == layer.reads.product_bits == 8 and taps * depth > 1 and not is_depthwise

"""Convolutions, dense layers and products of matrices."""

import math

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.ir import Value, ops
from intone.lowering.tflite.arithmetic import aligned
from intone.lowering.tflite.fixed_point import Multiplier
from intone.lowering.tflite.layer import Layer, RefusalError, require, rule
from intone.lowering.tflite.movement import cropped, interleaved
from intone.lowering.tflite.rescaling import rescaled, rescaled_long
from intone.lowering.tflite.windows import window_of

_MOST_PHASE_WEIGHTS = 1 << 26  # of a transposed convolution, once each phase has its own
_WEIGHTS = "Constant int8 or int4 weights, with one scale or one for each output."


def weights_of(layer: Layer, index: int, rank: int, axis: int = 0) -> tuple[Array, Array]:
    """The codes, and one scale or one for each output, which lie along `axis`."""
    tensor = layer.tensor(index)
    stated = tensor.quantization
    if tensor.dtype not in ("int8", "int4") or len(tensor.shape) != rank or stated is None:
        raise RefusalError(f"its weights must be quantized to int8 or int4, and have {rank} dimensions")
    require(stated.scale.size == 1 or stated.axis == axis, "its weights' scales do not go by output")
    require(not stated.zero_point.any(), "its weights have a zero point")
    return layer.data(index), stated.scale


def bias_of(layer: Layer, index: int, count: int) -> Array:
    if (tensor := layer.optional(index)) is None:
        return np.zeros(count, np.int64)
    matches = tensor.dtype in ("int32", "int64") and math.prod(tensor.shape) == count
    require(matches, "its bias does not match its weights")
    bias = layer.data(index).astype(np.int64).ravel()
    require(bias.min() >= -(2**47) and bias.max() < 2**47, "its bias has more than 48 bits")
    return bias


def origin_of(weights: Array, zero_point: int, bias: Array | int = 0) -> Array:
    """The sum of products that stands for real zero, for weights whose outputs come first."""
    return np.asarray(weights.reshape(len(weights), -1).sum(1, np.int64) * zero_point - bias)


def _has_long_sums(layer: Layer) -> bool:
    """Sums of int16 are as wide as the bias."""
    bias = layer.optional(2)
    return (
        layer.output.dtype == "int16"
        and (bias.dtype if bias else layer.option("quantized_bias_type", "")) != "int32"
    )


def _finished(layer: Layer, sums: Value, origin: Array | int, reals: Array, is_long: bool) -> Value:
    by, zero_point = Multiplier.of(reals), layer.result.zero_point
    require(layer.output.dtype == "int8" or not zero_point, "its int16 result has a zero point")
    rescale = rescaled_long if is_long else rescaled
    return rescale(layer, sums, by, origin=origin, zero_point=zero_point, clamp=layer.clamp)


def _source(layer: Layer, index: int, rank: int | None = None) -> tuple[Value, int]:
    zero_point = layer.coding(index).zero_point
    require(layer.output.dtype == "int8" or not zero_point, "its int16 input has a zero point")
    return layer.operand(index, rank), zero_point


def _ratios(layer: Layer, source: int, scales: Array) -> Array:
    return layer.coding(source).scale * scales.astype(np.float64) / layer.result.scale


def _convolved(layer: Layer, weights: Array, scales: Array) -> Value:
    x, zero_point = _source(layer, 0, rank=4)
    window = window_of(layer, x.shape[1:3], weights.shape[1:3])
    pad_value = np.array([zero_point if window.is_padded else 0])
    sums = layer.apply(ops.Conv(window, pad_value, dims.most(x.shape[3]) // weights.shape[3]), x, weights)
    origin = origin_of(weights, zero_point, bias_of(layer, 2, len(weights)))
    return _finished(layer, sums, origin, _ratios(layer, 0, scales), _has_long_sums(layer))


@rule("CONV_2D", limits=_WEIGHTS)
def conv(layer: Layer) -> Value:
    return _convolved(layer, *weights_of(layer, 1, 4))


@rule("DEPTHWISE_CONV_2D", limits=_WEIGHTS)
def depthwise(layer: Layer) -> Value:
    weights, scales = weights_of(layer, 1, 4, axis=3)
    require(len(weights) == 1, "its weights do not match its input")
    return _convolved(layer, weights.transpose(3, 1, 2, 0), scales)


@rule("TRANSPOSE_CONV", limits=_WEIGHTS)
def transpose_conv(layer: Layer) -> Value:
    """A convolution with an output channel for each phase of the strides, interleaved after rounding."""
    (x, zero_point), (weights, scales) = _source(layer, 2, rank=4), weights_of(layer, 1, 4)
    count, *kernel, depth = weights.shape
    wanted = layer.output.shape
    require(len(wanted) == 4 and (wanted[0], wanted[3]) == (x.shape[0], count), "its result does not match")
    forward = window_of(layer, wanted[1:3], kernel)
    strides, skipped = np.array(forward.strides), np.array(forward.before)
    require(forward.counts(wanted[1:3]) == x.shape[1:3], "its result does not match its input")
    require((strides <= wanted[1:3]).all(), "a stride is longer than its result")
    taps = -(-np.array(kernel) // strides)
    require(
        count * depth * math.prod((taps * strides).tolist()) <= _MOST_PHASE_WEIGHTS,
        "its strides are too long",
    )
    filled = np.pad(weights, [(0, 0), *((0, extra) for extra in taps * strides - kernel), (0, 0)])
    split = filled.reshape(count, taps[0], strides[0], taps[1], strides[1], depth)[:, ::-1, :, ::-1]
    phases = split.transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, depth)
    before = taps - 1 - skipped // strides
    after = np.maximum((skipped + wanted[1:3] - 1) // strides + 1 - x.shape[1:3], 0)
    window = ops.Window(tuple(taps.tolist()), (1, 1), (1, 1), tuple(before.tolist()), tuple(after.tolist()))
    sums = layer.apply(ops.Conv(window, np.array([zero_point])), x, phases)
    origin = origin_of(phases, zero_point, np.resize(bias_of(layer, 3, count), len(phases)))
    reals = np.resize(_ratios(layer, 2, scales), len(phases))
    y = _finished(layer, sums, origin, reals, is_long=layer.output.dtype == "int16")
    return cropped(
        layer, interleaved(layer, y, forward.strides), (0, *(skipped % strides).tolist(), 0), wanted
    )


@rule("FULLY_CONNECTED", limits=_WEIGHTS)
def fully_connected(layer: Layer) -> Value:
    (x, zero_point), (weights, scales) = _source(layer, 0), weights_of(layer, 1, 2)
    count, depth = weights.shape
    require(layer.option("weights_format", "DEFAULT") == "DEFAULT", "its weights are shuffled")
    require(layer.output.shape[-1:] == (count,), "its weights do not match its result")
    rows = (
        x
        if x.rank > 1 and x.shape[-1] == depth
        else layer.reshaped(x, (dims.capacity(x.shape) // depth, depth))
    )
    reals = _ratios(layer, 0, scales)
    origin = origin_of(weights, zero_point, bias_of(layer, 2, count))
    y = _finished(layer, layer.apply(ops.MatMul(), rows, weights.T), origin, reals, _has_long_sums(layer))
    return layer.reshaped(y, layer.output.shape)


@rule("BATCH_MATMUL")
def batch_matmul(layer: Layer) -> Value:
    (a, first_zero), (b, second_zero) = _source(layer, 0), _source(layer, 1)
    require(min(a.rank, b.rank) >= 2, "its inputs must have 2 dimensions or more")
    a, b = (
        layer.transposed(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if layer.option(option) else x
        for x, option in ((a, "adj_x"), (b, "adj_y"))
    )
    b = layer.plus(b, -second_zero)
    origin: Array | int = 0
    if b.rank == 2 and (weights := ops.data_of(b)) is not None:
        origin = origin_of(weights.T, first_zero)
    else:
        a, b = aligned(layer, layer.plus(a, -first_zero), b)
    real = _ratios(layer, 0, np.array(layer.coding(1).scale))
    return _finished(layer, layer.apply(ops.MatMul(), a, b), origin, real, layer.output.dtype == "int16")

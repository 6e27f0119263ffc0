"""Convolutions and dense layers."""

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.ir import Value, ops
from intone.lowering.tflite.fixed_point import Multiplier
from intone.lowering.tflite.layer import Layer, RefusalError, require, rule
from intone.lowering.tflite.rescaling import rescaled, rescaled_long
from intone.lowering.tflite.windows import window_of


def weights_of(layer: Layer, index: int, rank: int, axis: int = 0) -> tuple[Array, Array]:
    """The codes, and one scale or one for each output, which lie along `axis`."""
    tensor = layer.tensor(index)
    stated = tensor.quantization
    if tensor.dtype not in ("int8", "int4") or len(tensor.shape) != rank or stated is None:
        raise RefusalError(f"its weights must be quantized to int8 or int4, and have {rank} dimensions")
    require(stated.scale.size == 1 or stated.axis == axis, "its weights' scales do not go by output")
    require(not stated.zero_point.any(), "its weights have a zero point")
    return layer.data(index), stated.scale


def origin_of(layer: Layer, weights: Array, zero_point: int, bias: int) -> Array:
    """The sum of products that stands for real zero, for weights whose outputs come first."""
    origin: Array = weights.reshape(len(weights), -1).sum(1, np.int64) * zero_point
    if (tensor := layer.optional(bias)) is None:
        return origin
    require(tensor.dtype in ("int32", "int64") and tensor.shape == origin.shape, "its bias does not match")
    biases = layer.data(bias).astype(np.int64)
    require(-(2**47) <= biases.min() and biases.max() < 2**47, "its bias has more than 48 bits")
    return np.asarray(origin - biases)


def _has_long_sums(layer: Layer, bias: int, without_bias: bool) -> bool:
    tensor = layer.optional(bias)
    return layer.output.dtype == "int16" and (without_bias if tensor is None else tensor.dtype == "int64")


def _finished(layer: Layer, sums: Value, origin: Array, reals: Array, is_long: bool) -> Value:
    by, zero_point = Multiplier.of(reals), layer.result.zero_point
    require(layer.output.dtype == "int8" or not zero_point, "its int16 result has a zero point")
    rescale = rescaled_long if is_long else rescaled
    return rescale(layer, sums, by, origin=origin, zero_point=zero_point, clamp=layer.clamp)


def _source(layer: Layer, index: int, rank: int | None = None) -> tuple[Value, int]:
    zero_point = layer.coding(index).zero_point
    require(layer.output.dtype == "int8" or not zero_point, "its int16 input has a zero point")
    return layer.operand(index, rank), zero_point


def _ratios(layer: Layer, source: int, scales: Array) -> Array:
    return float(layer.coding(source).scale) * scales.astype(np.float64) / float(layer.result.scale)


def _convolved(layer: Layer, weights: Array, scales: Array, is_long: bool) -> Value:
    x, zero_point = _source(layer, 0, rank=4)
    window = window_of(layer, x.shape[1:3], weights.shape[1:3])
    op = ops.Conv(
        window, np.array([zero_point if window.is_padded else 0]), dims.most(x.shape[3]) // weights.shape[3]
    )
    sums = layer.apply(op, x, weights)
    return _finished(
        layer, sums, origin_of(layer, weights, zero_point, 2), _ratios(layer, 0, scales), is_long
    )


@rule("CONV_2D")
def conv(layer: Layer) -> Value:
    return _convolved(layer, *weights_of(layer, 1, 4), _has_long_sums(layer, 2, without_bias=False))


@rule("DEPTHWISE_CONV_2D")
def depthwise(layer: Layer) -> Value:
    weights, scales = weights_of(layer, 1, 4, axis=3)
    require(len(weights) == 1, "its weights do not match its input")
    return _convolved(
        layer, weights.transpose(3, 1, 2, 0), scales, _has_long_sums(layer, 2, without_bias=True)
    )


@rule("FULLY_CONNECTED")
def fully_connected(layer: Layer) -> Value:
    (x, zero_point), (weights, scales) = _source(layer, 0), weights_of(layer, 1, 2)
    require(layer.option("weights_format", "DEFAULT") == "DEFAULT", "its weights are shuffled")
    depth = weights.shape[1]
    sums = layer.apply(ops.MatMul(), layer.reshaped(x, (dims.capacity(x.shape) // depth, depth)), weights.T)
    reals = _ratios(layer, 0, scales)
    if scales.size == 1:  # then the first product is rounded to float32
        reals = (layer.coding(0).scale * scales).astype(np.float64) / float(layer.result.scale)
    is_long = _has_long_sums(layer, 2, without_bias=layer.option("quantized_bias_type") != "int32")
    y = _finished(layer, sums, origin_of(layer, weights, zero_point, 2), reals, is_long)
    require(layer.output.shape[-1:] == (len(weights),), "its weights do not match its result")
    return layer.reshaped(y, layer.output.shape)

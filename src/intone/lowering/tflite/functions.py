"""Functions of one tensor that are straight lines in part, and a root. Those of bytes become tables."""

from collections.abc import Callable

import numpy as np

from intone.core.channels import Array
from intone.ir import Value, ops
from intone.lowering.tflite.arithmetic import aligned
from intone.lowering.tflite.fixed_point import Multiplier, inverse_root, shifted_right
from intone.lowering.tflite.layer import INTEGERS, Layer, limits_of, require, rule
from intone.lowering.tflite.rescaling import rescaled

_ROOT_BITS = 20  # after the point, of an inverse root before it is rescaled


def _ratio(layer: Layer) -> Multiplier:
    return Multiplier.of(layer.coding(0).scale / layer.result.scale)


def _to_result(layer: Layer, x: Value, clamp: tuple[int, int]) -> Value:
    source, result = layer.coding(0), layer.result
    if (source.scale, source.zero_point) == (result.scale, result.zero_point):
        return layer.clamped(x, *clamp)
    return rescaled(
        layer, x, _ratio(layer), origin=source.zero_point, zero_point=result.zero_point, clamp=clamp
    )


def _of_each(layer: Layer, function: Callable[[Value], Value]) -> Value:
    """For bytes, the function is applied to every code now."""
    x = layer.operand(0)
    if layer.output.dtype != "int8":
        return function(x)
    return layer.tabulated(x, lambda codes: np.asarray(ops.data_of(function(layer.constant(codes)))))


@rule(
    "QUANTIZE",
    types=("uint8", *INTEGERS),
    limits="From float32 only on an input of the model.",
)
def quantize(layer: Layer) -> Value:
    require(layer.tensor(0).dtype != "float32", "it reads floats, and they are no input of the model")
    return _to_result(layer, layer.input(0), layer.result.limits)


@rule("RELU")
def relu(layer: Layer) -> Value:
    return _to_result(layer, layer.operand(0), layer.result.clamp("RELU"))


@rule("RELU6", limits="As in TFLite Micro, it clamps the codes and does not rescale them.")
def relu6(layer: Layer) -> Value:
    return layer.clamped(layer.operand(0), *layer.coding(0).clamp("RELU6"))


def _bent(layer: Layer, x: Value, below: Multiplier, slopes: Value | None = None) -> Value:
    """Each side of zero has its multiplier. Both turn 0 into 0, so the two parts add up."""
    zero_point, result = layer.coding(0).zero_point, layer.result
    positive = rescaled(layer, layer.apply(ops.Max(), x, zero_point), _ratio(layer), origin=zero_point)
    negative = layer.plus(layer.apply(ops.Min(), x, zero_point), -zero_point)
    negative = rescaled(layer, layer.apply(ops.Mul(), negative, slopes) if slopes else negative, below)
    total = layer.apply(ops.Add(), positive, negative)
    return layer.clamped(layer.plus(total, result.zero_point), *result.limits)


@rule("LEAKY_RELU")
def leaky_relu(layer: Layer) -> Value:
    below = Multiplier.of(layer.coding(0).scale * layer.option("alpha") / layer.result.scale)
    return _of_each(layer, lambda x: _bent(layer, x, below))


@rule("PRELU")
def prelu(layer: Layer) -> Value:
    alpha = layer.coding(1)
    require(alpha.dtype == "int8", "its slopes must be int8")
    x, slopes = aligned(layer, layer.operand(0), layer.input(1))
    below = Multiplier.of(layer.coding(0).scale * alpha.scale / layer.result.scale)
    return _bent(layer, x, below, layer.plus(slopes, -alpha.zero_point))


@rule("ABS")
def absolute(layer: Layer) -> Value:
    def function(x: Value) -> Value:
        by, result = _ratio(layer), layer.result
        distance = layer.magnitude(layer.plus(x, -layer.coding(0).zero_point))
        return rescaled(layer, distance, by, zero_point=result.zero_point, clamp=result.limits)

    return _of_each(layer, function)


@rule(
    "RSQRT",
    limits="A negative input, where TFLite Micro stops with an error, gives the greatest code. "
    "For int16, its table has up to 32,768 entries.",
)
def rsqrt(layer: Layer) -> Value:
    x, source, result = layer.operand(0), layer.coding(0), layer.result
    real = Multiplier.of(1 / (np.sqrt(source.scale) * result.scale))
    by = Multiplier(real.mantissa, real.exponent - _ROOT_BITS)
    require(-31 <= by.exponent.item() < 31 - _ROOT_BITS, "its scales are too far apart")

    def table(codes: Array) -> Array:
        root = inverse_root(np.maximum(codes - source.zero_point, 1))
        y = by.times(Multiplier(root.mantissa, root.exponent + _ROOT_BITS).times(np.ones_like(codes)))
        high = result.limits[1]
        return np.where(codes == source.zero_point, high, np.minimum(y + result.zero_point, high))

    return layer.tabulated(layer.apply(ops.Max(), x, source.zero_point), table)


@rule("HARD_SWISH", types=("int8",))
def hard_swish(layer: Layer) -> Value:
    """`x * relu6(x + 3) / 6`, in TFLite's steps of 16 bits."""
    source, result = layer.coding(0), layer.result
    fine = source.scale / 128
    outer, gate = Multiplier.of(fine / result.scale), Multiplier.of(fine / (3 / 32768))
    exponent = gate.exponent.item()
    require(-15 <= outer.exponent.item() <= 0 and abs(exponent) <= 15, "its scales are too far apart")

    def saturated(x: Array) -> Array:
        return np.asarray(np.clip(x, *limits_of("int16")))

    def times(x: Array, by: Multiplier) -> Array:
        return np.asarray((x * by.short_mantissa + (1 << 14)) >> 15)

    def table(codes: Array) -> Array:
        x = (codes - source.zero_point) << 7
        if exponent > 0:
            ramp = saturated(times(saturated(x << exponent - 1), gate) << 1)
        else:
            ramp = shifted_right(times(x, gate), -exponent)
        product = ((ramp + (1 << 15)) >> 1) * times(x, outer)
        y = shifted_right(np.sign(product) * (np.abs(product) >> 15), outer.right)
        return np.asarray(np.clip(y + result.zero_point, *result.limits))

    return layer.tabulated(layer.operand(0), table)

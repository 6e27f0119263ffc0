"""Operators on two tensors, which broadcast."""

import itertools

import numpy as np

from intone.ir import Value, ops
from intone.lowering.tflite.fixed_point import Multiplier
from intone.lowering.tflite.layer import INTEGERS, Layer, rule
from intone.lowering.tflite.rescaling import requantized, rescaled

_PLAIN = {"ADD": ops.Add(), "SUB": ops.Sub(), "MUL": ops.Mul(), "MAXIMUM": ops.Max(), "MINIMUM": ops.Min()}
_NEIGHBOURS = (0, 1, -1, 2, -2)


def aligned(layer: Layer, a: Value, b: Value) -> tuple[Value, Value]:
    """At one rank."""
    rank = max(a.rank, b.rank)
    a, b = (layer.reshaped(x, (1,) * (rank - x.rank) + x.shape) for x in (a, b))
    return a, b


def _operands(layer: Layer) -> tuple[Value, Value]:
    return aligned(layer, layer.operand(0), layer.operand(1))


@rule("MAXIMUM", "MINIMUM", types=INTEGERS)
def plain(layer: Layer) -> Value:
    """On the codes, whatever their scales. Sums and products of sizes take this way too."""
    layer.refuse_activation()
    return layer.apply(_PLAIN[layer.operator.name], *_operands(layer))


def _at_one_scale(layer: Layer, a: Value, b: Value, finer: int) -> tuple[list[Value], float]:
    """Both at twice the greater scale, which comes with them, and with so many more bits."""
    codings = layer.coding(0), layer.coding(1)
    common = 2 * max(coding.scale for coding in codings)
    terms = [
        rescaled(layer, x, Multiplier.of(coding.scale / common), origin=coding.zero_point, finer=finer)
        for x, coding in zip((a, b), codings, strict=True)
    ]
    return terms, common


@rule("ADD", "SUB", types=INTEGERS)
def add(layer: Layer) -> Value:
    if layer.output.dtype == "int32":
        return plain(layer)
    a, b = _operands(layer)
    return (layer.output.dtype == "int8" and _short_sum(layer, a, b)) or _sum(layer, a, b)


def _sum(layer: Layer, a: Value, b: Value) -> Value:
    finer, result = 20 if layer.output.dtype == "int8" else 15, layer.result
    terms, common = _at_one_scale(layer, a, b, finer)
    by = Multiplier.of(common / (2**finer * result.scale))
    total = layer.apply(_PLAIN[layer.operator.name], *terms)
    return rescaled(layer, total, by, zero_point=result.zero_point, clamp=layer.clamp)


def _short_sum(layer: Layer, a: Value, b: Value) -> Value | None:
    """`(p * a + q * b + r) >> shift` in 32 bits, if some such line gives the same for every pair of bytes.

    TFLite's three long products round so finely that there mostly is one.
    """
    rows, columns = np.ix_(*(np.arange(x.range.least, x.range.most + 1) for x in (a, b)))
    wanted = ops.data_of(_sum(layer, layer.constant(rows), layer.constant(columns)))
    assert wanted is not None
    (low, high), result, signs = layer.clamp, layer.result, (1, 1 if layer.operator.name == "ADD" else -1)
    ratios = np.array([signs[i] * layer.coding(i).scale / result.scale for i in range(2)])
    start = result.zero_point - ratios @ [layer.coding(0).zero_point, layer.coding(1).zero_point]
    shift = 31 - int(128 * np.abs(ratios).sum() + abs(start) + 2).bit_length()
    is_above, is_below = wanted > low, wanted < high
    if shift < 1 or not (is_above.any() and is_below.any()):
        return None
    floors = wanted.astype(np.int64) << shift
    for steps in itertools.product(_NEIGHBOURS, repeat=2):
        p, q = np.rint(ratios * 2**shift).astype(np.int64) + steps
        needed = floors - (p * rows + q * columns)
        least = int(needed[is_above].max())
        if least < int(needed[is_below].min()) + (1 << shift):
            total = layer.apply(ops.Add(), layer.apply(ops.Mul(), a, p), layer.apply(ops.Mul(), b, q))
            return requantized(layer, total, offset=least - (1 << shift - 1), shift=shift, clamp=(low, high))
    return None


@rule("MUL", types=INTEGERS)
def multiply(layer: Layer) -> Value:
    if layer.output.dtype == "int32":
        return plain(layer)
    (a, b), first, second, result = _operands(layer), layer.coding(0), layer.coding(1), layer.result
    product = layer.apply(ops.Mul(), layer.plus(a, -first.zero_point), layer.plus(b, -second.zero_point))
    by = Multiplier.of(first.scale * second.scale / result.scale)
    return rescaled(layer, product, by, zero_point=result.zero_point, clamp=layer.clamp)


@rule("SQUARED_DIFFERENCE")
def squared_difference(layer: Layer) -> Value:
    finer, result = 7 if layer.output.dtype == "int8" else 0, layer.result
    terms, common = _at_one_scale(layer, *_operands(layer), finer)
    difference = layer.apply(ops.Sub(), *terms)
    square = layer.apply(ops.Mul(), difference, difference)
    by = Multiplier.of(common * common / (4**finer * result.scale))
    positive = layer.clamped(square, 0, square.range.most)
    return rescaled(layer, positive, by, zero_point=result.zero_point, clamp=result.limits)

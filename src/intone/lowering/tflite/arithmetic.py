"""Operators on two tensors, which broadcast."""

from intone.ir import Value, ops
from intone.lowering.tflite.fixed_point import Multiplier
from intone.lowering.tflite.layer import Layer, rule
from intone.lowering.tflite.rescaling import rescaled


def operands(layer: Layer) -> list[Value]:
    both = [layer.operand(0), layer.operand(1)]
    rank = max(x.rank for x in both)
    return [layer.reshaped(x, (1,) * (rank - x.rank) + x.shape) for x in both]


@rule("ADD", "SUB")
def add(layer: Layer) -> Value:
    finer = 20 if layer.output.dtype == "int8" else 15
    codings, result = [layer.coding(0), layer.coding(1)], layer.result
    common = 2 * float(max(coding.scale for coding in codings))
    terms = (
        rescaled(layer, x, Multiplier.of(float(coding.scale) / common), origin=coding.zero_point, finer=finer)
        for x, coding in zip(operands(layer), codings, strict=True)
    )
    total = layer.apply(ops.Add() if layer.operator.name == "ADD" else ops.Sub(), *terms)
    by = Multiplier.of(common / (2**finer * float(result.scale)))
    return rescaled(layer, total, by, zero_point=result.zero_point, clamp=layer.clamp)

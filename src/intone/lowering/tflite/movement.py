"""Operators that move codes."""

from intone.ir import Value
from intone.lowering.tflite.layer import INTEGERS, Layer, rule


@rule("RESHAPE", "SQUEEZE", "EXPAND_DIMS", types=INTEGERS)
def reshape(layer: Layer) -> Value:
    return layer.reshaped(layer.operand(0), layer.output.shape)

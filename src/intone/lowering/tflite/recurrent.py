"""The LSTM, whose gates come in the order input, forget, cell, output."""

import numpy as np

from intone.core import dims, tflite
from intone.core.channels import Array
from intone.ir import Value, ops
from intone.ir.program import in_order
from intone.lowering.tflite.fixed_point import Multiplier
from intone.lowering.tflite.layer import Layer, limits_of, require, rule
from intone.lowering.tflite.movement import part_of
from intone.lowering.tflite.products import bias_of, origin_of, weights_of
from intone.lowering.tflite.rescaling import rescaled, rescaled_long
from intone.lowering.tflite.sigmoids import GATE_EXPONENT, exponent_of, logistic, tanh

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
# The positions of its inputs.
HIDDEN, CELL = 18, 19
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_VARIANTS = (*range(9, 12), 16, 17, *range(20, 24))

_INT16 = limits_of("int16")
_UNIT = 2.0**-15  # of a gate's result


def variables_of(operator: tflite.Operator) -> list[tflite.Tensor]:
    return [tensor for tensor in operator.inputs if tensor and tensor.is_variable]


@rule(
    LSTM,
    limits="With tanh, and without peepholes, a projection, layer norm or coupled gates, as in TFLite Micro. "
    "The option lstm_state says what becomes of its state.",
)
def lstm(layer: Layer) -> list[Value]:
    """The result, and then the two states that it leaves."""
    require(not any(map(layer.optional, _VARIANTS)), "it has peepholes, a projection or layer norm")
    require(layer.option("fused_activation_function", "") == "TANH", "its activation is not TANH")
    states = [layer.tensor(HIDDEN), layer.tensor(CELL)]
    require(
        variables_of(layer.operator) == states and states[0] is not states[1],
        "its two states must be its only variables",
    )
    require([x.dtype for x in states] == [layer.output.dtype, "int16"], "its states have the wrong types")
    order = (0, 1, 2) if layer.option("time_major") else (1, 0, 2)
    x = layer.transposed(layer.operand(0, rank=3), order)
    steps, rows, _ = dims.fixed(x.shape)
    size = len(weights_of(layer, _INPUT_WEIGHTS[0], 2)[0])
    bias = np.concatenate([bias_of(layer, index, size) for index in _BIASES])
    inputs = _gate_inputs(layer, x, 0, _INPUT_WEIGHTS, size, bias)

    hidden_limits = limits_of(layer.output.dtype)
    parameters = [
        Value(ops.Input(name, (1, rows, width), *limits), origin=layer.origin)
        for name, width, limits in (
            ("gates", 4 * size, _INT16),
            ("hidden", size, hidden_limits),
            ("cell", size, _INT16),
        )
    ]
    results = _step(layer, *parameters)
    body = in_order([*parameters, *results])
    firsts = (layer.reshaped(layer.input(index), (1, rows, size)) for index in (HIDDEN, CELL))
    both = Value(ops.Scan(body, tuple(map(body.index, results))), inputs, *firsts, origin=layer.origin)
    hidden, cell = (part_of(layer, both, 2, start, size) for start in (0, size))
    lasts = (
        layer.reshaped(part_of(layer, y, 0, steps - 1, 1), state.shape)
        for y, state in zip((hidden, cell), states, strict=True)
    )
    return [layer.transposed(hidden, order), *lasts]


def _gate_inputs(
    layer: Layer, x: Value, source: int, indices: range, size: int, bias: Array | int = 0
) -> Value:
    """What one source adds to all four gates, in int16."""
    matrices, scales = zip(*(weights_of(layer, index, 2) for index in indices), strict=True)
    require({matrix.shape for matrix in matrices} == {(size, x.shape[-1])}, "its weights do not match")
    require(all(scale.size == 1 for scale in scales), "its weights have a scale for each output")
    weights, coding = np.concatenate(matrices), layer.coding(source)
    by = Multiplier.of(coding.scale * np.repeat(scales, size).astype(np.float64) / 2**GATE_EXPONENT)
    rescale = rescaled if coding.dtype == "int8" else rescaled_long
    origin = origin_of(weights, coding.zero_point, bias)
    return rescale(layer, layer.apply(ops.MatMul(), x, weights.T), by, origin=origin, clamp=_INT16)


def _step(layer: Layer, inputs: Value, hidden: Value, cell: Value) -> tuple[Value, Value]:
    size, coding, cell_scale = dims.most(cell.shape[-1]), layer.coding(HIDDEN), layer.coding(CELL).scale

    def add(a: Value, b: Value) -> Value:
        return layer.clamped(layer.apply(ops.Add(), a, b), *_INT16)

    def multiply(
        a: Value, b: Value, real: float, zero_point: int = 0, clamp: tuple[int, int] = _INT16
    ) -> Value:
        product = layer.apply(ops.Mul(), a, b)
        return rescaled(layer, product, Multiplier.of(real), zero_point=zero_point, clamp=clamp)

    gates = add(inputs, _gate_inputs(layer, hidden, HIDDEN, _RECURRENT_WEIGHTS, size))
    admitted, kept, candidate, shown = (
        function(layer, part_of(layer, gates, 2, index * size, size))
        for index, function in enumerate((logistic, logistic, tanh, logistic))
    )
    cell = add(multiply(kept, cell, _UNIT), multiply(admitted, candidate, _UNIT**2 / cell_scale))
    if (clip := float(layer.option("cell_clip"))) > 0:
        limit = int(min(clip / cell_scale, _INT16[1]))
        cell = layer.clamped(cell, -limit, limit)
    left = exponent_of(cell_scale) - GATE_EXPONENT
    require(-31 <= left <= 14, "its cell's scale is out of range")
    squashed = tanh(layer, cell, 3 << max(left, 0), max(-left, 0))
    return multiply(squashed, shown, _UNIT**2 / coding.scale, coding.zero_point, coding.limits), cell

"""Functions of one number: a table where the slope is moderate everywhere, and the steep ones."""

import numpy as np

from intone.core import channels
from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, constant, imports

_MOST_POWER = 4  # of those that an even table holds


@imports("Sigmoid", "Tanh", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Elu", "Softplus", "Mish")
@imports("Selu", "Celu", "Softsign", "Sin", "Cos", "Atan", "Asinh")
@imports("Exp", "Sinh", "Cosh", limits="Saturates at 64 times the largest result in the samples.")
def function(node: OnnxNode) -> Operand:
    attributes = {name: node.get(name) for name in sorted(node.source.attributes)}
    return node.function(node.source.op_type, node.input(0), **attributes)


@imports("Abs", integers="wide")
def absolute(node: OnnxNode) -> Operand:
    return magnitude(node, node.input(0))


def magnitude(node: OnnxNode, x: Operand) -> Operand:
    if x.is_integer:
        return node.elementwise("Max", x, node.binary("Mul", x, constant(-1)))
    return node.function("Abs", x)


@imports("Swish")
def swish(node: OnnxNode) -> Operand:
    x = node.input(0)
    gate = node.function("Sigmoid", node.binary("Mul", x, constant(node.get("alpha", 1.0))))
    return node.binary("Mul", x, gate)


@imports("PRelu")
def parametric_relu(node: OnnxNode) -> Operand:
    x, slope = node.input(0), node.input(1)
    if slope.data is not None and channels.compact(slope.data).size == 1:
        return node.function("LeakyRelu", x, alpha=float(slope.data.flat[0]))
    return node.binary("Add", node.clip(x, low=0.0), node.binary("Mul", node.clip(x, high=0.0), slope))


@imports("ThresholdedRelu")
def thresholded_relu(node: OnnxNode) -> Operand:
    x = node.input(0)
    passes = node.elementwise("Less", constant(node.get("alpha", 1.0)), x)
    return node.elementwise("Where", passes, x, constant(0.0))


@imports("Log", "Sqrt", limits="A negative input counts as 0, and Log of 0 is that of half a code.")
def steep(node: OnnxNode) -> Operand:
    return node.elementwise(node.source.op_type, node.input(0))


@imports(
    "Pow",
    integers="wide",
    limits="A negative base needs one constant exponent. Integers take the exponents 1 to 4.",
)
def power(node: OnnxNode) -> Operand:
    x, exponent = node.input(0), node.input(1)
    is_one = exponent.data is not None and channels.compact(exponent.data).size == 1
    number = float(exponent.tensor.constant.flat[0]) if is_one else None
    if x.is_integer and number not in range(1, _MOST_POWER + 1):
        raise RefusedError(f"on integers, its exponent must be one whole number from 1 to {_MOST_POWER}")
    if number is not None:
        return raised(node, node.expand(x, exponent.shape), number)
    if x.data is not None and x.data.min() <= 0:
        raise RefusedError("its base must be positive, since its exponent is not constant")
    exponent = Operand(exponent.tensor, exponent.shape)
    if x.data is not None:
        return node.function("Exp", node.binary("Mul", exponent, constant(np.log(x.data))))
    is_zero = node.negated(x)
    logarithm = node.elementwise("Log", node.elementwise("Where", is_zero, constant(1.0), x))
    y = node.function("Exp", node.binary("Mul", logarithm, exponent))
    return node.elementwise("Where", is_zero, node.negated(exponent), y)


def raised(node: OnnxNode, x: Operand, exponent: float) -> Operand:
    if exponent == 0:
        return node.binary("Add", node.binary("Mul", x, constant(0.0)), constant(1.0))
    if x.is_integer:
        return x if exponent == 1 else node.binary("Mul", raised(node, x, exponent - 1), x)
    if abs(exponent) == 0.5:  # as a normalisation has it
        root = node.elementwise("Sqrt", x)
        return root if exponent > 0 else node.elementwise("Div", constant(1.0), root)
    if exponent in range(1, _MOST_POWER + 1):
        return node.function("Pow", x, float(exponent))
    return node.emit("Power", [x], x.shape, exponent=float(exponent))

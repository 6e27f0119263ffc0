"""Functions of one number. Each has a moderate slope everywhere, so one table can hold it."""

from intone.frontend.graph import Step
from intone.frontend.reading import Operand, Reading, RefusedError, constant, reads

_MOST_POWER = 4


@reads("Sigmoid", "Tanh", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Elu", "Softplus", "Mish")
@reads("Abs")
def function(node: Reading) -> Operand:
    attributes = {name: node.get(name) for name in sorted(node.source.attributes)}
    return _apply(node, node.input(0), Step(node.source.op_type, (0,), attributes))


@reads("Swish")
def swish(node: Reading) -> Operand:
    x = node.input(0)
    gate = _apply(node, node.binary("Mul", x, constant(node.get("alpha", 1.0))), Step("Sigmoid", (0,)))
    return node.binary("Mul", x, gate)


@reads("Pow")
def power(node: Reading) -> Operand:
    x, exponent = node.input(0), node.constant(1, "exponent")
    if exponent.size != 1 or exponent.item() not in (-0.5, 0.5, *range(1, _MOST_POWER + 1)):
        raise RefusedError(f"its exponent must be one whole number from 1 to {_MOST_POWER}")
    x = node.with_rank(x, exponent.ndim)
    if abs(exponent.item()) == 0.5:  # as a part of a normalisation
        root = node.emit("Sqrt", [x], x.shape)
        return root if exponent.item() > 0 else node.elementwise("Div", constant(1.0), root)
    return _apply(node, x, Step("Pow", (0, float(exponent.item()))))


def _apply(node: Reading, x: Operand, step: Step) -> Operand:
    return node.emit("Function", [x], x.shape, steps=(step,))

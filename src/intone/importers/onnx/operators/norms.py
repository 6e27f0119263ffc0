"""Normalisations: as operators, and as exporters spell them out."""

import math
from collections.abc import Sequence

from intone.core import channels
from intone.graph.graph import Node, Step, Tensor
from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, axis_in, constant, imports, operand

_NEGLIGIBLE = 1e-5  # a floor or an addend on a norm, up to which it acts as its square would under the root
_SHORTEST = 1e-30  # a vector of zeros stays zeros


@imports("LayerNormalization", "RMSNormalization")
def layer_norm(node: OnnxNode) -> Operand | list[Operand]:
    x, centred = node.input(0), node.source.op_type == "LayerNormalization"
    axes, epsilon = range(axis_in(node.get("axis", -1), x.rank), x.rank), node.get("epsilon", 1e-5)
    y = node.binary("Mul", _normalized(node, x, axes, epsilon, centred), node.input(1))
    y = node.binary("Add", y, node.input(2)) if node.optional(2) else y
    if len(node.source.outputs) == 1:
        return y
    mean, _, variance = _moments(node, x, axes)
    return [
        y,
        mean,
        node.emit("Power", [node.binary("Add", variance, constant(epsilon))], mean.shape, exponent=-0.5),
    ]


@imports("InstanceNormalization")
def instance_norm(node: OnnxNode) -> Operand:
    x = node.input(0)
    return _with_gain(node, _normalized(node, x, range(2, x.rank), node.get("epsilon", 1e-5), True))


@imports("GroupNormalization")
def group_norm(node: OnnxNode) -> Operand:
    x, groups = node.input(0), node.get("num_groups")
    split = node.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = _normalized(node, split, range(2, split.rank), node.get("epsilon", 1e-5), True)
    if node.opset < 21 and node.input(1).shape == (groups,):  # then the gain was one for each group
        return node.reshape(_with_gain(node, y), x.shape)
    return _with_gain(node, node.reshape(y, x.shape))


def _with_gain(node: OnnxNode, y: Operand) -> Operand:
    gain, offset = (node.reshape(node.input(i), (y.shape[1], *[1] * (y.rank - 2))) for i in (1, 2))
    return node.binary("Add", node.binary("Mul", y, gain), offset)


@imports("MeanVarianceNormalization")
def standardize(node: OnnxNode) -> Operand:
    """Its epsilon is added after the root."""
    x, epsilon = node.input(0), node.get("epsilon", 1e-9)
    axes = sorted(axis_in(axis, x.rank) for axis in node.get("axes", (0, 2, 3)) or range(x.rank))
    if epsilon <= _NEGLIGIBLE:
        return _normalized(node, x, axes, epsilon**2, True)
    _, deviation, variance = _moments(node, x, axes)
    return node.elementwise(
        "Div", deviation, node.binary("Add", node.elementwise("Sqrt", variance), constant(epsilon))
    )


def _moments(node: OnnxNode, x: Operand, axes: Sequence[int]) -> tuple[Operand, Operand, Operand]:
    """The mean, the deviation from it, and the variance."""
    mean = node.reduce("ReduceMean", x, axes)
    deviation = node.binary("Sub", x, mean)
    return mean, deviation, node.reduce("ReduceMean", node.binary("Mul", deviation, deviation), axes)


@imports("LpNormalization")
def lp_norm(node: OnnxNode) -> Operand:
    x = node.input(0)
    axes = [axis_in(node.get("axis", -1), x.rank)]
    if node.get("p", 2) == 2:
        return _to_unit_length(node, x, axes, 0.0, centred=False)
    length = node.reduce("ReduceSum", node.function("Abs", x), axes)
    return node.elementwise("Div", x, node.clip(length, low=_SHORTEST))


@imports("LRN")
def local_response(node: OnnxNode) -> Operand:
    x, size = node.input(0), node.get("size")
    squares = node.reshape(node.binary("Mul", x, x), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    window = {"strides": (1, 1), "dilations": (1, 1), "pads": ((size - 1) // 2, 0, size // 2, 0)}
    mean = node.emit(
        "AveragePool",
        [squares],
        squares.shape,
        kernel_shape=(size, 1),
        ceil_mode=0,
        count_include_pad=1,
        **window,
    )
    base = node.binary("Mul", node.reshape(mean, x.shape), constant(node.get("alpha", 1e-4)))
    base = node.binary("Add", base, constant(node.get("bias", 1.0)))
    return node.binary("Mul", x, node.emit("Power", [base], x.shape, exponent=-node.get("beta", 0.75)))


def _normalized(node: OnnxNode, x: Operand, axes: Sequence[int], epsilon: float, centred: bool) -> Operand:
    if not 0 <= epsilon < math.inf:
        raise RefusedError(f"its epsilon is {epsilon}")
    return node.emit("Normalize", [x], x.shape, axes=tuple(axes), epsilon=epsilon, centred=centred)


def _to_unit_length(
    node: OnnxNode, x: Operand, axes: Sequence[int], epsilon: float, centred: bool
) -> Operand:
    count = math.prod(x.shape[axis] for axis in axes)
    return node.binary("Mul", _normalized(node, x, axes, epsilon / count, centred), constant(count**-0.5))


def quotient(node: OnnxNode, x: Operand, divisor: Operand) -> Operand:
    """By a variable. It is a normalisation if that is the root of the mean or the sum of `x` squared."""
    return _normalisation(node, x, divisor) or node.elementwise("Div", x, divisor)


def _normalisation(node: OnnxNode, x: Operand, divisor: Operand) -> Operand | None:
    spread = _before(node, divisor.tensor, "Expand")
    tensor, floor = _without_guard(node, spread)
    root = node.producer(tensor, "Sqrt")
    if root is None or floor > _NEGLIGIBLE:
        return None
    tensor, epsilon = _without_guard(node, root.inputs[0])
    total = node.producer(tensor, "ReduceMean", "ReduceSum")
    squared = _squared(node, total.inputs[0]) if total else None
    if total is None or squared is None or spread.shape != total.output.shape:
        return None
    axes = total.attributes["axes"]
    own, other = (_uncentred(node, tensor, axes) for tensor in (x.tensor, squared))
    if own != other or x.shape != squared.shape:
        return None
    spell = _normalized if total.op == "ReduceMean" else _to_unit_length
    return spell(node, operand(own[0]), axes, epsilon + floor**2, own[1])


def _before(node: OnnxNode, tensor: Tensor, *ops: str) -> Tensor:
    while producer := node.producer(tensor, *ops):
        tensor = producer.inputs[0]
    return tensor


def _without_guard(node: OnnxNode, tensor: Tensor) -> tuple[Tensor, float]:
    """Before the small number that keeps it from zero, and that number."""
    tensor = _before(node, tensor, "Reshape")
    guard = node.producer(tensor, "Add", "Clip")
    number = _guard(guard) if guard else None
    return (_before(node, guard.inputs[0], "Reshape"), number) if guard and number else (tensor, 0.0)


def _guard(guard: Node) -> float | None:
    if guard.op == "Clip":
        low, high = guard.attributes["min"], guard.attributes["max"]
        return low if 0 < low <= _NEGLIGIBLE and high > 1e38 else None
    addend = guard.inputs[1].data
    is_one = addend is not None and channels.compact(addend).size == 1 and addend.flat[0] > 0
    return float(guard.inputs[1].constant.flat[0]) if is_one else None


def _squared(node: OnnxNode, tensor: Tensor) -> Tensor | None:
    """What the tensor is the square of."""
    if product := node.producer(tensor, "Mul"):
        return product.inputs[0] if product.inputs[0] is product.inputs[1] else None
    power = _step(node, tensor, Step("Pow", (0, 2.0)))
    return power and (_step(node, power, Step("Abs", (0,))) or power)


def _step(node: OnnxNode, tensor: Tensor, step: Step) -> Tensor | None:
    function = node.producer(tensor, "Function")
    return function.inputs[0] if function and function.attributes["steps"] == (step,) else None


def _uncentred(node: OnnxNode, tensor: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, bool]:
    """The tensor before its mean was taken from it, and whether it was."""
    if difference := node.producer(tensor, "Sub"):
        x, spread = difference.inputs[0], _before(node, difference.inputs[1], "Expand")
        mean = node.producer(_before(node, spread, "Reshape"), "ReduceMean")
        if mean and (mean.inputs[0], mean.attributes["axes"], mean.output.shape) == (x, axes, spread.shape):
            return x, True
    return tensor, False

"""Recognising a normalisation that an exporter has spelled out."""

from collections.abc import Sequence

from intone.core import dims
from intone.graph import ops
from intone.graph.builder import Builder, Operand, operand
from intone.graph.graph import AnyNode, Graph, Tensor
from intone.graph.passes.rewrite import rewrite

NEGLIGIBLE = 1e-5  # a floor or an addend on a norm, up to which it acts as its square would under the root


def fuse_normalizations(graph: Graph) -> Graph:
    return rewrite(graph, _quotient)


def to_unit_length(build: Builder, x: Operand, axes: Sequence[int], epsilon: float, centred: bool) -> Operand:
    count = dims.capacity(ops.fixed([x.shape[axis] for axis in axes]))
    return build.multiply(build.emit(ops.Normalize(tuple(axes), epsilon / count, centred), x), count**-0.5)


def _quotient(build: Builder, node: AnyNode) -> Operand | None:
    """A product with a reciprocal is a quotient too."""
    if isinstance(node.op, ops.Div):
        return _normalization(build, *node.inputs)
    for x, factor in (node.inputs, node.inputs[::-1]) if isinstance(node.op, ops.Mul) else ():
        if (
            x.data is None
            and (division := build.producer(factor, ops.Div))
            and division.inputs[0].number == 1
        ):
            divisor = division.inputs[1]
            return _normalization(build, x, divisor) or build.emit(ops.Div(), operand(x), operand(divisor))
    return None


def _normalization(build: Builder, x: Tensor, divisor: Tensor) -> Operand | None:
    """If the divisor is the root of the mean or the sum of `x` squared."""
    spread = _before(build, divisor, ops.Expand)
    tensor, floor = _without_guard(build, spread)
    root = build.producer(tensor, ops.Power)
    if root is None or root.op.exponent != 0.5 or floor > NEGLIGIBLE:
        return None
    tensor, epsilon = _without_guard(build, root.inputs[0])
    total = build.producer(tensor, ops.Reduce)
    total = None if total and isinstance(total.op, ops.Extreme) else total
    squared = _squared(build, total.inputs[0]) if total else None
    if total is None or squared is None or spread.shape != total.output.shape or x.shape != squared.shape:
        return None
    axes, epsilon = total.op.over, epsilon + floor**2
    source, centred = _uncentred(build, x, axes)
    if (source, centred) != _uncentred(build, squared, axes):
        return None
    if isinstance(total.op, ops.ReduceSum):
        is_fixed = dims.is_fixed([x.shape[axis] for axis in axes])
        return to_unit_length(build, operand(source), axes, epsilon, centred) if is_fixed else None
    return build.emit(ops.Normalize(axes, epsilon, centred), operand(source))


def _before(build: Builder, tensor: Tensor, kind: type[ops.Op]) -> Tensor:
    while producer := build.producer(tensor, kind):
        tensor = producer.inputs[0]
    return tensor


def _without_guard(build: Builder, tensor: Tensor) -> tuple[Tensor, float]:
    """Before the small number that keeps it from zero, and that number."""
    tensor = _before(build, tensor, ops.Reshape)
    if (clip := build.producer(tensor, ops.Clip)) and 0 < clip.op.low <= NEGLIGIBLE and clip.op.high > 1e38:
        return _before(build, clip.inputs[0], ops.Reshape), clip.op.low
    add = build.producer(tensor, ops.Add)
    if add and (addend := add.inputs[1].number) is not None and addend >= 0:  # float16 rounds 1e-12 to 0
        return _before(build, add.inputs[0], ops.Reshape), addend
    return tensor, 0.0


def _squared(build: Builder, tensor: Tensor) -> Tensor | None:
    """What the tensor is the square of."""
    if product := build.producer(tensor, ops.Mul):
        return product.inputs[0] if product.inputs[0] is product.inputs[1] else None
    power = build.producer(tensor, ops.WholePower)
    return _before(build, power.inputs[0], ops.Abs) if power and power.op.exponent == 2 else None


def _uncentred(build: Builder, tensor: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, bool]:
    """The tensor before its mean was taken from it, and whether it was."""
    if difference := build.producer(tensor, ops.Sub):
        x, spread = difference.inputs[0], _before(build, difference.inputs[1], ops.Expand)
        mean = build.producer(_before(build, spread, ops.Reshape), ops.ReduceMean)
        if mean and (mean.inputs[0], mean.op.over, mean.output.shape) == (x, axes, spread.shape):
            return x, True
    return tensor, False

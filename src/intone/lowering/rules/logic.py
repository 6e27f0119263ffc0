"""Comparisons and Where."""

import numpy as np

from intone.core import channels
from intone.core.encoding import Encoding, binary_scale
from intone.graph import AnyNode, Node, Tensor
from intone.graph import ops as real
from intone.ir import Value, ops
from intone.lowering.align import add_at_one_scale, in_one_encoding, with_room
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import by_position, lowers

_SLACK = 1e-6  # of a code: float rounding in a threshold that lies on one


@lowers(real.Comparison)
def compare(build: Builder, node: AnyNode, x: Quantized, other: Quantized | None = None) -> Quantized:
    """A constant becomes a threshold on the codes."""
    is_first = node.inputs[0].data is None
    reals = np.zeros(1) if other else node.inputs[1 if is_first else 0].constant
    x = add_at_one_scale(build, x, other, subtract=True) if other else x
    proven = x.codes.range
    code = np.clip(reals.astype(np.float64) / x.scale + x.zero_point, proven.least - 1, proven.most + 1)
    code = (
        code
        if isinstance(node.op, real.Equal)
        else np.ceil(code - _SLACK)
        if is_first
        else np.floor(code + _SLACK)
    )
    pair = (x.codes, build.beside(code, node.output.shape))
    holds = build.apply(
        ops.Compare("equal" if isinstance(node.op, real.Equal) else "less"), *pair[:: 1 if is_first else -1]
    )
    return Quantized(build.filled(holds, node.output.shape), Encoding(1.0))


def condition(build: Builder, tensor: Tensor, x: Quantized | None) -> Value:
    return build.whole(x) if x else build.beside(tensor.constant.astype(np.uint8), tensor.shape)


@lowers(real.Where)
def where(build: Builder, node: AnyNode, *variables: Quantized) -> Quantized:
    test, *choices = by_position(node, variables)
    given = [x for x in choices if x]
    constants = [x.data.astype(np.float64) for x in node.inputs[1:] if x.data is not None]
    if len(given) == 2:
        a, b = in_one_encoding(build, *given)
        encoding, codes = a.encoding, iter([a.codes, b.codes])
    elif given:
        x = given[0] if given[0].codes.shape == node.output.shape else build.one_scale(given[0])
        x = build.refined(x) if constants[0].any() else build.with_whole_zero(x)
        x = with_room(build, x, np.abs(constants[0]).max(keepdims=True).ravel())
        encoding, codes = x.encoding, iter([x.codes])
    else:
        largest = max(np.abs(x).max() for x in constants)
        encoding, codes = Encoding(binary_scale(largest, 30)), iter([])
    numbers = (channels.compact(x) / encoding.scale + encoding.zero_point for x in constants)
    values = [next(codes) if x else build.beside(next(numbers), node.output.shape) for x in choices]
    chosen = build.apply(ops.Select(), condition(build, node.inputs[0], test), *values)
    return Quantized(build.filled(chosen, node.output.shape), encoding)


@lowers(real.Hide)
def hide(build: Builder, node: Node[real.Hide], *variables: Quantized) -> Quantized:
    """What is hidden gets a code that nothing else has."""
    keep, x = by_position(node, variables)
    assert x is not None
    x = build.one_scale(x, 30)
    farthest = 2 * x.codes.range.magnitude + 1
    beyond = build.integers(-farthest if node.op.is_below else farthest, x.codes.rank)
    return Quantized(
        build.apply(ops.Select(), condition(build, node.inputs[0], keep), x.codes, beyond), x.encoding
    )


@lowers(real.Shrink)
def shrink(build: Builder, node: Node[real.Shrink], x: Quantized) -> Quantized:
    x = build.centred(build.refined(x))
    limit, bias = np.floor(node.op.lambd / x.scale + _SLACK), node.op.bias / x.scale
    is_below = build.arithmetic(ops.Compare("less"), x.codes, -limit)
    is_within = build.arithmetic(ops.Compare("less"), x.codes, limit + 1)
    raised, lowered = (build.arithmetic(op, x.codes, bias) for op in (ops.Add(), ops.Sub()))
    rest = build.apply(ops.Select(), is_within, build.integers(0, x.codes.rank), lowered)
    return Quantized(build.apply(ops.Select(), is_below, raised, rest), x.encoding)

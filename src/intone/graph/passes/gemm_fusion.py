"""Folding neighbours into Conv and Dense: BatchNorm and biases after them, zero padding before."""

import dataclasses
import operator

import numpy as np

from intone.core import channels
from intone.graph import ops
from intone.graph.graph import AnyNode, Graph, Node, Tensor, matching


def fuse_into_gemms(graph: Graph) -> Graph:
    producers: dict[Tensor, AnyNode] = {}
    for node in graph.nodes:
        earlier = producers.get(node.inputs[0]) if node.inputs else None
        is_private = earlier and graph.sole_user(earlier.output)
        merged = None
        if (conv := matching(node, ops.Conv)) and (
            pad := matching(_untransposed(earlier, producers), ops.Pad)
        ):
            merged = _padded(conv, pad)
        elif is_private and (gemm := matching(earlier, ops.Gemm)):
            merged = _scaled(gemm, node)
        elif is_private and (last := matching(earlier, ops.Interleave)) and (early := _before(last, node)):
            gemm = matching(producers[early.inputs[0]], ops.Gemm)
            producers[early.output] = (gemm and _scaled(gemm, early)) or early
            merged = dataclasses.replace(last, inputs=(early.output,), output=node.output)
        producers[node.output] = merged or node
    return graph.with_nodes(producers.values())


def _untransposed(node: AnyNode | None, producers: dict[Tensor, AnyNode]) -> AnyNode | None:
    """What precedes two transposes that cancel, as they do between the layers of a channels-last model."""
    second = matching(node, ops.Transpose)
    first = second and matching(producers.get(second.inputs[0]), ops.Transpose)
    return (
        producers.get(first.inputs[0]) if first and second and first.op.order == second.op.inverse else node
    )


def _before(interleave: Node[ops.Interleave], node: AnyNode) -> AnyNode | None:
    """A per-channel node after a transposed convolution, moved up to its sums."""
    x, numbers = (
        interleave.inputs[0],
        [channels.compact(constant.data) for constant in node.inputs[1:] if constant.data is not None],
    )
    if not isinstance(node.op, ops.Add | ops.Mul | ops.Clip) or len(node.variables) > 1:
        return None
    if channels.long_axes(*numbers) not in ([], [1]) or node.output.shape != interleave.output.shape:
        return None
    spread = (interleave.op.for_each_phase(array).reshape(1, -1, *[1] * (x.rank - 2)) for array in numbers)
    return dataclasses.replace(node, inputs=(x, *map(Tensor.of, spread)), output=Tensor(x.shape))


def _padded(conv: Node[ops.Conv], pad: Node[ops.Pad]) -> AnyNode | None:
    if pad.op.value or any(pad.op.before[:2] + pad.op.after[:2]):
        return None
    window = conv.op.window
    before = map(operator.add, pad.op.before[2:], window.before)
    after = map(operator.add, pad.op.after[2:], window.after)
    op = ops.Conv(dataclasses.replace(window, before=tuple(before), after=tuple(after)), conv.op.groups)
    return dataclasses.replace(conv, op=op, inputs=(pad.inputs[0], *conv.inputs[1:]))


def _scaled(gemm: Node[ops.Gemm], node: AnyNode) -> AnyNode | None:
    """With a following per-channel Mul or Add inside it. Prequantized weights keep their codes."""
    (x, weights, bias), op = gemm.inputs, node.op
    is_scaling = isinstance(op, ops.Add) or (isinstance(op, ops.Mul) and weights.grid is None)
    if not is_scaling or node.inputs[1].data is None or node.output.shape != gemm.output.shape:
        return None
    numbers = channels.compact(node.inputs[1].data)
    if channels.long_axes(numbers) not in ([], [gemm.op.channel_axis(x.rank)]):
        return None
    if isinstance(op, ops.Mul):
        factor = channels.along(numbers, 0 if isinstance(gemm.op, ops.Conv) else 1, weights.rank)
        weights = Tensor.of(weights.constant * factor.astype(np.float32), weights.name)
    bias = Tensor.of(op.evaluate(bias.constant, numbers.ravel()))
    return dataclasses.replace(gemm, inputs=(x, weights, bias), output=node.output)

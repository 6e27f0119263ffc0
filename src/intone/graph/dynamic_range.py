"""What leads to a logarithm, a root or a divisor: there small values matter as much as large ones."""

import numpy as np

from intone.graph import ops
from intone.graph.builder import Builder, Operand, operand
from intone.graph.graph import AnyNode, Graph, Tensor
from intone.graph.passes.rewrite import rewrite


def is_singular(graph: Graph, node: AnyNode) -> bool:
    """Dividing by a count is not."""
    is_by_count = isinstance(node.op, ops.Div) and node.inputs[1] in graph.integers
    return isinstance(node.op, ops.Singular) and not is_by_count


def find_hdr(graph: Graph) -> set[Tensor]:
    """The tensors of high dynamic range. A GEMM ends the search, unless it is a filter bank."""
    found: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if is_singular(graph, node) or (
            node.output in found and (node.op.keeps_small or is_filter_bank(node))
        ):
            found.update(node.variables)
    return found - graph.integers


def find_exact_zeros(graph: Graph) -> set[Tensor]:
    """The tensors in which a token of zeros stays one, on its way to a normalisation or a singular function.

    There the least error would grow to full size.
    """
    zeros = {x.tensor for x in graph.inputs}
    for node in graph.nodes:
        if _can_give_zeros(node, zeros):
            zeros.add(node.output)
    found: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Normalize) or is_singular(graph, node) or node.output in found:
            found |= zeros.intersection(node.variables)
    return found


def _can_give_zeros(node: AnyNode, zeros: set[Tensor]) -> bool:
    op, given = node.op, [x in zeros or x.number == 0 for x in node.inputs]
    if isinstance(op, ops.Embedding):
        return not node.inputs[1].constant.any(1).all()
    if isinstance(op, ops.Gemm):
        return given[0] and given[2]
    if isinstance(op, ops.Mul | ops.Where | ops.Concat | ops.MatMul):
        return any(given)
    if isinstance(op, ops.Function | ops.Clip):
        return given[0] and not op.evaluate(np.zeros(1)).any()
    if isinstance(op, ops.Movement | ops.Normalize):
        return given[0]
    return isinstance(op, ops.Pad | ops.Comparison) or (op.keeps_small and all(given))


def is_filter_bank(node: AnyNode) -> bool:
    """Whether it is a GEMM in which no term cancels another, as from a spectrum to its mel bands."""
    return isinstance(node.op, ops.Gemm) and bool(node.inputs[1].constant.min() >= 0)


def with_exact_magnitudes(graph: Graph) -> Graph:
    """Powers and absolute values of such tensors leave their even tables, which lose the small.

    So do the squares of a model that came quantized, where a table's error would tip later codes.
    """
    hdr = find_hdr(graph)

    def rule(build: Builder, node: AnyNode) -> Operand | None:
        is_exact = node.output in hdr or (graph.is_quantized and node.op == ops.WholePower(2))
        match node.op if is_exact else None:
            case ops.WholePower(exponent):
                x = operand(node.inputs[0])
                return build.multiply(x, x) if exponent == 2 else build.emit(ops.Power(exponent), x)
            case ops.Abs():
                x = operand(node.inputs[0])
                return build.emit(ops.Max(), x, build.multiply(x, -1.0))
        return None

    return rewrite(graph, rule)

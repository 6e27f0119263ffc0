"""Joining a softmax to the product that reads it, so that its division can come after the sums."""

from intone.graph import ops
from intone.graph.builder import Builder, Operand, operand
from intone.graph.graph import AnyNode, Graph
from intone.graph.passes.rewrite import rewrite


def fuse_attention(graph: Graph) -> Graph:
    def rule(build: Builder, node: AnyNode) -> Operand | None:
        softmax = build.producer(node.inputs[0], ops.Softmax) if isinstance(node.op, ops.MatMul) else None
        if softmax is None or softmax.op.axis != softmax.output.rank - 1:
            return None
        return build.emit(ops.Attend(), *map(operand, (*softmax.inputs, node.inputs[1])))

    return rewrite(graph, rule)

"""What most passes do: replace nodes one by one."""

import dataclasses
from collections.abc import Callable

from intone.graph import ops
from intone.graph.builder import Builder, Operand
from intone.graph.graph import AnyNode, Graph, Tensor


def rewrite(graph: Graph, rule: Callable[[Builder, AnyNode], Operand | None]) -> Graph:
    """Where `rule` gives another way to a node's result, that replaces the node. It sees earlier changes."""
    return graph.with_nodes(rewritten(graph, rule).values())


def rewritten(graph: Graph, rule: Callable[[Builder, AnyNode], Operand | None]) -> dict[Tensor, AnyNode]:
    """Each tensor's node, also where no output needs it."""
    producers: dict[Tensor, AnyNode] = {}
    for node in graph.nodes:
        build = Builder(node.name, node.source_op, producers, node.aliases)
        if result := rule(build, node):
            y = build.expand(result, node.output.shape).tensor
            is_last = y is next(reversed(build.made), None)
            last = (
                build.made.pop(y)
                if is_last
                else dataclasses.replace(node, op=ops.Expand(y.shape), inputs=(y,))
            )
            node = dataclasses.replace(last, output=node.output)
        producers |= build.made | {node.output: node}
    return producers

"""Merging each chain of elementwise nodes that has one variable input into one function.

That recognises GELU and SiLU however an exporter spells them, without knowing their formulas.
"""

import dataclasses
from collections.abc import Sequence

from intone.graph import ops
from intone.graph.graph import AnyNode, Graph, Node, Tensor, matching


def merge_chains(graph: Graph) -> Graph:
    merged: set[AnyNode] = set()
    nodes = []
    for node in reversed(graph.nodes):
        if node not in merged:
            chain = _chain_to(graph, node)
            merged.update(chain)
            nodes.append(_as_function(chain) if len(chain) > 1 else node)
    return graph.with_nodes(nodes[::-1])


def _is_scalar(node: AnyNode) -> bool:
    """Whether it treats every element alike, and has no jump."""
    is_smooth = isinstance(node.op, ops.Function | ops.Clip | ops.Arithmetic | ops.Singular)
    return is_smooth and all(
        x.shape == node.output.shape if x.data is None else x.number is not None for x in node.inputs
    )


def _chain_to(graph: Graph, last: AnyNode) -> list[Node[ops.Elementwise]]:
    """The longest one that ends in `last`, holds a function, and whose inner tensors nothing else needs."""
    chain: list[Node[ops.Elementwise]] = []
    best: list[Node[ops.Elementwise]] = []
    needed: set[Tensor] = set()
    node = matching(last, ops.Elementwise)
    while node and _is_scalar(node):
        chain.insert(0, node)
        needed = needed - {node.output} | set(node.variables)
        if len(needed) == 1 and any(isinstance(step.op, ops.Function) for step in chain) and _is_tame(chain):
            best = list(chain)
        latest = max(needed, key=graph.order.__getitem__)
        is_inner = latest not in graph.results and all(user in chain for user in graph.users[latest])
        node = graph.producer(latest, ops.Elementwise) if is_inner else None
    return best


def _is_tame(chain: Sequence[AnyNode]) -> bool:
    """Whether each singular node follows an exponential, as in a decomposed sigmoid or softplus."""
    curved: set[Tensor] = set()
    for node in chain:
        if isinstance(node.op, ops.Singular) and node.inputs[-1] not in curved:
            return False
        if curved.intersection(node.inputs) or (isinstance(node.op, ops.Function) and node.op.is_exponential):
            curved.add(node.output)
    return True


def _as_function(chain: Sequence[Node[ops.Elementwise]]) -> AnyNode:
    """It goes by the name of its first function."""
    x = chain[0].variables[0]
    results = {x: 0} | {node.output: number for number, node in enumerate(chain, 1)}
    steps = (
        (node.op, tuple(results.get(tensor, tensor.number or 0.0) for tensor in node.inputs))
        for node in chain
    )
    named: AnyNode = next(node for node in chain if isinstance(node.op, ops.Function))
    return dataclasses.replace(named, op=ops.Chain(tuple(steps)), inputs=(x,), output=chain[-1].output)

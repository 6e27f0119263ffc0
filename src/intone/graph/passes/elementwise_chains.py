"""Merging each chain of elementwise nodes that has one variable input into one Function.

That recognises GELU and SiLU however an exporter spells them, without knowing their formulas.
"""

import dataclasses
from collections.abc import Sequence

from intone.core import channels
from intone.graph.graph import STEEP, Graph, Node, Step, Tensor

_EXPONENTIAL = ("Exp", "Sigmoid", "Softplus")


def merge_chains(graph: Graph) -> Graph:
    merged: set[Node] = set()
    nodes = []
    for node in reversed(graph.nodes):
        if node not in merged:
            chain = _chain_to(graph, node)
            merged.update(chain)
            nodes.append(_as_function(chain) if len(chain) > 1 else node)
    return graph.with_nodes(nodes[::-1])


def _is_scalar(node: Node) -> bool:
    """Whether it treats every element alike."""
    return node.op in ("Function", "Clip", "Add", "Sub", "Mul", "Max", "Min", *STEEP) and all(
        x.shape == node.output.shape if x.data is None else channels.compact(x.data).size == 1
        for x in node.inputs
    )


def _chain_to(graph: Graph, last: Node) -> list[Node]:
    """The longest one that ends in `last`, holds a Function, and whose inner tensors nothing else needs."""
    outputs = {terminal.tensor for terminal in graph.outputs}
    chain: list[Node] = []
    best: list[Node] = []
    needed: set[Tensor] = set()
    node: Node | None = last
    while node and _is_scalar(node):
        chain.insert(0, node)
        needed = needed - {node.output} | set(node.variables)
        if len(needed) == 1 and any(own.op == "Function" for own in chain) and _is_tame(chain):
            best = list(chain)
        latest = max(needed, key=graph.order.__getitem__)
        is_inner = latest not in outputs and all(user in chain for user in graph.users[latest])
        node = graph.producers.get(latest) if is_inner else None
    return best


def _is_tame(chain: Sequence[Node]) -> bool:
    """Whether each steep node follows an exponential, as in a sigmoid or a softplus that is spelled out."""
    curved: set[Tensor] = set()
    for node in chain:
        if node.op in STEEP and node.inputs[-1] not in curved:
            return False
        if curved.intersection(node.inputs) or any(
            x.op in _EXPONENTIAL for x in node.attributes.get("steps", ())
        ):
            curved.add(node.output)
    return True


def _as_function(chain: Sequence[Node]) -> Node:
    """It goes by the name of its first function."""
    x = chain[0].variables[0]
    steps: list[Step] = []
    results = {x: 0}
    for node in chain:
        arguments = [results[own] if own.data is None else float(own.data.flat[0]) for own in node.inputs]
        if node.op == "Function":
            (step,) = node.attributes["steps"]
            steps.append(dataclasses.replace(step, arguments=(*arguments, *step.arguments[1:])))
        else:
            op = "Pow" if node.op == "Power" else node.op
            steps.append(
                Step(op, (*arguments, *map(float, node.attributes.values())))
            )  # such as Clip's limits
        results[node.output] = len(steps)
    named = next(node for node in chain if node.op == "Function")
    return dataclasses.replace(
        named, inputs=(x,), output=chain[-1].output, attributes={"steps": tuple(steps)}
    )

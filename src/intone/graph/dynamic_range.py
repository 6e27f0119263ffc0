"""What leads to a logarithm, a root or a divisor: there small values matter as much as large ones."""

import dataclasses

import numpy as np

from intone.graph.graph import MOVEMENTS, PRODUCTS, STEEP, Graph, Node, Step, Tensor

_SQUARE, _ABS = (Step("Pow", (0, 2.0)),), (Step("Abs", (0,)),)
_HIGHER = [(Step("Pow", (0, exponent)),) for exponent in (3.0, 4.0)]
_KEEP_SMALL = (
    *("Add", "Sub", "Mul", "Max", "Min", "Clip", "Concat", "Pad", "Where"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "AveragePool", "MaxPool"),
    *MOVEMENTS,
)


def is_singular(graph: Graph, node: Node) -> bool:
    """Dividing by a count is not."""
    return node.op in STEEP and not (node.op == "Div" and node.inputs[1] in graph.integers)


def find_hdr(graph: Graph) -> set[Tensor]:
    """The tensors that need a fine step near zero. A product ends the search, unless it is a filter bank."""
    fine: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if is_singular(graph, node):
            fine.update(node.variables)
        passes = node.op in _KEEP_SMALL or node.attributes.get("steps") in (_SQUARE, _ABS, *_HIGHER)
        if node.output in fine and (passes or is_filter_bank(node)):
            fine.update(node.variables)
    return fine - graph.integers


def is_filter_bank(node: Node) -> bool:
    """Whether it is a product in which no term cancels another, as from a spectrum to its mel bands."""
    return node.op in PRODUCTS and bool(node.inputs[1].constant.min() >= 0)


def with_exact_magnitudes(graph: Graph) -> Graph:
    """Powers and absolute values among the fine tensors leave their even tables, which lose the small."""
    fine, nodes = find_hdr(graph), []
    for node in graph.nodes:
        x, steps = node.inputs[0], node.attributes.get("steps") if node.output in fine else None
        if steps == _SQUARE:
            nodes.append(dataclasses.replace(node, op="Mul", inputs=(x, x), attributes={}))
        elif steps in _HIGHER:
            nodes.append(
                dataclasses.replace(node, op="Power", attributes={"exponent": steps[0].arguments[1]})
            )
        elif steps == _ABS:
            minus, negative = Tensor.of(np.full((1,) * x.rank, -1, np.float32)), Tensor(x.shape)
            nodes.append(
                dataclasses.replace(node, op="Mul", inputs=(x, minus), output=negative, attributes={})
            )
            nodes.append(dataclasses.replace(node, op="Max", inputs=(x, negative), attributes={}))
        else:
            nodes.append(node)
    return graph.with_nodes(nodes)

"""Folding a quantizer into the embedding before it, which leaves one table from an index to its codes."""

import dataclasses

import numpy as np

from intone.core import channels
from intone.graph.graph import MOVEMENTS, Graph, Node, Tensor


def quantize_tables(graph: Graph) -> Graph:
    nodes = {node.output: node for node in graph.nodes}
    for node in graph.nodes:
        if node.op == "Quantize" and (path := _from_embedding(graph, node)):
            embedding, rank = path[0], node.output.rank
            constants = [x.constant for x in node.inputs[1:]]
            if channels.long_axes(*constants) in ([], [rank - 1] * (len(path) == 1)):
                table = embedding.inputs[1].constant
                codes = node.attributes["quantizer"].codes(table, [x.ravel() for x in constants])
                given = Tensor.of(codes, embedding.inputs[1].name, np.broadcast_to(1.0, codes.shape))
                nodes[embedding.output] = dataclasses.replace(embedding, inputs=(embedding.inputs[0], given))
                nodes[node.output] = dataclasses.replace(
                    node, op="Reshape", inputs=node.inputs[:1], attributes={}
                )
    return graph.with_nodes(list(nodes.values()))


def _from_embedding(graph: Graph, node: Node) -> list[Node]:
    """An embedding and the movements from it to this node, if nothing else needs any of them."""
    path = [node]
    while (earlier := graph.producers.get(path[0].inputs[0])) and graph.sole_user(earlier.output):
        if earlier.op == "Embedding":
            return [earlier, *path[:-1]]
        if earlier.op not in MOVEMENTS:
            break
        path.insert(0, earlier)
    return []

"""Folding a quantizer into the embedding before it, which leaves one table from an index to its codes."""

import dataclasses

import numpy as np

from intone.core import channels
from intone.graph import ops
from intone.graph.graph import AnyNode, Graph, Tensor


def quantize_tables(graph: Graph) -> Graph:
    nodes = dict(graph.producers)
    for node in graph.of(ops.Quantize):
        path, constants = _from_embedding(graph, node), [x.constant for x in node.inputs[1:]]
        if path and channels.long_axes(*constants) in ([], [node.output.rank - 1] if len(path) == 1 else []):
            ids, table = path[0].inputs
            codes = node.op.evaluate(table.constant, *(x.ravel() for x in constants))
            coded = Tensor.of(codes, table.name, np.broadcast_to(1.0, codes.shape))
            nodes[path[0].output] = dataclasses.replace(path[0], inputs=(ids, coded))
            nodes[node.output] = dataclasses.replace(
                nodes[node.output], op=ops.Reshape(node.output.shape), inputs=node.inputs[:1]
            )
    return graph.with_nodes(nodes.values())


def _from_embedding(graph: Graph, node: AnyNode) -> list[AnyNode]:
    """An embedding and the movements from it to this node, if nothing else needs any of them."""
    path = [node]
    while (earlier := graph.producers.get(path[0].inputs[0])) and graph.sole_user(earlier.output):
        if isinstance(earlier.op, ops.Embedding):
            return [earlier, *path[:-1]]
        if not isinstance(earlier.op, ops.Movement):
            break
        path.insert(0, earlier)
    return []

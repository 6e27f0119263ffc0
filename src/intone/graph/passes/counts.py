"""Outputs whose size only a run decides: NonMaxSuppression's, and whatever is picked with it.

Within the program they have room for the most rows, and one more output counts those that are in use.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from intone.errors import IntoneError
from intone.graph.graph import ELEMENTWISE, MOVEMENTS, Graph, Node, Tensor, Terminal

_Rows = tuple[Node, int]  # the node whose rows a tensor has, and along which axis
Trims = Mapping[str, tuple[int, str]]  # for an output: that axis, and the name of its count


def with_counts(graph: Graph) -> tuple[Graph, Trims]:
    rows: dict[Tensor, _Rows] = {}
    for node in graph.nodes:
        if node.op == "Suppress" and not any(x in rows for x in node.inputs):
            rows[node.output] = node, 0
        elif any(x in rows for x in node.inputs):
            rows[node.output] = _followed(node, rows)
    nodes, counts, trims = list(graph.nodes), dict[Node, Terminal](), {}
    for terminal in (y for y in graph.outputs if y.tensor in rows):
        source, axis = rows[terminal.tensor]
        if source not in counts:
            flags, total, count = Tensor((source.output.shape[0], 1)), Tensor((1, 1)), Tensor((1,))
            steps: tuple[tuple[str, Tensor, Tensor, dict[str, Any]], ...] = (
                ("Slice", source.output, flags, {"starts": (0, 3), "steps": (1, 1)}),
                ("ReduceSum", flags, total, {"axes": (0,)}),
                ("Reshape", total, count, {}),
            )
            nodes += [
                dataclasses.replace(source, op=op, inputs=(x,), output=y, attributes=own)
                for op, x, y, own in steps
            ]
            counts[source] = Terminal(f"{terminal.name}.count", "int64", count)
        trims[terminal.name] = axis, counts[source].name
    return Graph(graph.inputs, tuple(nodes), (*graph.outputs, *counts.values())), trims


def _followed(node: Node, rows: Mapping[Tensor, _Rows]) -> _Rows:
    """Rows must stay apart, since the spare ones are no results."""
    tensors = [x for x in node.inputs if x in rows]
    (source, axis), y = rows[tensors[0]], node.output
    size = source.output.shape[0]
    x, is_index = tensors[0], node.op == "Pick" and tensors == [node.inputs[1]]
    if node.op == "Transpose":
        places = [node.attributes["perm"].index(axis)]
    elif node.op == "Reshape":
        places = [i for i in range(y.rank) if math.prod(y.shape[:i]) == math.prod(x.shape[:axis])]
    else:
        places = [axis] if node.op != "Slice" or node.attributes["steps"][axis] == 1 else []
    places = [place for place in places if y.shape[place] == size]
    is_kept = axis != node.attributes.get("axis") or is_index
    is_by_rows = node.op in (*ELEMENTWISE, *MOVEMENTS, "Concat", "Embedding", "Pick") and is_kept
    if not (is_by_rows and places and all(rows[own] == (source, axis) for own in tensors)):
        raise IntoneError(
            f'node "{node.name}" ({node.source_op}) mixes the rows of "{source.name}", whose number only a '
            "run decides. Export the model without it."
        )
    return source, places[0]

"""Outputs whose size only a run decides: NonMaxSuppression's, and whatever is picked with it.

Within the program they have room for the most rows, and one more output counts those that are in use.
"""

from collections.abc import Mapping

from intone.errors import IntoneError
from intone.graph import ops
from intone.graph.builder import Builder, operand
from intone.graph.graph import AnyNode, Graph, Tensor, Terminal

_Rows = tuple[AnyNode, int]  # the node whose rows a tensor has, and along which axis
Trims = Mapping[str, tuple[int, str]]  # for an output: that axis, and the name of its count


def with_counts(graph: Graph) -> tuple[Graph, Trims]:
    rows: dict[Tensor, _Rows] = {}
    for node in graph.nodes:
        if any(x in rows for x in node.inputs):
            rows[node.output] = _followed(node, rows)
        elif isinstance(node.op, ops.Suppress):
            rows[node.output] = node, 0
    nodes, counts, trims = list(graph.nodes), dict[AnyNode, Terminal](), {}
    for terminal in (y for y in graph.outputs if y.tensor in rows):
        source, axis = rows[terminal.tensor]
        if source not in counts:
            build = Builder(source.name, source.source_op, {})
            count = build.reshape(
                build.reduce(ops.ReduceSum, build.slice(operand(source.output), 1, 3, 1), [0]), [1]
            )
            nodes += build.made.values()
            counts[source] = Terminal(f"{terminal.name}.count", "int64", count.tensor)
        trims[terminal.name] = axis, counts[source].name
    return Graph(graph.inputs, tuple(nodes), (*graph.outputs, *counts.values()), graph.guards), trims


def _followed(node: AnyNode, rows: Mapping[Tensor, _Rows]) -> _Rows:
    """Rows must stay apart, since the spare ones are no results."""
    found = {(rows[x][0], node.axes.kept(i, rows[x][1])) for i, x in enumerate(node.inputs) if x in rows}
    source, axis = found.pop()
    if found or axis is None or node.output.shape[axis] != source.output.shape[0]:
        raise IntoneError(
            f'{node} mixes the rows of "{source.name}", whose number only a run decides. '
            "Export the model without it."
        )
    return source, axis

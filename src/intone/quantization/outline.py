"""The part of a plan that needs no samples. For a model that came quantized, that is all of it."""

from collections.abc import Collection, Mapping

from intone.errors import IntoneError
from intone.graph import AnyNode, Graph, Tensor, ops
from intone.quantization import io_encodings
from intone.quantization.embeddings import round_table, table_bits
from intone.quantization.options import Options
from intone.quantization.plan import Plan, QParams
from intone.quantization.points import QuantPoint
from intone.quantization.prequantized import find_prequantized
from intone.quantization.prequantized_weights import given_table
from intone.quantization.qconfig import output_mode, qconfig_for

_MOST_NAMES_LISTED = 8


def outline(
    graph: Graph,
    points: Mapping[Tensor, QuantPoint],
    options: Options,
    roundings: Mapping[Tensor, QParams],
    widened: Collection[Tensor | AnyNode] = (),
) -> Plan:
    code_axes = {
        terminal.name: io_encodings.code_axes(terminal, points[terminal.tensor], layout)
        for terminal in graph.inputs
        if terminal.name in options.inputs and (layout := options.inputs[terminal.name].layout)
    }
    embeddings = {}
    for node in (node for node in graph.nodes if isinstance(node.op, ops.Embedding)):
        own = options.for_layer(node.names)
        bits = 16 if node in widened else table_bits(node, own)
        embeddings[node] = given_table(node) or round_table(node, own, bits)
    given = find_prequantized(graph).known
    return Plan(
        graph,
        roundings,
        {},
        code_axes=code_axes,
        modes={
            x: "wide" if x.output in given else output_mode(graph, x.output, options) for x in graph.nodes
        },
        embeddings=embeddings,
        options=options,
        given=given,
    )


def plan_without_samples(graph: Graph, points: Mapping[Tensor, QuantPoint], options: Options) -> Plan:
    roundings = {}
    for terminal in graph.inputs:
        point = points[terminal.tensor]
        if own := io_encodings.declared_input(
            graph, terminal, point, qconfig_for(graph, point, options), options
        ):
            roundings[terminal.tensor] = own
    needed = [x for x in points if x not in roundings]
    needed += [
        y.tensor for y in graph.outputs if options.output_bits in (8, 16) and y.dtype.startswith("float")
    ]
    if names := [f'"{x.name or graph.producers[x].name}"' for x in needed]:
        more = f" and {len(names) - _MOST_NAMES_LISTED} more" * (len(names) > _MOST_NAMES_LISTED)
        listed = ", ".join(names[:_MOST_NAMES_LISTED])
        raise IntoneError(
            f"the model is only partly quantized: nothing gives the range of {listed}{more}. "
            "Give about 100 typical inputs (--data on the command line)."
        )
    return outline(graph, points, options, roundings)

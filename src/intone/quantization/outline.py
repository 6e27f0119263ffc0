"""The part of a plan that needs no samples. For a model that came quantized, that is all of it."""

from collections.abc import Mapping

from intone.errors import IntoneError
from intone.graph import AnyNode, Graph, Tensor, ops
from intone.quantization import io_encodings
from intone.quantization.embeddings import round_table, table_bits
from intone.quantization.options import Options
from intone.quantization.plan import Plan, QParams
from intone.quantization.points import QuantPoint
from intone.quantization.prequantized import find_prequantized, quantizers_of
from intone.quantization.prequantized_inputs import saturating_reach
from intone.quantization.qconfig import output_mode, qconfig_for
from intone.quantization.real_weights import round_real_weights

_MOST_NAMES_LISTED = 8
_MOST_WEIGHT_BITS = 24


def outline(
    graph: Graph,
    points: Mapping[Tensor, QuantPoint],
    options: Options,
    qparams: Mapping[Tensor, QParams],
    widths: Mapping[Tensor | AnyNode, int],
) -> Plan:
    code_axes = {
        terminal.name: io_encodings.code_axes(terminal, points[terminal.tensor], layout)
        for terminal in graph.inputs
        if terminal.name in options.inputs and (layout := options.inputs[terminal.name].layout)
    }
    embeddings, real_weights, exact = {}, {}, find_prequantized(graph).known
    sampled = {use.node for point in points.values() for use in point.uses}
    for node in graph.nodes:
        chosen, is_float = options.for_layer(node.names), all(x.grid is None for x in node.inputs[1:2])
        if isinstance(node.op, ops.Embedding) and (
            is_float or (node.output not in exact and _has_blocks(node))
        ):
            embeddings[node] = round_table(
                node, chosen, min(widths.get(node) or table_bits(node, chosen), _MOST_WEIGHT_BITS)
            )
        elif isinstance(node.op, ops.Gemm | ops.Recurrent) and is_float and node not in sampled:
            real_weights[node] = round_real_weights(
                node, chosen, _MOST_WEIGHT_BITS if node in widths else chosen.weight_bits
            )
    modes = {x: "wide" if x.output in exact else output_mode(graph, x.output, options) for x in graph.nodes}
    results = ((node.output, quantizers_of(graph, node.output)) for node in graph.of(ops.Singular))
    reaches = {y: max(map(saturating_reach, paths)) for y, paths in results if paths}
    return Plan(graph, qparams, {}, {}, code_axes, modes, {}, embeddings, real_weights, exact, reaches)


def _has_blocks(embedding: AnyNode) -> bool:
    """Whether its rows came with different scales, which only 32-bit codes could hold exactly."""
    grid = embedding.inputs[1].grid
    return grid is not None and bool((grid != grid[0]).any())


def plan_without_samples(graph: Graph, points: Mapping[Tensor, QuantPoint], options: Options) -> Plan:
    qparams = {}
    for terminal in graph.inputs:
        point = points[terminal.tensor]
        if declared := io_encodings.declared_input(
            graph, terminal, point, qconfig_for(graph, point, options), options
        ):
            qparams[terminal.tensor] = declared
    needed = [x for x in points if x not in qparams]
    needed += [y.tensor for y in graph.outputs if options.output_bits in (8, 16) and y.is_real]
    if names := [f'"{x.name or graph.producers[x].name}"' for x in needed]:
        more = f" and {len(names) - _MOST_NAMES_LISTED} more" if len(names) > _MOST_NAMES_LISTED else ""
        listed = ", ".join(names[:_MOST_NAMES_LISTED])
        raise IntoneError(
            f"the model is only partly quantized: nothing gives the range of {listed}{more}. "
            "Give about 100 typical inputs (--data on the command line)."
        )
    return outline(graph, points, options, qparams, {})

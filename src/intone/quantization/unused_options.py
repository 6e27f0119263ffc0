"""Warning of options that are valid but change nothing."""

import logging
from collections.abc import Mapping

from intone.graph import Graph, Tensor, ops
from intone.quantization.options import LayerOptions, Options, matches
from intone.quantization.points import QuantPoint
from intone.quantization.qconfig import readers

log = logging.getLogger(__name__)

_OF_WEIGHTS = {"weight_bits", "weight_scheme", "rounding", "bias_correction"}
_PARAMETERS = {"percentile": "percentile", "sigma_lambda": "sigma", "momentum": "moving-average"}


def warn_of_unused_options(graph: Graph, points: Mapping[Tensor, QuantPoint], options: Options) -> None:
    everyone = [options.for_layer(node.names) for node in graph.nodes]
    for parameter, calibrator in _PARAMETERS.items():
        setting = [
            chosen for chosen in everyone if getattr(chosen, parameter) != getattr(LayerOptions(), parameter)
        ]
        if setting and all(chosen.calibrator != calibrator for chosen in setting):
            log.warning('%s has no effect without calibrator="%s"', parameter, calibrator)
    products = [node for node in graph.nodes if isinstance(node.op, ops.Gemm | ops.Embedding)]
    reading = [node for point in points.values() for node in readers(graph, point)]
    for pattern, table in options.layers.items():
        for name in sorted(table.keys() - {"requantize"}):
            nodes, lack = (
                (products, "has weights") if name in _OF_WEIGHTS else (reading, "decides a rounding")
            )
            if not any(matches(pattern, node.names) for node in nodes):
                log.warning(
                    'layers: %s has no effect on "%s": no such node %s. Set it on a product.',
                    name,
                    pattern,
                    lack,
                )

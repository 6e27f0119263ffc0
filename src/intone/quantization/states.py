"""The one encoding that an output and the input that takes it share."""

from collections.abc import Mapping

from intone.core.encoding import Encoding
from intone.graph import Graph, Tensor, ops
from intone.quantization.calibration.statistics import Observed
from intone.quantization.calibration.streams import Pairs
from intone.quantization.plan import QParams
from intone.quantization.points import QuantPoint

# The limit of the codes, and the headroom: a cell goes on growing in a longer stream than the samples.
_WIDE, _MULTIPLIED = (2**21 - 1, 8), (2**15 - 1, 2)


def state_qparams(
    pairs: Pairs, points: Mapping[Tensor, QuantPoint], observed: Mapping[Tensor, Observed]
) -> dict[Tensor, QParams]:
    """By input."""
    qparams = {}
    for y, x in pairs:
        limit, headroom = _MULTIPLIED if points[x.tensor].uses else _WIDE
        reach = max(
            max(-observed[terminal.tensor].low.min(), observed[terminal.tensor].high.max())
            for terminal in (x, y)
        )
        qparams[x.tensor] = QParams(Encoding((reach or 1.0) * headroom / limit), -limit, limit, "wide")
    return qparams


def state_reaches(graph: Graph, observed: Mapping[Tensor, Observed]) -> dict[Tensor, float]:
    """A hidden state that the samples keep within 1 is taken to be bounded so. Any other gets headroom."""
    states = (x for node in graph.of(ops.Recurrent) for x in (node.inputs[4], node.output) if x in observed)
    seen = {x: float(max(-observed[x].low.min(), observed[x].high.max())) for x in states}
    return {x: reach * (1 if reach <= 1 else 2) or 1.0 for x, reach in seen.items()}

"""The encoding of a point on the way to a logarithm, a root or a divisor.

It is wide, centred and a power of two. So zero stays exact, and rescaling errs in proportion to the value.
"""

import math

import numpy as np

from intone.core.encoding import Encoding
from intone.graph import Graph, Tensor, ops
from intone.quantization.activations import power_of_two
from intone.quantization.calibration.im2col import weight_matrix
from intone.quantization.calibration.statistics import Observed
from intone.quantization.plan import QParams
from intone.quantization.points import QuantPoint

_POWER_BITS = 40  # a range of 1e10 leaves its smallest values over 13 codes
_FACTOR_BITS = 23  # of what is multiplied by a variable, as an amplitude is
_SHORT_INPUT_BITS, _LONG_INPUT_BITS = 21, 32  # `encode` gives no codes between these
_TERMS_BITS = 46  # of a sum of codes, which leaves 64 bits room for the weights


def hdr_qparams(graph: Graph, point: QuantPoint, observed: Observed) -> QParams:
    bits, headroom = (_FACTOR_BITS, 2) if _is_factor(graph, point.tensor) else (_POWER_BITS, 4)
    for gemm in filter(None, (use.gemm for use in point.uses)):
        bits = min(bits, _TERMS_BITS - math.prod(weight_matrix(gemm).shape[2:]).bit_length())
    for node in graph.users[point.tensor]:
        if isinstance(node.op, ops.ReduceSum | ops.ReduceMean):
            bits = min(
                bits, 60 - (math.prod(point.tensor.largest) // math.prod(node.output.largest)).bit_length()
            )
    if point.tensor not in graph.producers and bits < _LONG_INPUT_BITS:
        bits = _SHORT_INPUT_BITS if point.uses else _LONG_INPUT_BITS
    reach = max(-observed.low.min(), observed.high.max()) or 1.0
    return QParams(Encoding(power_of_two(np.array(reach * headroom)) / 2**bits), -(2**bits), 2**bits, "wide")


def _is_factor(graph: Graph, tensor: Tensor) -> bool:
    """Whether anything but a sum, a filter bank or a steep function reads it, before it is rounded again."""
    return any(
        (isinstance(node.op, ops.Mul) and len(node.variables) == 2)
        or (isinstance(node.op, ops.Div) and node.inputs[0] is tensor)
        or isinstance(node.op, ops.Function | ops.Normalize)
        or (
            isinstance(
                node.op, ops.Movement | ops.Add | ops.Sub | ops.Mul | ops.Clip | ops.Concat | ops.Where
            )
            and _is_factor(graph, node.output)
        )
        for node in graph.users[tensor]
    )

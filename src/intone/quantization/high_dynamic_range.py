"""The encodings of a point on the way to a logarithm, a root or a divisor, and of one that fails in 16 bits.

They are wide, centred and powers of two. So zero stays exact, and rescaling errs in
proportion to the value.
"""

import math

import numpy as np

from intone.core import channels
from intone.core.channels import Array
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
_CHANNEL_HEADROOM = 256  # the samples may barely have excited a channel
_PASSING = ops.Movement | ops.Add | ops.Sub | ops.Mul | ops.Clip | ops.Concat | ops.Where


def hdr_qparams(graph: Graph, point: QuantPoint, observed: Observed) -> QParams:
    bits, headroom = (_FACTOR_BITS, 2) if _is_factor(graph, point.tensor, tables=True) else (_POWER_BITS, 4)
    bits = _with_room_for_sums(graph, point, bits, _TERMS_BITS)
    if point.tensor not in graph.producers and bits < _LONG_INPUT_BITS:
        bits = _SHORT_INPUT_BITS if point.uses else _LONG_INPUT_BITS
    return _binary(np.array(_reaches(observed).max() * headroom), bits)


def precise_qparams(graph: Graph, point: QuantPoint, observed: Observed) -> QParams:
    """As fine as float32, for whatever fails in 16 bits. Whole numbers stay exact in it."""
    is_factor = _is_factor(graph, point.tensor, tables=False) or not all(use.gemm for use in point.uses)
    bits = _with_room_for_sums(graph, point, _FACTOR_BITS if is_factor else _POWER_BITS, _TERMS_BITS - 9)
    if point.tensor not in graph.producers and bits < _LONG_INPUT_BITS:
        fits = _with_room_for_sums(graph, point, _LONG_INPUT_BITS, _TERMS_BITS) == _LONG_INPUT_BITS
        bits = _LONG_INPUT_BITS if fits else _SHORT_INPUT_BITS
    reaches = _reaches(observed)
    reaches = np.minimum(reaches * _CHANNEL_HEADROOM, reaches.max() * 4)
    reaches = reaches.max(keepdims=True) if point.axis is None else reaches
    return _binary(channels.along(reaches, point.axis or 0, point.tensor.rank), bits)


def _reaches(observed: Observed) -> Array:
    """Of each channel. One that was always zero gets the greatest."""
    reaches = np.maximum(-observed.low, observed.high)
    return np.where(reaches, reaches, reaches.max() or 1.0)


def _binary(reach: Array, bits: int) -> QParams:
    return QParams(Encoding(power_of_two(reach) / 2**bits), -(2**bits), 2**bits, "wide")


def _with_room_for_sums(graph: Graph, point: QuantPoint, bits: int, terms_bits: int) -> int:
    for gemm in filter(None, (use.gemm for use in point.uses)):
        bits = min(bits, terms_bits - math.prod(weight_matrix(gemm).shape[2:]).bit_length())
    for node in graph.users[point.tensor]:
        if isinstance(node.op, ops.ReduceSum | ops.ReduceMean):
            bits = min(
                bits, 60 - (math.prod(point.tensor.largest) // math.prod(node.output.largest)).bit_length()
            )
    return bits


def _is_factor(graph: Graph, tensor: Tensor, tables: bool) -> bool:
    """Whether it is multiplied by a variable before it is rounded again, or else read by `tables`."""
    waiting, seen = [tensor], {tensor}
    while waiting:
        for node in graph.users[x := waiting.pop()]:
            op = node.op
            if (isinstance(op, ops.Mul) and len(node.variables) == 2) or (
                isinstance(op, ops.Div) and node.inputs[0] is x
            ):
                return True
            if tables and isinstance(op, ops.Function | ops.Normalize):
                return True
            if isinstance(op, _PASSING) and node.output not in seen:
                seen.add(node.output)
                waiting.append(node.output)
    return False

"""A model's own quantizers: thresholds for few codes, a table for few inputs, and else a requantize."""

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.graph import Node
from intone.graph import ops as real
from intone.graph.ops.quantizers import COUNT
from intone.ir import Value, ops
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers
from intone.lowering.rescale import Rescaling
from intone.lowering.thresholds import ThresholdChain, first_reaching, threshold_chains

_FEW_CODES = 16
_MOST_ENTRIES, _BYTE_CODES = 1 << 16, 1 << 8
# How each mode rounds below zero and above it: what is added before rounding down, and whether a hair less.
_FLOOR, _CEIL, _HALF_UP, _HALF_DOWN = (0.0, False), (1.0, True), (0.5, False), (0.5, True)
_SIDES = {
    "FLOOR": (_FLOOR, _FLOOR),
    "CEIL": (_CEIL, _CEIL),
    "UP": (_FLOOR, _CEIL),
    "DOWN": (_CEIL, _FLOOR),
    "HALF_UP": (_HALF_DOWN, _HALF_UP),
    "HALF_DOWN": (_HALF_UP, _HALF_DOWN),
}


@lowers(real.Quantize)
def quantize(build: Builder, node: Node[real.Quantize], x: Quantized) -> Quantized:
    """It takes in as many of the elementwise nodes before it as their encodings allow.

    Only lowering those nodes tells their encodings. What is taken in is then unused, and a pass drops it.
    """
    found, quantizer = threshold_chains(build.graph, node, build.plan.qparams), node.op
    found = [chain for chain in found if len(_axes(chain, build.lowered[chain.source])) <= 1] or found[:1]
    if quantizer.high - quantizer.low < _FEW_CODES or quantizer.mode == COUNT:
        chain = next(chain for chain in reversed(found) if chain.is_monotone)
        return Quantized(_compared(build, chain, _aligned(build, chain)), Encoding(1.0))
    chain, source = found[-1], build.lowered[found[-1].source]
    if _needs_table(chain, source):
        return Quantized(_looked_up(build, chain, source), Encoding(1.0))
    chain = next(chain for chain in reversed(found) if _only_clips(chain))
    return Quantized(_requantized(build, chain, _aligned(build, chain)), Encoding(1.0))


def _needs_table(chain: ThresholdChain, x: Quantized) -> bool:
    least, most = x.codes.range.least, x.codes.range.most
    if most - least >= _MOST_ENTRIES or _axes(chain, x):
        return False
    if any(isinstance(step.op, real.Function) for step in chain.nodes):
        return True
    is_computed = len(chain.nodes) > 1 and most - least < _BYTE_CODES
    return is_computed and chain.has_ties(x.encoding.decode(np.arange(least, most + 1)))


def _axes(chain: ThresholdChain, x: Quantized) -> list[int]:
    return channels.long_axes(*chain.constants, x.scale, x.zero_point)


def _aligned(build: Builder, chain: ThresholdChain) -> Quantized:
    x = build.lowered[chain.source]
    return x if len(_axes(chain, x)) <= 1 else build.one_scale(x)


def _only_clips(chain: ThresholdChain) -> bool:
    clips = all(isinstance(node.op, real.Clip) for node in chain.nodes[:-1])
    return len(chain.nodes) == 1 or (clips and not channels.long_axes(*chain.constants))


def _compared(build: Builder, chain: ThresholdChain, x: Quantized) -> Value:
    """Bisection on the chain itself, so falling and constant channels need no case of their chain."""
    axis = next(iter(_axes(chain, x)), None)

    def codes(at: Array) -> Array:
        return chain.codes(x.encoding.decode(at)).astype(np.int64)

    proven = x.codes.range.on(axis)
    shape = codes(proven.low.astype(np.int64) + 0 * proven.high.astype(np.int64)).shape
    low, high = (np.broadcast_to(end.astype(np.int64), shape) for end in (proven.low, proven.high))
    start, change = codes(low), codes(high) - codes(low)
    limits = first_reaching(
        lambda at: np.abs(codes(at) - start), low, high, max(1, int(np.abs(change).max()))
    )
    if (
        (start == low).all()
        and (change == high - low).all()
        and (np.diff(limits, axis=0, prepend=low[None]) == 1).all()
    ):
        return x.codes  # it has these very codes already
    limits = limits.reshape(len(limits), 1) if limits[0].size == 1 else limits
    direction = channels.compact(np.where(change < 0, -1, 1))
    return build.apply(ops.Threshold(limits, channels.compact(start), direction), x.codes)


def _looked_up(build: Builder, chain: ThresholdChain, x: Quantized) -> Value:
    least, most = x.codes.range.least, x.codes.range.most
    table = chain.codes(x.encoding.decode(np.arange(least, most + 1))).astype(np.int64)
    return build.apply(ops.Lookup(table), build.arithmetic(ops.Sub(), x.codes, least) if least else x.codes)


def _requantized(build: Builder, chain: ThresholdChain, x: Quantized) -> Value:
    quantizer = chain.quantizer
    scale, zero_point = (channels.compact(c.constant).astype(np.float64) for c in chain.nodes[-1].inputs[1:])
    if scale.min() < 0:
        signs = np.sign(scale)
        x = Quantized(build.arithmetic(ops.Mul(), x.codes, signs), Encoding(x.scale, x.zero_point * signs))
    low, high = quantizer.low, quantizer.high
    if len(chain.nodes) > 1:  # clips only narrow the codes
        ends = chain.codes(np.array([-np.inf, np.inf]))
        low, high = max(low, int(ends.min())), min(high, int(ends.max()))
    target = Encoding(np.abs(scale), zero_point)
    if x.encoding.is_close(target):
        return build.clamp(x.codes, low, high)
    rescaling = Rescaling.between(x.codes.range, x.encoding, target, low, high)
    if quantizer.mode == "HALF_EVEN":
        return build.apply(rescaling.to_even(np.zeros(1) if quantizer.zero_first else zero_point), x.codes)
    below, above = (build.apply(rescaling.rounding_down(*side), x.codes) for side in _SIDES[quantizer.mode])
    if len(set(_SIDES[quantizer.mode])) == 1:
        return above
    zero = x.zero_point - zero_point * quantizer.zero_first * target.scale / x.scale
    return build.apply(
        ops.Select(), build.arithmetic(ops.Compare("less"), x.codes, np.ceil(zero)), below, above
    )

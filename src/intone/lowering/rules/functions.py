"""Any function of one number is a table."""

import math

import numpy as np

from intone.core.encoding import Encoding, binary_scale
from intone.errors import IntoneError
from intone.graph import AnyNode
from intone.graph import ops as real
from intone.ir import ops
from intone.lowering.builder import Builder, Quantized
from intone.lowering.registry import lowers
from intone.quantization.plan import MOST_INDEX_BITS, QParams

ENTRY_BITS = 20  # with the fraction's bits, interpolating stays within 32
_MOST_SPACING_BITS = 7  # of the codes from one entry to the next
_TURN_BITS, _BETWEEN_BITS = 22, 11  # 2,048 entries to a turn: interpolating errs by 2^-20


@lowers(real.Function)
def function(build: Builder, node: AnyNode, x: Quantized) -> Quantized:
    reads = build.plan.indices.get(node) or _proven(x)
    codes = build.round(x, reads).codes
    index = build.arithmetic(ops.Sub(), codes, reads.low) if reads.low else codes
    lookup, scale = shortest_lookup(node, reads)
    return Quantized(build.apply(lookup, index), Encoding(scale))


@lowers(real.Periodic)
def periodic(build: Builder, node: AnyNode, x: Quantized) -> Quantized:
    """The angle is counted in parts of a turn, so dropping its upper bits leaves it within one."""
    step = 2 * math.pi / 2**_TURN_BITS
    limit = min(math.ceil(x.extent().max() / step) + 1, 2**61)
    angle = build.round(x, QParams(Encoding(step), -limit, limit, "wide")).codes
    turns = build.arithmetic(
        ops.Shift("left"), build.arithmetic(ops.Shift("right"), angle, _TURN_BITS), _TURN_BITS
    )
    index = build.clamp(build.apply(ops.Sub(), angle, turns), 0, 2**_TURN_BITS - 1)
    reals = node.op.evaluate(np.arange(0, 2**_TURN_BITS + 1, 2**_BETWEEN_BITS) * step)
    lookup = ops.Lookup(np.rint(reals * 2**ENTRY_BITS).astype(np.int32), _BETWEEN_BITS)
    return Quantized(build.apply(lookup, index), Encoding(2.0**-ENTRY_BITS))


def _proven(x: Quantized) -> QParams:
    """An index for all that the proof allows: the codes themselves, unless they are many or differ."""
    proven = x.codes.range
    if x.encoding.axis is None and (proven.most - proven.least).bit_length() <= MOST_INDEX_BITS:
        return QParams(x.encoding, proven.least, proven.most)
    limit = 2 ** (MOST_INDEX_BITS - 1) - 1
    return QParams(Encoding((x.extent().max() or 1.0) / limit), -limit, limit, "wide")


def shortest_lookup(node: AnyNode, reads: QParams) -> tuple[ops.Lookup, float]:
    """The lookup with the fewest entries that errs no more than rounding its input can; and its scale.

    Rounding the input moves the result by up to half of the largest change from one code to the next.
    """
    with np.errstate(all="ignore"):
        reals = node.op.evaluate(
            reads.encoding.decode(np.arange(reads.low, reads.high + 1)).astype(np.float64)
        )
    if not np.abs(reals).max() <= np.finfo(np.float32).max:
        raise IntoneError(
            f"{node} gives NaN or infinity within the range of its input. "
            "Check that the samples are prepared as in training."
        )
    # Past its end, the table goes on without a bend.
    codes, reals = (
        np.arange(len(reals)),
        np.pad(reals, (0, 1 << _MOST_SPACING_BITS), "reflect", reflect_type="odd"),
    )
    scale = binary_scale(reals, ENTRY_BITS)
    exact = reals / scale
    allowed = max(np.abs(np.diff(exact[: len(codes)])).max(initial=0) / 2, 1)
    # Interpolating takes a second load, which a table for 8 bits is too short to be worth.
    for bits in range(_MOST_SPACING_BITS, 0, -1) if reads.bits > 8 else ():
        lookup = ops.Lookup(np.rint(exact[:: 1 << bits][: (codes[-1] >> bits) + 2]).astype(np.int32), bits)
        if np.abs(lookup.evaluate([codes], codes.shape) - exact[codes]).max() <= allowed:
            return lookup, scale
    return ops.Lookup(np.rint(exact[codes]).astype(np.int32)), scale

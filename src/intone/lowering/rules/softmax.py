"""Softmax: a table of exponentials on the distance from the maximum, then one division a row."""

import numpy as np

from intone.encoding import Encoding
from intone.frontend import Node
from intone.ir import ops
from intone.lowering.builder import Builder, Quantized, lowers
from intone.plan import Rounding

LOGIT_BITS = 12  # of a logit's fraction
EXP_BITS = 22  # exp(0) is 2^22, so exp(-16) rounds to 0
_FARTHEST = 16 << LOGIT_BITS
_INTERPOLATED_BITS = 6
_RECIPROCAL_BITS = 52
_RESULT_BITS = 24


def exponential() -> ops.Lookup:
    """From a distance `d` in logit codes to `2^EXP_BITS * exp(-d)`."""
    distances = np.arange((_FARTHEST >> _INTERPOLATED_BITS) + 2) * 2.0 ** (_INTERPOLATED_BITS - LOGIT_BITS)
    return ops.Lookup(np.rint(2**EXP_BITS * np.exp(-distances)).astype(np.int32), _INTERPOLATED_BITS)


@lowers("Softmax")
def softmax(build: Builder, node: Node, x: Quantized) -> Quantized:
    axes, limit = (node.attributes["axis"],), min(int(x.extent().max() + 1) << LOGIT_BITS, 2**50)
    logits = build.round(x, Rounding(Encoding(2.0**-LOGIT_BITS), -limit, limit, build.mode)).codes
    distance = build.apply(ops.Sub(), build.apply(ops.Reduce("max", axes), logits), logits)
    # The proof cannot see that no distance is negative, or that one is zero. The clamps tell it.
    distance = build.arithmetic(ops.Min(), build.arithmetic(ops.Max(), distance, 0), _FARTHEST)
    powers = build.apply(exponential(), distance)
    total = build.arithmetic(ops.Max(), build.apply(ops.Reduce("sum", axes), powers), 2**EXP_BITS)
    reciprocal = build.apply(ops.Div(), build.integers(2**_RECIPROCAL_BITS, total.rank), total)
    shares = build.apply(ops.Mul(), powers, reciprocal)
    result = Rounding(Encoding(2.0**-_RESULT_BITS), 0, 2**_RESULT_BITS, "shift")
    return build.round(Quantized(shares, Encoding(2.0**-_RECIPROCAL_BITS)), result)

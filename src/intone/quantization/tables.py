"""The codes that index a function's table."""

import dataclasses

import numpy as np

from intone.core.encoding import Encoding
from intone.graph import AnyNode
from intone.quantization.activations import power_of_two
from intone.quantization.calibration.statistics import Observed
from intone.quantization.plan import MOST_INDEX_BITS, QParams

_STEP_BITS = 10  # activations bend within about 1 of zero, however far a few values reach
_FLAT = 1e-7
_MOST_GROWTH = 64  # of a function's values, beyond those for the samples


def index_bits(observed: Observed, least: int) -> int:
    """For a function's input, with the headroom that its range gets."""
    span = 2 * (max(observed.high.max(), 0) - min(observed.low.min(), 0))
    return max(least, min(int(np.frexp(span)[1]) + _STEP_BITS, MOST_INDEX_BITS))


def precise_index(node: AnyNode, observed: Observed) -> QParams:
    """With the most bits, and only as far from zero as the function still changes."""
    reach = float(power_of_two(np.array(2 * max(-observed.low.min(), observed.high.max()) or 1.0)))
    with np.errstate(all="ignore"):
        while reach > 1 and all(
            np.ptp(node.op.evaluate(side * np.linspace(reach / 2, reach))) < _FLAT for side in (-1, 1)
        ):
            reach /= 2
    limit = 2 ** (MOST_INDEX_BITS - 1)
    return QParams(Encoding(reach / limit), -limit, limit - 1, "wide")


def index_qparams(node: AnyNode, reads: QParams, observed: Observed) -> QParams:
    """An exponential outgrows any table within its input's headroom, so the index stops where it does."""
    codes = np.arange(reads.low, reads.high + 1)
    with np.errstate(all="ignore"):
        sizes = np.abs(node.op.evaluate(reads.encoding.decode(codes).astype(np.float64)))
    ends = np.array([observed.low.min(), observed.high.max(), 0])
    first, last, zero = (reads.codes(ends).astype(np.int64) - reads.low).tolist()
    limit = _MOST_GROWTH * max(sizes[first : last + 1].max(), np.nan_to_num(sizes[zero], posinf=0)) or np.inf
    beyond = np.flatnonzero(~(sizes <= min(limit, float(np.finfo(np.float32).max))))
    start, stop = (
        int(beyond[beyond < first].max(initial=-1)) + 1,
        int(beyond[beyond > last].min(initial=len(codes))),
    )
    return dataclasses.replace(reads, low=reads.low + start, high=reads.low + stop - 1)

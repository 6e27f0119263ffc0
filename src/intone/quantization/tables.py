"""A function's value at every code of its input."""

import dataclasses

import numpy as np

from intone.errors import IntoneError
from intone.graph import AnyNode
from intone.quantization.calibration.statistics import Observed
from intone.quantization.plan import QParams, Table

MOST_INDEX_BITS = 20
_STEP_BITS = 10  # activations bend within about 1 of zero, however far a few values reach
_MOST_GROWTH = 64  # of a function's values, beyond those for the samples


def index_bits(observed: Observed, least: int) -> int:
    """For a function's input, with the headroom that its range gets."""
    span = 2 * (max(observed.high.max(), 0) - min(observed.low.min(), 0))
    return max(least, min(int(np.frexp(span)[1]) + _STEP_BITS, MOST_INDEX_BITS))


def tabulate(node: AnyNode, reads: QParams, observed: Observed | None = None) -> Table:
    """`reads` has one scale for the whole tensor."""
    codes = np.arange(reads.low, reads.high + Table.MOST_SPACING + 1)
    with np.errstate(all="ignore"):
        reals = node.op.evaluate(reads.encoding.decode(codes).astype(np.float64)).astype(np.float32)
    ends = np.array([observed.low.min(), observed.high.max(), 0] if observed else [-np.inf, np.inf, 0])
    first, last, zero = (reads.codes(ends).astype(np.int64) - reads.low).tolist()
    if not np.isfinite(reals[first : last + 1]).all():
        raise IntoneError(
            f'node "{node.name}" gives NaN or infinity within the range of its input. '
            "Check that the samples are prepared as in training."
        )
    # An exponential outgrows any table within its input's headroom, so the index stops where it does.
    sizes = np.abs(reals.astype(np.float64))
    limit = _MOST_GROWTH * max(sizes[first : last + 1].max(), np.nan_to_num(sizes[zero], posinf=0)) or np.inf
    beyond = np.flatnonzero(~(np.isfinite(sizes) & (sizes <= limit)))
    start = int(beyond[beyond < first].max(initial=-1)) + 1
    stop = int(beyond[beyond > last].min(initial=len(codes)))
    low, high = reads.low + start, min(reads.low + stop - 1, reads.high)
    # Past its end, the table goes on in a straight line.
    kept = np.pad(
        reals[start:stop].astype(np.float64), (0, Table.MOST_SPACING), "reflect", reflect_type="odd"
    )
    return Table(dataclasses.replace(reads, low=low, high=high), kept[: high - low + Table.MOST_SPACING + 1])

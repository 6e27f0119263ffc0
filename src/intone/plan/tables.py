"""A function's value at every code of its input."""

import dataclasses

import numpy as np

from intone.calibrate import Executor, Observed
from intone.errors import IntoneError
from intone.frontend import Node, Tensor
from intone.plan.plan import Rounding, Table

MOST_INDEX_BITS = 20
_STEP_BITS = 10  # activations bend within about 1 of zero, however far a few values reach


def index_bits(observed: Observed, least: int) -> int:
    """For a function's input, with the headroom that its range gets."""
    span = 2 * (max(observed.high.max(), 0) - min(observed.low.min(), 0))
    return max(least, min(int(np.frexp(span)[1]) + _STEP_BITS, MOST_INDEX_BITS))


def tabulate(node: Node, reads: Rounding, run: Executor) -> Table:
    """`reads` has one scale for the whole tensor."""
    codes = np.arange(reads.low, reads.high + Table.MOST_SPACING + 1)
    x, y = Tensor(codes.shape), Tensor(codes.shape)
    (reals,) = run.run(
        dataclasses.replace(node, inputs=(x,), output=y), {x: reads.encoding.decode(codes)[None]}, {}
    )
    if not np.isfinite(reals).all():
        raise IntoneError(
            f'node "{node.name}" gives NaN or infinity within the range of its input. '
            "Check that the samples are prepared as in training."
        )
    return Table(reads, reals.astype(np.float64))

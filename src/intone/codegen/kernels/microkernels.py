"""Choosing the fastest microkernel that a product's proven ranges make exact."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from intone.codegen.kernels.kernel import Builder
from intone.codegen.operands import Operand, wrapped
from intone.codegen.targets.microkernel import Microkernel
from intone.core.channels import Array
from intone.ir import Value, ops
from intone.ir.interval import exact


def exact_microkernels(
    product: Value, candidates: Iterable[Microkernel], weights: Callable[[Microkernel], Array]
) -> Iterator[tuple[Microkernel, int]]:
    """Each with the offset to subtract from the activations, so that they fit its type.

    Of two that are equally fast, one that reads them as they are comes first.
    """
    op, (x, w) = product.op, product.inputs
    seen = op.window.seen(x, op.pad_value) if isinstance(op, ops.Conv) else x.range
    twins = (alike for _, alike in itertools.groupby(candidates, lambda k: (k.weight, k.depth, k.cycles)))
    for ukernel in (k for alike in twins for k in sorted(alike, key=lambda k: k.activation != x.dtype)):
        limits = np.iinfo(ukernel.activation)
        offset = 0 if seen.fits(ukernel.activation) else seen.least - limits.min
        largest, sums = seen.most - offset, f"int{ukernel.width}"
        fits = largest <= limits.max and w.range.fits(ukernel.weight) and product.range.fits(sums)
        if fits and ukernel.is_exact(weights(ukernel), largest):
            yield ukernel, offset


def compensation(weights: Array, offset: int, ukernel: Microkernel, build: Builder) -> Operand | None:
    """What each sum lacks for that offset. The weights are [outputs, reduction]."""
    if not offset:
        return None
    return build.constant("compensation", wrapped(exact(weights.sum(1, np.int64)) * offset, ukernel.width))

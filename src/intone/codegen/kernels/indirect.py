"""Depthwise convolutions in little code and memory: a pointer for each tap, to a pixel or to the padding."""

import numpy as np

from intone.codegen.kernels.geometry import geometry_in_c
from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.kernels.packing import BitFields, weight_matrix
from intone.core import channels
from intone.core.channels import Array
from intone.ir import Value, ops

_MOST_VECTORS = 4  # that share the load of a pointer
_MOST_UNROLLED_TAPS = 9


def indirect_kernel(anchor: Value, conv: ops.Conv, build: Builder) -> Kernel | None:
    """None unless the target plans for size, the sums fit 32 bits and the padding fits the input's type."""
    (x, w), count, window = anchor.inputs, conv.groups, conv.window
    is_narrow = all(value.range.fits("int32") for value in (anchor, x, w))
    if not (
        build.target.memory.is_compact and is_narrow and window.seen(x, conv.pad_value).fits(x.dtype.name)
    ):
        return None
    needed = build.vectors(count)
    vectors = max(n for n in range(1, _MOST_VECTORS + 1) if needed % n == 0)
    columns = vectors * build.target.lanes
    matrix = np.pad(weight_matrix(anchor).astype(w.dtype), ((0, -count % columns), (0, 0)))
    weights, fields = np.ascontiguousarray(matrix.reshape(-1, columns, window.taps).mT), None
    if build.target.packs_bits:
        weights, fields = _packed(weights)
    pad = channels.spread(conv.pad_value, count).astype(x.dtype) if window.is_padded else None
    context = {
        **geometry_in_c(anchor, build),
        "input": build.read(x),
        "pad": None if pad is None else build.constant("pad", pad),
        "weights": build.constant("weights", weights),
        "pointers": build.scratch("pointers", "int64", 1, window.taps),
        "fields": fields,
        "taps": window.taps,
        "unrolled": window.taps <= _MOST_UNROLLED_TAPS,
        "channels": count,
        "vectors": vectors,
        "lines": build.size(anchor.shape[:-2]),
        "epilogue": build.epilogue(),
    }
    return Kernel("depthwise", "indirect.c.j2", context, build, 1, 1)


def _packed(weights: Array) -> tuple[Array, BitFields | None]:
    """In fields that never span two bytes."""
    least = BitFields.of(weights)
    if least.bits > 4:
        return weights, None
    fields = BitFields(4 if least.bits == 3 else least.bits, least.base)
    return fields.pack(weights, weights.size), fields

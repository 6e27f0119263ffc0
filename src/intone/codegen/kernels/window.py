"""Pools, and depthwise convolutions of any width: a tap at a time, with vectors across the channels."""

import numpy as np

from intone.codegen.kernels.geometry import geometry_in_c
from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.kernels.packing import weight_matrix
from intone.codegen.vectors import reducer, width_of
from intone.core import channels, dims
from intone.ir import Value, ops

_MOST_UNROLLED_TAPS = 25


def window_kernel(anchor: Value, op: ops.Conv | ops.Pool, build: Builder) -> Kernel:
    x = anchor.inputs[0]
    (count,) = dims.fixed(x.shape[-1:])
    width = width_of(anchor.range, op.window.seen(x, op.pad_value), *(w.range for w in anchor.inputs[1:]))
    source, weights = build.read(x), None
    pad = channels.spread(op.pad_value if op.window.is_padded else np.zeros(1, int), count)
    if isinstance(op, ops.Conv):
        weights = build.numbers("weights", weight_matrix(anchor).T, width)
    context = {
        **geometry_in_c(anchor, build),
        "is_padded": op.window.is_padded,
        "input": source,
        "pad": build.numbers("pad", pad, width),
        "weights": weights,
        "reducer": reducer("sum" if isinstance(op, ops.Conv) else op.kind, width),
        "width": width,
        "channels": count,
        "unrolled": op.window.taps <= _MOST_UNROLLED_TAPS,
        "lines": build.size(anchor.shape[:-2]),
        "epilogue": (epilogue := build.epilogue(width)),
    }
    cycles = build.typical(anchor.shape[:-1]) * build.vectors(count) * (op.window.taps + epilogue.cycles)
    kind = "depthwise" if isinstance(op, ops.Conv) else f"pool {op.kind}"
    threads = build.shares(cycles, anchor.shape, build.size(anchor.shape[:-2]))
    return Kernel(kind, "window.c.j2", context, build, threads, 1)

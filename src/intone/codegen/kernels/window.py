"""Depthwise convolutions and pools: each channel on its own, with vectors across the channels."""

import numpy as np

from intone import channels, dims
from intone.codegen.fusion import Group
from intone.codegen.kernels.kernel import Kernel, geometry, shares
from intone.codegen.operands import Operands
from intone.codegen.tail import tail_statements, width_of
from intone.codegen.targets import Target
from intone.ir import Value, ops

_MOST_UNROLLED_TAPS = 25


def window_kernel(anchor: Value, group: Group, target: Target, operands: Operands) -> Kernel:
    op, x = anchor.op, anchor.inputs[0]
    assert isinstance(op, ops.Conv | ops.Pool)
    (count,) = dims.fixed(x.shape[-1:])
    seen, taps = op.window.seen(x, op.pad_value), op.window.taps
    width = width_of(anchor.range, seen)
    source, weights, words = operands.read(x), None, False
    pad = channels.spread(op.pad_value if op.window.is_padded else np.zeros(1, int), count)
    if isinstance(op, ops.Conv):
        data = ops.data_of(anchor.inputs[1])
        assert data is not None
        width = max(width, width_of(anchor.inputs[1].range))
        by_tap = data.reshape(count, taps).T.astype(f"int{width}")
        # A 16-bit weight beside a zero turns the dot product of words into a cheap 32-bit multiply.
        words = width == 32 and seen.fits("int16") and anchor.inputs[1].range.fits("int16")
        weights = operands.constant("weights", by_tap & 0xFFFF if words else by_tap)
    context = {
        **geometry(op.window, x, anchor),
        "input": source,
        "pad": operands.constant("pad", pad.astype(f"int{width}")),
        "weights": weights,
        "words": words,
        "combine": "add" if isinstance(op, ops.Conv) or op.kind == "sum" else op.kind,
        "width": width,
        "channels": count,
        "lanes": target.lanes,
        "unrolled": taps <= _MOST_UNROLLED_TAPS,
        "lines": operands.size(anchor.shape[:-2]),
        "tail": (tail := tail_statements(group, operands, width)),
    }
    cycles = dims.capacity(anchor.shape[:-1]) * -(-count // target.lanes) * (taps + len(tail) / 2)
    kind = "depthwise" if isinstance(op, ops.Conv) else f"pool {op.kind}"
    return Kernel(kind, "window.c.j2", context, operands, shares(cycles, dims.capacity(anchor.shape[:-2])))

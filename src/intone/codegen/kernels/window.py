"""Pools, and depthwise convolutions of any width: a tap at a time, with vectors across the channels."""

import numpy as np

from intone.codegen.epilogue import Epilogue
from intone.codegen.fusion import Group
from intone.codegen.kernels.kernel import Kernel, geometry, shares
from intone.codegen.kernels.packing import Fields
from intone.codegen.operands import Operands
from intone.codegen.targets import Target
from intone.codegen.vectors import reducer, width_of
from intone.core import channels, dims
from intone.core.channels import Array
from intone.ir import Interval, Value, ops

_MOST_UNROLLED_TAPS = 25


def window_kernel(anchor: Value, group: Group, target: Target, operands: Operands) -> Kernel:
    op, x = anchor.op, anchor.inputs[0]
    assert isinstance(op, ops.Conv | ops.Pool)
    (count,) = dims.fixed(x.shape[-1:])
    seen, taps = op.window.seen(x, op.pad_value), op.window.taps
    width = width_of(anchor.range, seen)
    source, weights, fields = operands.read(x), None, None
    pad = channels.spread(op.pad_value if op.window.is_padded else np.zeros(1, int), count)
    if isinstance(op, ops.Conv):
        data = ops.data_of(anchor.inputs[1])
        assert data is not None
        width = max(width, width_of(anchor.inputs[1].range))
        by_tap = data.reshape(count, taps).T.astype(f"int{width}")
        if target.is_small:
            by_tap, fields = _smallest(by_tap)
        weights = operands.constant("weights", by_tap)
    pad_type = Interval.of(pad).dtype if target.is_small else f"int{width}"
    context = {
        **geometry(op.window, x, anchor),
        "input": source,
        "pad": operands.constant("pad", pad.astype(pad_type)),
        "weights": weights,
        "fields": fields,
        "reducer": reducer("sum" if isinstance(op, ops.Conv) else op.kind, width),
        "width": width,
        "channels": count,
        "lanes": target.lanes,
        "unrolled": taps <= _MOST_UNROLLED_TAPS,
        "lines": operands.size(anchor.shape[:-2]),
        "epilogue": (epilogue := Epilogue(group, operands, width)),
    }
    cycles = dims.capacity(anchor.shape[:-1]) * -(-count // target.lanes) * (taps + epilogue.cycles)
    kind = "depthwise" if isinstance(op, ops.Conv) else f"pool {op.kind}"
    return Kernel(kind, "window.c.j2", context, operands, shares(cycles, dims.capacity(anchor.shape[:-2])), 1)


def _smallest(weights: Array) -> tuple[Array, Fields | None]:
    """In their narrowest type, or in fields that never span two bytes. A small target has one lane."""
    least = Fields.of(weights)
    if least.bits > 4:
        return weights.astype(Interval(weights.min(), weights.max()).dtype), None
    fields = Fields(4 if least.bits == 3 else least.bits, least.base)
    return fields.pack(weights, weights.size), fields

"""Kernels that go row by row: elementwise work, reductions, and products of two variables."""

from typing import Any

from intone import dims
from intone.codegen.fusion import Group
from intone.codegen.kernels.kernel import Kernel, shares
from intone.codegen.operands import Operands
from intone.codegen.tail import tail_statements, width_of
from intone.codegen.targets import Target
from intone.ir import Value, ops


def rows_kernel(group: Group, target: Target, operands: Operands) -> Kernel:
    anchor, shape = group.anchor, group.shape
    width = width_of(anchor.range, *(x.range for x in anchor.inputs)) if anchor else 32
    reduce = _reduce(anchor, anchor.op, operands) if anchor and isinstance(anchor.op, ops.Reduce) else None
    context = {
        "reduce": reduce,
        "matmul": _matmul(anchor, operands) if anchor and not reduce else None,
        "width": width,
        "rows": operands.size(shape[:-1]),
        "channels": operands.size(shape[-1:]),
        "tail": (tail := tail_statements(group, operands, width)),
    }
    rows, steps = dims.capacity(shape[:-1]), anchor.op.steps(anchor.inputs) if anchor else 0
    cycles = dims.capacity(shape) / target.lanes * (steps + len(tail))
    return Kernel(anchor.op.name if anchor else "map", "rows.c.j2", context, operands, shares(cycles, rows))


def _reduce(value: Value, op: ops.Reduce, operands: Operands) -> dict[str, Any]:
    x = value.inputs[0]
    return {
        "input": operands.read(x),
        "start": operands.row_start(x.shape, value.shape[:-1]),
        "loops": [(operands.size([x.shape[axis]]), operands.size(x.shape[axis + 1 :])) for axis in op.axes],
        "across_lanes": x.rank - 1 in op.axes,
        "combine": "add" if op.kind == "sum" else op.kind,
    }


def _matmul(value: Value, operands: Operands) -> dict[str, Any]:
    a, b = value.inputs
    leading = b.shape[:-2] if b.rank == a.rank else (1,) * (a.rank - 2)
    return {
        "left": operands.read(a, "left"),
        "right": operands.read(b, "right"),
        "left_start": operands.row_start(a.shape, value.shape[:-1]),
        "right_start": operands.row_start((*leading, 1, *b.shape[-2:]), value.shape[:-1]),
        "terms": operands.size(a.shape[-1:]),
    }

"""Kernels that go row by row: elementwise work, reductions, and products of two variables."""

from collections.abc import Sequence
from typing import Any

from intone.codegen.epilogue import epilogue_statements, width_of
from intone.codegen.fusion import Chain, Group
from intone.codegen.interleave import LONG_PRODUCTS, LOOKUPS, TOGETHER, has_any
from intone.codegen.kernels.dynamic_gemm import TILE_ROWS, packed_product
from intone.codegen.kernels.kernel import Kernel, shares
from intone.codegen.operands import Operands
from intone.codegen.targets import Target
from intone.core import dims
from intone.ir import Value, ops

_BLOCK_BYTES = 16 << 10  # of the values that pass between groups, which stay in the first cache
_MOST_BLOCK_ROWS = 16


def rows_kernel(chain: Chain, inner: Sequence[Value], target: Target, operands: Operands) -> Kernel:
    """`inner` are the values that never leave the kernel."""
    leading, anchors = chain[0].shape[:-1], [group.anchor for group in chain if group.anchor]
    strides = {value: _stride(dims.most(value.shape[-1]), target) for value in inner}
    row_bytes = sum(stride * value.dtype.itemsize for value, stride in strides.items())
    has_product = any(isinstance(anchor.op, ops.MatMul) for anchor in anchors)
    unit = TILE_ROWS if has_product else 1
    block = max(1, min(_BLOCK_BYTES // max(row_bytes, 1), _MOST_BLOCK_ROWS) // unit) * unit
    block = unit if target.is_small else block
    for value, stride in strides.items():
        operands.keep_in_scratch(value, block, stride)
    stages = [_stage(group, block, target, operands) for group in chain]
    by_columns = (
        len(chain) == 1 and dims.capacity(leading) == 1 and stages[0]["together"] > 1 and not has_product
    )
    context = {
        "by_columns": by_columns,
        "stages": stages,
        "block": block,
        "rows": operands.size(leading),
        "height": operands.size(leading[-1:]) if has_product else None,
    }
    cycles = sum(anchor.cost for anchor in anchors) + sum(
        dims.capacity(group.shape) * len(stage["epilogue"])
        for group, stage in zip(chain, stages, strict=True)
    )
    kind = " ".join(dict.fromkeys(anchor.op.name for anchor in anchors)) or "map"
    pieces = (
        dims.most(chain[0].shape[-1]) // (TOGETHER * target.lanes) if by_columns else dims.capacity(leading)
    )
    most_threads = shares(cycles / target.lanes, pieces)
    return Kernel(kind, "rows.c.j2", context, operands, most_threads, block)


def _stride(count: int, target: Target) -> int:
    """Whole vectors, so that no load or store has to mind the end of a row."""
    return 1 if count == 1 else -(-count // target.lanes) * target.lanes


def _stage(group: Group, block: int, target: Target, operands: Operands) -> dict[str, Any]:
    anchor = group.anchor
    width = width_of(anchor.range, *(x.range for x in anchor.inputs)) if anchor else 32
    reduce = packed = matmul = None
    if anchor and isinstance(anchor.op, ops.Reduce):
        reduce = _reduce(anchor, anchor.op, operands)
    elif anchor:
        matmul = _matmul(anchor, operands)
        packed = packed_product(anchor, block, target, operands)
    epilogue = epilogue_statements(group, operands, width)
    if reduce:  # down the rows, several vectors use all of each cache line
        gains = target.lanes > 1 and not reduce["across_lanes"]
    else:
        gains = bool(packed or not anchor) and has_any(LOOKUPS + LONG_PRODUCTS, epilogue, target)
    is_long = dims.most(group.shape[-1]) >= TOGETHER * target.lanes
    return {
        "reduce": reduce,
        "matmul": matmul,
        "packed": packed,
        "width": width,
        "channels": operands.size(group.shape[-1:]),
        "epilogue": epilogue,
        "together": TOGETHER if is_long and gains else 1,
    }


def _reduce(value: Value, op: ops.Reduce, operands: Operands) -> dict[str, Any]:
    x = value.inputs[0]
    source, axes = operands.read(x), [axis for axis in op.axes if x.shape[axis] != 1]
    return {
        "input": source,
        "start": operands.row_of(source, x.shape, value.shape[:-1]),
        "loops": [(operands.size([x.shape[axis]]), operands.size(x.shape[axis + 1 :])) for axis in axes],
        "across_lanes": x.rank - 1 in axes,
        "combine": "add" if op.kind == "sum" else op.kind,
    }


def _matmul(value: Value, operands: Operands) -> dict[str, Any]:
    a, b = value.inputs
    left, leading = operands.read(a, "left"), b.shape[:-2] if b.rank == a.rank else (1,) * (a.rank - 2)
    return {
        "left": left,
        "right": operands.read(b, "right"),
        "left_start": operands.row_of(left, a.shape, value.shape[:-1]),
        "right_start": operands.row_start((*leading, 1, *b.shape[-2:]), value.shape[:-1]),
        "terms": operands.size(a.shape[-1:]),
    }

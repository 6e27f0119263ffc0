"""Products of two variables as 16-bit words: the right side is packed at run time, as weights are at load."""

from dataclasses import dataclass

from intone.codegen.operands import Operand, Operands
from intone.codegen.targets import Target
from intone.core import dims
from intone.ir import Value

TILE_ROWS = 4
_LOWER_HALF = 0xFFFF  # what a sum keeps when it hands on its upper half
_MOST_STEPS = 1 << 15  # those upper halves then add up in 32 bits
_MOST_PACKED_BYTES = 16 << 20  # for each thread


@dataclass(frozen=True)
class Packed:
    left: Operand  # a block of rows, each with an even number of terms
    right: Operand  # [panels, steps, columns, 2]
    sums: Operand
    rows: int
    vectors: int
    run: int | None  # the steps that a 32-bit sum can take; None if it can take all


def packed_product(value: Value, block: int, target: Target, operands: Operands) -> Packed | None:
    """None where the ranges do not suit words."""
    a, b = value.inputs
    steps, count = -(-dims.most(a.shape[-1]) // 2), dims.most(value.shape[-1])
    vectors = min(target.accumulators // TILE_ROWS, -(-count // target.lanes), 4)
    columns = -(-count // (vectors * target.lanes)) * vectors * target.lanes
    is_long = not value.range.fits("int32")
    run = (2**31 - 1 - _LOWER_HALF) // max(2 * a.range.magnitude * b.range.magnitude, 1)
    if not (a.range.fits("int16") and b.range.magnitude < 2**15) or 4 * steps * columns > _MOST_PACKED_BYTES:
        return None
    if is_long and steps > _MOST_STEPS:
        return None
    return Packed(
        operands.scratch("terms", "int16", block, 2 * steps),
        operands.scratch("panels", "int16", steps, 2 * columns),
        operands.scratch("sums", "int64" if is_long else "int32", block, columns),
        TILE_ROWS,
        vectors,
        run if is_long else None,
    )

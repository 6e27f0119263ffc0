"""Products of two variables in int16: the right side is packed at run time, as weights are beforehand."""

from dataclasses import dataclass

from intone.codegen.kernels.gemm.tiles import Tile
from intone.codegen.operands import Operand, Operands
from intone.codegen.scalars import Size
from intone.codegen.targets import Target
from intone.core import dims
from intone.ir import Value

TILE_ROWS = 4
_LOWER_HALF = 0xFFFF  # what a sum keeps when it hands on its upper half
_MOST_STEPS = 1 << 15  # those upper halves then add up in 32 bits
_MOST_PACKED_BYTES = 16 << 20  # for each thread


@dataclass(frozen=True)
class Product:
    """The left side's row and the right side's matrix, for the result's `row`."""

    left: Operand
    right: Operand
    left_start: Size
    right_start: Size
    depth: Size  # along the reduction axis
    outputs: Size

    @staticmethod
    def of(value: Value, operands: Operands) -> "Product":
        (a, b), rows = value.inputs, value.shape[:-1]
        left, right = operands.read(a, "left"), operands.read(b, "right")
        matrices = (*(b.shape[:-2] if b.rank == a.rank else (1,) * (a.rank - 2)), 1, *b.shape[-2:])
        starts = operands.row_start(left, a.shape, rows), operands.row_start(right, matrices, rows)
        return Product(left, right, *starts, operands.size(a.shape[-1:]), operands.size(b.shape[-1:]))


@dataclass(frozen=True)
class DynamicGemm:
    product: Product
    left: Operand  # a block of rows, each of an even length
    right: Operand  # [panels, steps, columns, 2]
    sums: Operand
    tile: Tile
    run: int | None  # the steps that a 32-bit sum can take; None if it can take all


def dynamic_gemm(
    value: Value, product: Product, block: int, target: Target, operands: Operands
) -> DynamicGemm | None:
    """None where the ranges do not suit int16."""
    a, b = value.inputs
    steps, count = -(-dims.most(a.shape[-1]) // 2), dims.most(value.shape[-1])
    vectors = min(target.accumulators // TILE_ROWS, -(-count // target.lanes), 4)
    columns = count + -count % (vectors * target.lanes)
    is_long = not value.range.fits("int32")
    fits = a.range.fits("int16") and b.range.magnitude < 2**15 and 4 * steps * columns <= _MOST_PACKED_BYTES
    if not fits or (is_long and steps > _MOST_STEPS):
        return None
    return DynamicGemm(
        product,
        operands.scratch("activations", "int16", block, 2 * steps),
        operands.scratch("panels", "int16", steps, 2 * columns),
        operands.scratch("sums", "int64" if is_long else "int32", block, columns),
        Tile(TILE_ROWS, vectors),
        (2**31 - 1 - _LOWER_HALF) // (2 * a.range.magnitude * b.range.magnitude) if is_long else None,
    )

"""Products of two variables: the right side is packed at run time, as weights are beforehand."""

from dataclasses import dataclass

import numpy as np

from intone.codegen.kernels.gemm.tiles import Tile
from intone.codegen.kernels.kernel import Builder
from intone.codegen.operands import Operand
from intone.codegen.scalars import Size
from intone.codegen.targets.microkernel import INT8, INT16, Microkernel
from intone.core import dims
from intone.ir import Value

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
    def of(value: Value, build: Builder) -> "Product":
        (a, b), rows = value.inputs, value.shape[:-1]
        left, right = build.read(a, "left"), build.read(b, "right")
        matrices = (*(b.shape[:-2] if b.rank == a.rank else (1,) * (a.rank - 2)), 1, *b.shape[-2:])
        starts = build.row_start(left, a.shape, rows), build.row_start(right, matrices, rows)
        return Product(left, right, *starts, build.size(a.shape[-1:]), build.size(b.shape[-1:]))


@dataclass(frozen=True)
class DynamicGemm:
    product: Product
    ukernel: Microkernel
    offset: int  # that is added to the left side
    left: Operand  # a block of rows, each of whole steps
    right: Operand  # [vectors, steps, lanes, depth]
    excess: Operand | None  # of each column's sums, for that offset
    sums: Operand
    tile: Tile
    run: int | None  # the steps that a 32-bit sum can take; None if it can take all


def tile_rows(build: Builder) -> int:
    return 6 if build.target.isa.accumulators >= 24 else 4


def dynamic_gemm(value: Value, product: Product, block: int, build: Builder) -> DynamicGemm | None:
    """None where the ranges do not suit int16."""
    a, b = value.inputs
    ukernel, offset = _bytewise(value, build) or (INT16, 0)
    steps, count = -(-dims.most(a.shape[-1]) // ukernel.depth), dims.most(value.shape[-1])
    vectors = min(build.target.isa.accumulators // tile_rows(build), build.vectors(count), 4)
    tile = Tile(tile_rows(build), vectors, vectors * build.target.lanes)
    columns = count + -count % tile.columns
    is_long = not value.range.fits("int32")
    fits = a.range.fits("int16") and b.range.magnitude < 2**15 and 4 * steps * columns <= _MOST_PACKED_BYTES
    if not fits or (is_long and steps > _MOST_STEPS):
        return None
    left = build.scratch("activations", ukernel.activation, block, ukernel.depth * steps)
    right = build.scratch("panels", ukernel.weight, steps, ukernel.depth * columns)
    excess = build.scratch("excess", "int32", 1, columns) if offset else None
    sums = build.scratch("sums", "int64" if is_long else "int32", block, columns)
    run = (2**31 - 1 - _LOWER_HALF) // (2 * a.range.magnitude * b.range.magnitude) if is_long else None
    return DynamicGemm(product, ukernel, offset, left, right, excess, sums, tile, run)


def _bytewise(value: Value, build: Builder) -> tuple[Microkernel, int] | None:
    """A plain microkernel on bytes that is exact for any in these ranges, and the left side's offset."""
    a, b = (x.range for x in value.inputs)
    if build.target.lanes == 1 or not (b.fits("int8") and value.range.fits("int32")):
        return None
    worst = np.repeat([[b.least], [b.most]], dims.most(value.inputs[0].shape[-1]), 1).astype(np.int8)
    for ukernel in build.target.isa.microkernels:
        limits = np.iinfo(ukernel.activation)
        offset = 0 if a.fits(ukernel.activation) else limits.min - a.least
        is_plain = (ukernel.weight, ukernel.template, ukernel.total) == (INT8.weight, INT8.template, "")
        largest = max(a.most, 0) + offset
        if is_plain and offset >= 0 and largest <= limits.max and ukernel.is_exact(worst, largest):
            return ukernel, offset
    return None

"""The loops of a GEMM: [rows, reduction] activations times [reduction, outputs] weights, for each group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from intone.codegen.kernels.gemm.line_buffer import LineBuffer
from intone.codegen.kernels.gemm.tiles import Tile, choose_tile
from intone.codegen.kernels.kernel import Builder
from intone.codegen.kernels.microkernels import exact_microkernels
from intone.codegen.kernels.packing import weight_matrix
from intone.codegen.scalars import Size, ceil_div, less, maximum, minimum
from intone.codegen.targets import Target
from intone.codegen.targets.microkernel import Microkernel
from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim
from intone.ir import Value, ops


@dataclass(frozen=True)
class Gemm:
    """A product as one microkernel takes it."""

    microkernel: Microkernel
    offset: int  # that is subtracted from the activations
    line_buffer: LineBuffer | None
    groups: int
    rows: int  # at most
    outputs: int  # of each group
    reduction: int
    steps: int


@dataclass(frozen=True)
class Schedule:
    """From the outside in: groups, blocks of rows, chunks of panels, tiles of rows, panels, and steps."""

    gemm: Gemm
    block: Size  # rows
    largest_block: int
    chunk: int  # panels
    tile: Tile
    panels: int  # of one tile's columns each
    prefetch: int  # bytes of the next chunk, in each step
    by_columns: Size  # threads share the panels, and not the rows
    cycles: float  # at typical lengths


def weights_of(anchor: Value, line_buffer: LineBuffer | None, ukernel: Microkernel) -> Array:
    matrix = weight_matrix(anchor)
    return line_buffer.in_runs(matrix, ukernel.depth) if line_buffer else matrix


def _gemm(anchor: Value, target: Target) -> Gemm:
    def lines_for(ukernel: Microkernel) -> LineBuffer | None:
        return LineBuffer.of(anchor) if target.memory.line_buffers and not ukernel.loads_tiles else None

    op, rows = anchor.op, dims.capacity(anchor.shape[:-1])
    filled = (k for k in target.isa.microkernels if not k.tiles or min(k.tiles)[0] <= rows)
    ukernel, offset = next(exact_microkernels(anchor, filled, lambda k: weights_of(anchor, lines_for(k), k)))
    outputs, reduction = weights_of(anchor, lines_for(ukernel), ukernel).shape
    groups, steps = op.groups if isinstance(op, ops.Conv) else 1, -(-reduction // ukernel.depth)
    return Gemm(ukernel, offset, lines_for(ukernel), groups, rows, outputs // groups, reduction, steps)


def choose_schedule(anchor: Value, build: Builder) -> Schedule:
    gemm, memory = _gemm(anchor, build.target), build.target.memory
    ukernel, rows, outputs = gemm.microkernel, gemm.rows, gemm.outputs
    tile = choose_tile(rows, outputs, ukernel, build.target)
    panels = -(-outputs // tile.columns)
    step_bytes = tile.columns * ukernel.depth * np.dtype(ukernel.weight).itemsize
    chunk = max(1, memory.chunk_bytes // (gemm.steps * step_bytes)) if memory.chunk_bytes else panels
    room = memory.far_bytes if chunk < panels else memory.near_bytes
    row_bytes = gemm.steps * ukernel.depth * np.dtype(ukernel.activation).itemsize
    lines, shape = gemm.line_buffer, anchor.shape[:-1]

    def tiles(count: Callable[[Sequence[Dim]], Size]) -> Size:
        """In a block, where shapes have so many elements."""
        fitting = lines.rows_in(room, row_bytes, count([lines.x.positions])) if lines else room // row_bytes
        return maximum(1, minimum(fitting // tile.rows, ceil_div(count(shape), tile.rows)))

    most, typical = tiles(dims.capacity), tiles(build.typical)
    assert isinstance(most, int) and isinstance(typical, int)
    prefetch = -(-step_bytes // typical) if chunk < panels and typical > 1 else 0
    can_split = build.target.has_cores and gemm.groups == 1 and panels > 1 and build.can_split(tile.columns)
    by_columns = less(build.size(shape), outputs) if can_split else 0
    cycles = (
        gemm.groups * tile.work(build.typical(shape), outputs, build.target) * gemm.steps * ukernel.cycles
    )
    block = tiles(build.size) * tile.rows
    return Schedule(gemm, block, most * tile.rows, chunk, tile, panels, prefetch, by_columns, cycles)

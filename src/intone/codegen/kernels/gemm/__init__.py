"""Convolutions and products with a constant matrix: rows of terms against panels of packed weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from intone.codegen.epilogue import Epilogue
from intone.codegen.fusion import Group
from intone.codegen.kernels.dots import DEEPEST, Dot, choose_dot, pack_weights, start_of
from intone.codegen.kernels.gemm.line_buffer import LineBuffer
from intone.codegen.kernels.gemm.tiles import Tile, choose_tile, splits_columns
from intone.codegen.kernels.kernel import Kernel, geometry, shares
from intone.codegen.kernels.packing import Fields
from intone.codegen.kernels.winograd import winograd_kernel
from intone.codegen.kernels.winograd_transforms import choose_transform
from intone.codegen.operands import Later, Operands, made, wrapped
from intone.codegen.targets import Target
from intone.core import channels, dims
from intone.core.channels import Array
from intone.ir import Value, ops
from intone.ir.interval import exact

_NEAR_BYTES = 8 << 10  # of terms that stay in the first cache while every panel passes them
_FAR_BYTES = 256 << 10  # of terms that stay in the second cache
_CHUNK_BYTES = 80 << 10  # of weights that stay there beside them, while as many more come in
_LEAST_STAGED_LINES = 4  # of outputs in a block, since two blocks both copy the input lines between them


@dataclass(frozen=True)
class _Gemm:
    """[rows, terms] times [terms, outputs], for each group."""

    anchor: Value
    conv: ops.Conv | None
    line_buffer: LineBuffer | None

    def weights(self, depth: int = DEEPEST) -> Array:
        """[groups, outputs, terms], for a dot product of this depth."""
        data = ops.data_of(self.anchor.inputs[1])
        assert data is not None
        if self.line_buffer:
            return self.line_buffer.in_runs(data.reshape(len(data), -1), depth)[None]
        return (
            data.reshape(self.conv.groups, len(data) // self.conv.groups, -1) if self.conv else data.T[None]
        )

    def dot(self, target: Target) -> tuple[Dot, int]:
        x, weights = self.anchor.inputs[0], self.weights()
        seen = self.conv.window.seen(x, self.conv.pad_value) if self.conv else x.range
        return choose_dot(seen, weights.reshape(-1, weights.shape[-1]), self.anchor.range, target)

    def packed(
        self, dot: Dot, columns: int, size: int, target: Target
    ) -> tuple[Array | Later, Fields | None]:
        later = Later(np.dtype(dot.weight), size, lambda: pack_weights(self.weights(dot.depth), dot, columns))
        if not target.is_small:
            return later, None
        fields = Fields.of(ordered := made(later))
        if fields.bits < min(8 * ordered.itemsize, 9):
            return fields.pack(ordered, dot.depth * columns), fields
        return ordered, None

    def block(self, tile: Tile, row_bytes: int, room: int) -> int:
        """The tiles of rows whose terms fit so many bytes."""
        if not (own := self.line_buffer):
            return max(1, room // (tile.rows * row_bytes))
        shared = own.y.kernel * own.x.kernel // (own.y.stride * own.x.stride)
        lines = _LEAST_STAGED_LINES * own.x.positions if own.y.span > 1 else 0
        return max(1, room * shared // (tile.rows * row_bytes), lines // tile.rows)

    def window(self, dot: Dot, bias: int, operands: Operands) -> dict[str, Any] | None:
        if self.conv is None or _is_pointwise(self.conv):
            return None
        x = self.anchor.inputs[0]
        count = dims.most(x.shape[-1])
        pad = wrapped(exact(channels.spread(self.conv.pad_value, count)) - bias, 64).astype(dot.activation)
        own = {"pad": operands.constant("pad", pad), "depth": count // self.conv.groups}
        return geometry(self.conv.window, x, self.anchor) | own


def gemm_kernel(anchor: Value, group: Group, target: Target, operands: Operands) -> Kernel:
    x, line_buffer = anchor.inputs[0], LineBuffer.of(anchor, target)
    product = _Gemm(anchor, anchor.op if isinstance(anchor.op, ops.Conv) else None, line_buffer)
    dot, bias = product.dot(target)
    weights = product.weights(dot.depth)
    groups, outputs, terms = weights.shape
    rows, open_rows = dims.capacity(anchor.shape[:-1]), not dims.is_fixed(anchor.shape)
    tile = choose_tile(rows, outputs, dot, target)
    columns, steps = tile.vectors * target.lanes, -(-terms // dot.depth)
    cycles = groups * tile.work(rows, outputs, target) * steps * dot.cycles_on(target)
    if transform := choose_transform(anchor, cycles, target):
        return winograd_kernel(transform, group, operands)

    panels, stride = -(-outputs // columns), steps * dot.depth
    row_bytes, step_bytes = stride * np.dtype(dot.activation).itemsize, columns * dot.lane_bytes
    chunk = panels if target.is_small else max(1, _CHUNK_BYTES // (steps * step_bytes))
    tiles = (
        1
        if target.is_small
        else product.block(tile, row_bytes, _FAR_BYTES if chunk < panels else _NEAR_BYTES)
    )
    tiles = min(tiles, -(-rows // tile.rows))
    block, by_columns = (
        tiles * tile.rows,
        groups == 1 and outputs > rows and splits_columns(group, columns, panels),
    )

    source = operands.read(x)
    # Weights that only one tile uses take longer to fetch than to widen.
    widens = (
        dot.weight == "int16"
        and rows <= tile.rows
        and anchor.inputs[1].range.fits("int8")
        and target.lanes > 1
    )
    ordered, fields = product.packed(
        replace(dot, weight="int8") if widens else dot, columns, groups * panels * columns * stride, target
    )
    packed, start = operands.constant("weights", ordered), start_of(weights, bias, dot, operands)
    window, copied = product.window(dot, bias, operands), None
    epilogue = Epilogue(group, operands, dot.width)
    if window or bias or terms != stride or x.dtype != dot.activation:
        size = (1, line_buffer.elements(block, rows)) if line_buffer else (block, stride)
        copied = operands.scratch("terms", dot.activation, *size)
    context = {
        "input": source,
        "weights": packed,
        "fields": fields,
        "widens": widens,
        "start": start,
        "dot": dot,
        "bias": bias,
        "tile": tile,
        "last_rows": 1 if open_rows else rows % tile.rows,
        "rows": operands.size(anchor.shape[:-1]),
        "groups": groups,
        "outputs": outputs,
        "terms": terms,
        "steps": steps,
        "steps_at_once": 1 if fields else target.steps_at_once,
        "columns": columns,
        "panels": panels,
        "chunk": chunk,
        "block": block,
        "rows_of_terms": copied,
        "line_buffer": line_buffer,
        "ahead": -(-step_bytes // tiles) if chunk < panels and tiles > 1 else 0,
        "by_columns": by_columns,
        "is_one_block": block >= rows,
        "window": window,
        "epilogue": epilogue,
        "is_interleaved": tile.rows > 1 and epilogue.has_lookup and target.lanes > 1,
    }
    cycles += rows * groups * panels * tile.vectors * epilogue.cycles
    return Kernel(
        f"{anchor.op.name} {dot.name} {tile.rows}x{columns}",
        "gemm/driver.c.j2",
        context,
        operands,
        shares(cycles, panels if by_columns else -(-rows // tile.rows)),
        block if groups == 1 else 0,
    )


def _is_pointwise(conv: ops.Conv) -> bool:
    """Whether its input is already a matrix of terms."""
    window = conv.window
    return conv.groups == 1 and window.taps == 1 and max(window.strides) == 1 and not window.is_padded

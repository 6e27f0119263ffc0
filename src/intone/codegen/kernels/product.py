"""Convolutions and products with a constant matrix: rows of terms against panels of packed weights."""

import os
import numpy as np

from intone import channels, dims
from intone.codegen.fusion import Group
from intone.codegen.kernels.dots import choose_dot, pack_weights
from intone.codegen.kernels.kernel import Kernel, geometry, shares
from intone.codegen.kernels.packed import Fields
from intone.codegen.kernels.staging import Staging
from intone.codegen.kernels.tiles import choose_tile
from intone.codegen.kernels.winograd import choose_transform, winograd_kernel
from intone.codegen.operands import Operands, literal, wrapped
from intone.codegen.planes import Plane
from intone.codegen.tail import tail_statements
from intone.codegen.targets import Target
from intone.ir import Value, ops
from intone.ir.interval import exact

_NEAR_BYTES = 8 << 10  # of terms that stay in the first cache while every panel passes them
_FAR_BYTES = int(os.environ.get("FAR", 256)) << 10  # of terms that stay in the second cache
_CHUNK_BYTES = int(os.environ.get("CH", 48)) << 10  # of weights that stay there beside them


def product_kernel(anchor: Value, group: Group, target: Target, operands: Operands) -> Kernel:
    x, data = anchor.inputs[0], ops.data_of(anchor.inputs[1])
    assert data is not None
    conv = anchor.op if isinstance(anchor.op, ops.Conv) else None
    groups = conv.groups if conv else 1
    weights = data.reshape(groups, len(data) // groups, -1) if conv else data.T[None]
    _, outputs, terms = weights.shape
    seen = conv.window.seen(x, conv.pad_value) if conv else x.range
    staging = Staging.of(anchor, target)
    runs = staging.in_runs(weights[0]) if staging else weights
    dot, bias = choose_dot(seen, runs.reshape(groups * outputs, -1), anchor.range, target)
    if staging:
        weights = runs[..., : -(-staging.run // dot.depth) * dot.depth].reshape(1, outputs, -1)
        terms = weights.shape[-1]

    rows, open_rows = dims.capacity(anchor.shape[:-1]), any(isinstance(d, dims.Open) for d in anchor.shape)
    tile = choose_tile(rows, outputs, dot, target)
    columns, steps = tile.vectors * target.lanes, -(-terms // dot.depth)
    if transform := choose_transform(anchor, tile.work(rows, outputs, target) * steps * dot.cycles, target):
        return winograd_kernel(anchor, transform, group, target, operands)
    panels, row_bytes = -(-outputs // columns), steps * dot.depth * np.dtype(dot.activation).itemsize
    chunk = max(1, _CHUNK_BYTES // (columns * row_bytes))
    block = max(1, (_NEAR_BYTES if chunk >= panels else _FAR_BYTES) // (tile.rows * row_bytes))
    if staging:
        block = max(block * conv.window.taps // staging.y.stride // staging.x.stride, 4 * staging.x.positions * (staging.y.size > 1) // tile.rows)
    block = min(block, -(-rows // tile.rows)) * tile.rows
    if target.is_small:
        chunk, block = panels, tile.rows
    sliding = conv is not None and not _is_pointwise(conv)
    in_place = not sliding and not bias and terms % dot.depth == 0 and x.dtype == dot.activation

    source = operands.read(x)
    ordered, fields = pack_weights(weights, dot, columns), None
    if target.is_small and (own := Fields.of(ordered)).bits < min(8 * ordered.itemsize, 9):
        ordered, fields = own.pack(ordered, dot.depth * columns), own
    packed = operands.constant("weights", ordered)
    start = window = None
    if bias:  # sum(x * w) = sum((x - bias) * w) + bias * sum(w)
        start = operands.constant("start", wrapped(exact(weights.sum(2, np.int64).ravel()) * bias, dot.width))
    if conv and sliding:
        depth = data.shape[-1]
        pad = wrapped(exact(channels.spread(conv.pad_value, groups * depth)) - bias, 64).astype(
            dot.activation
        )
        window = {**geometry(conv.window, x, anchor), "pad": operands.constant("pad", pad), "depth": depth}
    shares_bytes = columns % 8 and any(isinstance(value.op, Plane) for value in group.stored)  # among panels
    by_columns = groups == 1 and panels > 1 and outputs > rows and not shares_bytes
    tail = tail_statements(group, operands, dot.width)
    cycles = rows * groups * panels * tile.vectors * (steps * dot.cycles + len(tail) / 2)
    context = {
        "input": source,
        "weights": packed,
        "fields": fields,
        "base": fields and literal(fields.base),
        "start": start,
        "dot": dot,
        "bias": literal(bias),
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
        "rows_of_terms": None
        if in_place
        else operands.scratch("terms", dot.activation, *((1, staging.elements(block, rows)) if staging else (block, steps * dot.depth))),
        "staging": staging,
        "ahead": -(-columns * dot.depth * ordered.itemsize * tile.rows // block) if chunk < panels and block > tile.rows and not os.environ.get("NOPF") else 0,
        "is_one_block": block >= rows,
        "by_columns": by_columns,
        "window": window,
        "tail": tail,
    }
    return Kernel(
        f"{anchor.op.name} {dot.name} {tile.rows}x{columns}",
        "product.c.j2",
        context,
        operands,
        shares(cycles, panels if by_columns else -(-rows // tile.rows)),
        block if groups == 1 else 0,
    )


def _is_pointwise(conv: ops.Conv) -> bool:
    """Whether its input is already a matrix of terms."""
    window = conv.window
    return conv.groups == 1 and window.taps == 1 and max(window.strides) == 1 and not window.is_padded

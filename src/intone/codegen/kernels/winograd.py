"""3x3 convolutions by a Winograd transform: a product of words at each point of a block of patches."""

import math

import numpy as np

from intone.codegen.epilogue import Epilogue
from intone.codegen.fusion import Group
from intone.codegen.kernels.dots import WORDS, in_lanes, pack_weights
from intone.codegen.kernels.gemm.tiles import splits_columns
from intone.codegen.kernels.kernel import Kernel, geometry, shares
from intone.codegen.kernels.winograd_transforms import Transform
from intone.codegen.memory import ALIGNMENT
from intone.codegen.operands import Later, Operand, Operands
from intone.codegen.vectors import width_of
from intone.core import channels
from intone.core.channels import Array
from intone.ir import ops

_SLAB_BYTES = 12 << 10  # of weights that are transformed at once, and stay in the first cache
_TAPS = 9


def winograd_kernel(transform: Transform, group: Group, operands: Operands) -> Kernel:
    anchor, target, tile, block = transform.anchor, transform.target, transform.tile, transform.block
    conv, x, points, rows = anchor.op, anchor.inputs[0], transform.points, transform.halves * block
    assert isinstance(conv, ops.Conv)
    columns, steps = tile.vectors * target.lanes, -(-transform.depth // WORDS.depth)
    panels = -(-transform.outputs // columns)
    slabs = 1 if transform.keeps_weights else -(-steps * transform.x.points * 4 * columns // _SLAB_BYTES)
    slab = -(-steps // slabs)
    steps = slab * slabs
    stride = WORDS.depth * (steps + -steps % target.lanes)
    weights = _weights(transform, panels, columns, steps)
    by_columns = transform.is_far and block >= transform.patches and splits_columns(group, columns, panels)
    # Each part of the patches has to fetch weights that are far, and to transform those that are not kept.
    unit = tile.rows * (1 + transform.is_far) if transform.keeps_weights else block

    def scratch(name: str, dtype: str, count: int, size: int) -> Operand:
        """A cache line more keeps the points of one patch from falling into one set of the cache."""
        return operands.scratch(name, dtype, count, size + ALIGNMENT // np.dtype(dtype).itemsize)

    context = {
        **geometry(conv.window, x, anchor),
        "input": operands.read(x),
        "pad": operands.constant("pad", channels.spread(conv.pad_value, transform.depth).astype(x.dtype)),
        "weights": operands.constant("weights", weights),
        "terms": scratch("terms", "int16", points, rows * stride),
        "sums": scratch("sums", "int32", rows, points * columns),
        "weighed": None
        if transform.keeps_weights
        else scratch("weighed", "int16", transform.x.points, WORDS.depth * slab * columns),
        "transform": transform,
        "patches": operands.size([anchor.shape[0], *transform.grid]),
        "stride": stride,
        "columns": columns,
        "steps": steps,
        "slab": slab,
        "panels": panels,
        "ahead": math.ceil(weights.nbytes / ALIGNMENT / (panels * slabs * points * rows // tile.rows)),
        "unit": unit,
        "by_columns": by_columns,
        "width": (width := width_of(anchor.range)),
        "epilogue": Epilogue(group, operands, width),
    }
    kind = f"conv winograd{transform.y.size}x{transform.x.size} {tile.rows}x{columns}"
    pieces = panels if by_columns else -(-transform.patches // unit)
    return Kernel(kind, "winograd.c.j2", context, operands, shares(transform.cycles, pieces))


def _weights(transform: Transform, panels: int, columns: int, steps: int) -> Later:
    """Pairs, [panels, points, steps, columns] if transformed, else [panels, steps, taps, columns]."""
    given = transform.anchor.inputs[1]
    data, size = ops.data_of(given), panels * steps * WORDS.depth * columns
    assert data is not None

    def transformed() -> Array:
        down, across = (np.array(line.weights, np.int16) for line in (transform.y, transform.x))
        points = np.einsum("iy,jx,oyxd->ijod", down, across, data.astype(np.int16), optimize=True)
        return pack_weights(points.reshape(transform.points, len(data), -1), WORDS, columns).swapaxes(0, 1)

    def taps() -> Array:
        by_tap = data.astype(given.dtype, copy=False).reshape(len(data), _TAPS, -1).swapaxes(0, 1)
        return in_lanes(by_tap, columns, steps, WORDS.depth).transpose(1, 3, 0, 2)

    if transform.keeps_weights:
        return Later(np.dtype(np.int16), transform.points * size, transformed)
    return Later(given.dtype, _TAPS * size, taps)

"""3x3 convolutions by a Winograd transform: a product of int16 at each point of a block of patches."""

import math

import numpy as np

from intone.codegen.kernels.geometry import geometry_in_c
from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.kernels.winograd_transforms import WinogradSchedule, block_of
from intone.codegen.operands import Later, Operand
from intone.codegen.scalars import ceil_div, less, select
from intone.codegen.targets.microkernel import INT16, pack_by_lane
from intone.codegen.vectors import width_of
from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.pages import ALIGNMENT
from intone.ir import Value, ops

_SLAB_BYTES = 12 << 10  # of weights that are transformed at once, and stay in the first cache
_TAPS = 9


def winograd_kernel(anchor: Value, schedule: WinogradSchedule, build: Builder) -> Kernel:
    conv, x, transform, tile = anchor.op, anchor.inputs[0], schedule.transform, schedule.tile
    assert isinstance(conv, ops.Conv)
    (depth, outputs), shape = dims.fixed((x.shape[-1], anchor.shape[-1])), (x.shape[0], *schedule.grid)
    patches, points, columns = build.size(shape), transform.points, tile.columns
    block, typical = (block_of(count, schedule.room, tile) for count in (patches, schedule.patches))
    rows = transform.halves * (block if isinstance(block, int) else schedule.room)
    panels, steps = -(-outputs // columns), -(-depth // INT16.depth)
    slabs = 1 if schedule.keeps_weights else -(-steps * transform.x.points * 4 * columns // _SLAB_BYTES)
    slab = -(-steps // slabs)
    stride = INT16.depth * build.vectors(slab * slabs) * build.target.lanes
    weights = _weights(anchor, schedule, panels, slab * slabs)
    by_columns = (
        less(patches, schedule.room + 1) if schedule.is_far and panels > 1 and build.can_split(columns) else 0
    )
    # Each part of the patches has to fetch weights that are far, and to transform those that are not kept.
    unit = (2 * tile.rows if schedule.is_far else tile.rows) if schedule.keeps_weights else block

    def scratch(name: str, dtype: str, count: int, size: int) -> Operand:
        """A cache line more keeps the points of one patch from falling into one set of the cache."""
        return build.scratch(name, dtype, count, size + ALIGNMENT // np.dtype(dtype).itemsize)

    slab_size = transform.x.points, INT16.depth * slab * columns
    context = {
        **geometry_in_c(anchor, build),
        "input": build.read(x),
        "pad": build.constant("pad", channels.spread(conv.pad_value, depth).astype(x.dtype)),
        "weights": build.constant("weights", weights),
        "inputs": scratch("inputs", "int16", points, rows * stride),
        "sums": scratch("sums", "int32", rows, points * columns),
        "transformed": None if schedule.keeps_weights else scratch("transformed", "int16", *slab_size),
        "schedule": schedule,
        "patches": patches,
        "block": block,
        "grid": [build.size([count]) for count in schedule.grid],
        "depth": depth,
        "outputs": outputs,
        "stride": stride,
        "steps": slab * slabs,
        "slab": slab,
        "panels": panels,
        "ahead": math.ceil(
            weights.nbytes / ALIGNMENT / (panels * slabs * points * transform.halves * typical // tile.rows)
        ),
        "unit": unit,
        "by_columns": by_columns,
        "epilogue": build.epilogue(width_of(anchor.range)),
    }
    kind = f"conv winograd{transform.y.size}x{transform.x.size} {tile.rows}x{columns}"
    pieces = select(by_columns, panels, ceil_div(patches, unit))
    return Kernel(kind, "winograd.c.j2", context, build, build.shares(schedule.cycles, shape, pieces))


def _weights(anchor: Value, schedule: WinogradSchedule, panels: int, steps: int) -> Later:
    """Pairs, [panels, points, steps, columns] if transformed, else [panels, steps, taps, columns]."""
    transform, columns, given = schedule.transform, schedule.tile.columns, anchor.inputs[1]
    data, length = ops.data_of(given), steps * INT16.depth
    assert data is not None

    def transformed() -> Array:
        down, across = (np.array(line.weights, np.int16) for line in (transform.y, transform.x))
        points = np.einsum("iy,jx,oyxd->ijod", down, across, data.astype(np.int16), optimize=True)
        return pack_by_lane(points.reshape(-1, *points.shape[2:]), columns, INT16.depth).swapaxes(0, 1)

    def taps() -> Array:
        by_tap = data.astype(given.dtype, copy=False).reshape(len(data), _TAPS, -1).swapaxes(0, 1)
        filled = np.pad(by_tap, ((0, 0), (0, 0), (0, length - data.shape[-1])))
        return pack_by_lane(filled, columns, INT16.depth).transpose(1, 2, 0, 3)

    if schedule.keeps_weights:
        return Later(np.dtype(np.int16), transform.points * panels * length * columns, transformed)
    return Later(given.dtype, _TAPS * panels * length * columns, taps)

"""Convolutions, and products with a constant matrix: rows of activations against panels of packed weights."""

import numpy as np

from intone.codegen.kernels.gemm.schedule import Schedule, weights_of
from intone.codegen.kernels.geometry import geometry_in_c
from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.kernels.microkernels import compensation
from intone.codegen.kernels.packing import BitFields
from intone.codegen.operands import Later, made, wrapped
from intone.codegen.scalars import ceil_div, select
from intone.codegen.targets import Target
from intone.core import channels, dims
from intone.core.channels import Array
from intone.ir import Value, ops
from intone.ir.interval import exact

_FEW_ROWS = 256  # where an open number of them leaves a last tile that is worth its own code
_SHARED_BYTES = 256 << 10  # of weights that stay in the second cache while several samples pass


def gemm_kernel(anchor: Value, schedule: Schedule, build: Builder) -> Kernel:
    op, x, gemm, tile = anchor.op, anchor.inputs[0], schedule.gemm, schedule.tile
    ukernel, lines, stride = gemm.microkernel, gemm.line_buffer, gemm.steps * gemm.microkernel.depth
    source, (packed, fields) = build.read(x), _packed(anchor, schedule, build.target)
    weights = build.constant("weights", packed)
    lacking = compensation(weights_of(anchor, lines, ukernel), gemm.offset, ukernel, build)
    window = pad = scratch = None
    block, shape = schedule.largest_block, anchor.shape[:-1]
    if isinstance(op, ops.Conv) and not _is_pointwise(op):
        codes = wrapped(exact(channels.spread(op.pad_value, dims.most(x.shape[-1]))) - gemm.offset, 64)
        window, pad = geometry_in_c(anchor, build), build.constant("pad", codes.astype(ukernel.activation))
    epilogue = build.epilogue(ukernel.width)
    is_ready = not gemm.offset and x.dtype == ukernel.activation and gemm.reduction == stride
    if window or ukernel.loads_tiles or not is_ready:
        size = lines.elements(block, gemm.rows) + ukernel.depth if lines else block * stride
        scratch = build.scratch("activations", ukernel.activation, 1, size)
    context = {
        "schedule": schedule,
        "is_short": build.typical(shape) < _FEW_ROWS and not build.is_compact,
        "input": source,
        "rows": build.size(shape),
        "channels": build.size(x.shape[-1:]),
        "window": window,
        "pad": pad,
        "scratch": scratch,
        "weights": weights,
        "fields": fields,
        "compensation": lacking,
        "epilogue": epilogue,
    }
    vectors = build.typical(shape) * gemm.groups * schedule.panels * tile.vectors
    pieces = select(schedule.by_columns, schedule.panels, ceil_div(build.size(shape), tile.rows))
    threads = build.shares(schedule.cycles + vectors * epilogue.cycles, shape, pieces)
    kind, in_order = f"{op.name} {ukernel.name} {tile.rows}x{tile.columns}", gemm.groups == 1
    # Each part would copy the activations again.
    chunks = (
        1 if scratch or not schedule.by_columns else min(-(-packed.nbytes // _SHARED_BYTES), schedule.panels)
    )
    return Kernel(kind, "gemm/driver.c.j2", context, build, threads, block if in_order else 0, chunks)


def _packed(anchor: Value, schedule: Schedule, target: Target) -> tuple[Array | Later, BitFields | None]:
    """The weights in the order of use."""
    gemm, ukernel, columns = schedule.gemm, schedule.gemm.microkernel, schedule.tile.columns
    # Weights that only one tile uses take longer to fetch than to widen.
    widens = ukernel.weight == "int16" and gemm.rows <= schedule.tile.rows and target.lanes > 1
    dtype = np.dtype("int8" if widens and anchor.inputs[1].range.fits("int8") else ukernel.weight)

    def make() -> Array:
        weights = weights_of(anchor, gemm.line_buffer, ukernel).astype(dtype, copy=False)
        return ukernel.pack(weights.reshape(gemm.groups, gemm.outputs, -1), columns, ukernel.depth)

    later = Later(dtype, gemm.groups * schedule.panels * columns * gemm.steps * ukernel.depth, make)
    if target.packs_bits and (fields := BitFields.of(made(later))).bits < min(8 * dtype.itemsize, 9):
        return fields.pack(made(later), ukernel.depth * columns), fields
    return later, None


def _is_pointwise(conv: ops.Conv) -> bool:
    """Whether its input is already a matrix of activations."""
    window = conv.window
    return conv.groups == 1 and window.taps == 1 and max(window.strides) == 1 and not window.is_padded

"""Kernels on bit planes: products by counting bits, and max pools.

With `s` the weights' signs and `m` a plane of their magnitudes, the product with a plane `a` is
`popcount(m & (s ^ a)) - popcount(m & s)`. The second count is a constant. For +1 and -1, `m` is all ones.
"""

import numpy as np

from intone.codegen.bit_planes import PlanePool, Popcount, common_factor
from intone.codegen.kernels.gemm.tiles import Tile
from intone.codegen.kernels.geometry import geometry_in_c
from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.kernels.packing import weight_matrix
from intone.codegen.operands import wrapped
from intone.codegen.scalars import ceil_div
from intone.core import channels, dims
from intone.core.channels import Array
from intone.ir import Value, ops

_WORD = 32  # bits that one lane counts in one step
_TALLY_ROOM = 255 // 8  # counts of a byte that another byte can sum
_CYCLES_PER_COUNT = 2


def popcount_kernel(anchor: Value, op: Popcount, build: Builder) -> Kernel:
    product, coding, whole = op.product, op.coding, weight_matrix(op.product).astype(np.int32)
    conv, factor = product.op if isinstance(product.op, ops.Conv) else None, common_factor(whole)
    (outputs, reduction), magnitudes = whole.shape, np.abs(whole) // factor
    digits = [magnitudes >> i & 1 for i in range(int(magnitudes.max()).bit_length())]
    masks = digits if len(digits) > 1 or not digits[0].all() else []
    rows, needed = dims.capacity(anchor.shape[:-1]), build.vectors(outputs)
    sums = build.target.isa.accumulators // 2  # each has a tally beside it
    vectors = min(needed, sums // min(rows, sums))
    tile, steps = Tile(min(rows, sums), vectors, vectors * build.target.lanes), -(-reduction // _WORD)
    negatives = np.maximum(-whole, 0).sum(1, np.int64)
    start = coding.least * whole.sum(1, np.int64) - sum(coding.weights) * negatives
    depth = dims.most(product.inputs[0].shape[-1])
    pad = channels.spread(conv.pad_value if conv else np.zeros(1), depth).astype(np.int64)
    context = {
        "window": conv and geometry_in_c(product, build),
        "planes": [build.read(plane) for plane in anchor.inputs[1:]],
        "pad": build.constant("pad", np.array([coding.pack(pad, i) for i in range(len(coding.weights))])),
        "weights": build.constant("weights", _packed([whole < 0, *masks], tile.columns)),
        "compensation": build.constant("compensation", wrapped(start, 32)),
        "bits": build.scratch("bits", "int32", tile.rows * len(coding.weights), steps),
        "shifts": [weight.bit_length() - 1 for weight in coding.weights],
        "digits": len(digits),
        "masks": len(masks),
        "factor": factor,
        "run": _TALLY_ROOM // (sum(coding.weights) * (2 ** len(digits) - 1)),
        "bytes": depth // 8,
        "steps": steps,
        "tile": tile,
        "outputs": outputs,
        "rows": build.size(anchor.shape[:-1]),
        "epilogue": (epilogue := build.epilogue()),
    }
    cycles = (
        build.typical(anchor.shape[:-1])
        * needed
        * (steps * len(digits) * len(coding.weights) * _CYCLES_PER_COUNT + epilogue.cycles)
    )
    kind = f"popcount {len(digits)}x{len(coding.weights)} {tile.rows}x{tile.columns}"
    threads = build.shares(cycles, anchor.shape, ceil_div(build.size(anchor.shape[:-1]), tile.rows))
    return Kernel(kind, "popcount.c.j2", context, build, threads)


def _packed(planes: list[Array], columns: int) -> Array:
    """Bits [planes, outputs, reduction] as bytes in the order of use: [panels, steps, planes, columns, 4]."""
    outputs, reduction = planes[0].shape
    bits = np.pad(np.array(planes, np.uint8), [(0, 0), (0, -outputs % columns), (0, -reduction % _WORD)])
    words = np.packbits(bits, -1, "little").reshape(len(planes), -1, columns, bits.shape[-1] // _WORD, 4)
    return np.ascontiguousarray(words.transpose(1, 3, 0, 2, 4)).reshape(-1)


def plane_pool_kernel(value: Value, op: PlanePool, build: Builder) -> Kernel:
    is_lower_bit = op.coding.span == 3 and op.index == 0
    context = {
        **geometry_in_c(op.pool, build),
        "input": build.read(value.inputs[op.index]),
        "upper": build.read(value.inputs[1]) if is_lower_bit else None,
        "output": build.write(value),
        "bytes": value.shape[-1],
        "lines": build.size(value.shape[:-2]),
    }
    return Kernel("pool bits", "plane_pool.c.j2", context, build)

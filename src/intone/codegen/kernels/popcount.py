"""Kernels on bit planes: products by counting bits, and max pools.

With `s` the weights' signs and `m` a plane of their magnitudes, the product with a plane `a` is
`popcount(m & (s ^ a)) - popcount(m & s)`. The second count is a constant. For +1 and -1, `m` is all ones.
"""

import numpy as np

from intone.codegen.bit_planes import PlanePool, Popcount, common_factor
from intone.codegen.epilogue import Epilogue
from intone.codegen.fusion import Group
from intone.codegen.kernels.kernel import Kernel, geometry, shares
from intone.codegen.operands import Operands, wrapped
from intone.codegen.targets import Target
from intone.core import channels, dims
from intone.core.channels import Array
from intone.ir import Value, ops

_WORD = 32  # bits that one lane counts in one step
_TALLY_ROOM = 255 // 8  # counts of a byte that another byte can sum
_CYCLES_PER_COUNT = 2


def popcount_kernel(anchor: Value, op: Popcount, group: Group, target: Target, operands: Operands) -> Kernel:
    product, coding, data = op.product, op.coding, ops.data_of(anchor.inputs[0])
    assert data is not None
    conv = product.op if isinstance(product.op, ops.Conv) else None
    whole = (data.reshape(len(data), -1) if conv else data.T).astype(np.int32)
    weights = whole // (factor := common_factor(data))
    outputs, terms = weights.shape
    signs, digits = (
        weights < 0,
        [np.abs(weights) >> i & 1 for i in range(int(np.abs(weights).max()).bit_length())],
    )
    is_masked = len(digits) > 1 or not digits[0].all()

    rows, needed = dims.capacity(anchor.shape[:-1]), -(-outputs // target.lanes)
    height = min(rows, target.accumulators // 2)
    vectors = min(needed, target.accumulators // 2 // height)
    steps, columns = -(-terms // _WORD), vectors * target.lanes
    negatives = np.maximum(-whole, 0).sum(1, np.int64)
    start = coding.least * whole.sum(1, np.int64) - sum(coding.weights) * negatives
    depth = dims.most(product.inputs[0].shape[-1])
    pad = channels.spread(conv.pad_value if conv else np.zeros(1), depth).astype(np.int64)
    context = {
        **(geometry(conv.window, product.inputs[0], product) if conv else {}),
        "sliding": conv is not None,
        "planes": [operands.read(plane) for plane in anchor.inputs[1:]],
        "pad": operands.constant("pad", np.array([coding.pack(pad, i) for i in range(len(coding.weights))])),
        "weights": operands.constant("weights", _packed([signs, *digits * is_masked], columns)),
        "start": operands.constant("start", wrapped(start, 32)),
        "terms": operands.scratch("terms", "int32", height * len(coding.weights), steps),
        "shifts": [weight.bit_length() - 1 for weight in coding.weights],
        "digits": len(digits),
        "is_masked": is_masked,
        "factor": factor,
        "run": _TALLY_ROOM // (sum(coding.weights) * (2 ** len(digits) - 1)),
        "bytes": depth // 8,
        "steps": steps,
        "height": height,
        "last_height": rows % height if dims.is_fixed(anchor.shape) else 1,
        "vectors": vectors,
        "columns": columns,
        "outputs": outputs,
        "rows": operands.size(anchor.shape[:-1]),
        "epilogue": (epilogue := Epilogue(group, operands)),
    }
    cycles = rows * needed * (steps * len(digits) * len(coding.weights) * _CYCLES_PER_COUNT + epilogue.cycles)
    kind = f"popcount {len(digits)}x{len(coding.weights)} {height}x{columns}"
    return Kernel(kind, "popcount.c.j2", context, operands, shares(cycles, -(-rows // height)))


def _packed(planes: list[Array], columns: int) -> Array:
    """Bits [planes, outputs, terms] as bytes in the order of use: [panels, steps, planes, columns, 4]."""
    outputs, terms = planes[0].shape
    bits = np.pad(np.array(planes, np.uint8), [(0, 0), (0, -outputs % columns), (0, -terms % _WORD)])
    words = np.packbits(bits, -1, "little").reshape(len(planes), -1, columns, bits.shape[-1] // _WORD, 4)
    return np.ascontiguousarray(words.transpose(1, 3, 0, 2, 4)).reshape(-1)


def plane_pool_kernel(value: Value, op: PlanePool, operands: Operands) -> Kernel:
    pool = op.pool.op
    assert isinstance(pool, ops.Pool)
    is_lower_bit = op.coding.span == 3 and op.index == 0
    context = {
        **geometry(pool.window, op.pool.inputs[0], op.pool),
        "input": operands.read(value.inputs[op.index]),
        "upper": operands.read(value.inputs[1]) if is_lower_bit else None,
        "output": operands.write(value),
        "bytes": value.shape[-1],
        "lines": operands.size(value.shape[:-2]),
    }
    return Kernel("pool bits", "plane_pool.c.j2", context, operands)

"""The kernel of `normalize`."""

import numpy as np

from intone.codegen.kernels.kernel import Builder, Kernel
from intone.ir import Value, ops
from intone.ir.ops.norm import SQUARED_BITS


def norm_kernel(value: Value, op: ops.Normalize, build: Builder) -> Kernel:
    rows = build.size(value.shape[:-1])
    context = {
        "x": build.read(value.inputs[0]),
        "y": build.write(value),
        "gains": build.constant("gains", op.gains.astype(np.int32)),
        "epsilon": build.constant("epsilon", np.array([op.epsilon], np.int64)),
        "rows": rows,
        "count": op.gains.size,
        "is_centred": op.is_centred,
        "squared_bits": SQUARED_BITS,
    }
    return Kernel(
        op.name, "norm.c.j2", context, build, build.shares(build.typical(value.shape), value.shape, rows)
    )

"""Kernels that read packed weights where they lie."""

import numpy as np

from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.operands import Borrowed
from intone.core import dims
from intone.ir import Value, ops
from intone.ir.ops.blocked import PANEL

_CHUNK_BYTES = 20 << 10  # of unpacked weights, which stay in the first cache while all rows pass
_WEIGHTS_PER_CYCLE = 6  # for one row, which waits for memory


def _weights(op: ops.Blocked, build: Builder) -> dict[str, object]:
    """The shift is an operand, so that layers of one shape share their code."""
    weights = op.weights
    scales = np.pad(weights.scales.astype(np.int32), (0, -weights.outputs % PANEL))
    return {
        "weights": weights,
        "PANEL": PANEL,
        "codes": build.constant("codes", Borrowed(weights.codes)),
        "multipliers": build.constant("multipliers", Borrowed(weights.multipliers)),
        "scales": build.constant("scales", scales),
        "shift": build.constant("shift", np.array([op.shift], np.int32)),
    }


def block_matmul_kernel(value: Value, op: ops.BlockMatMul, build: Builder) -> Kernel:
    weights, rows, columns = op.weights, dims.most(value.shape[0]), 2 * build.target.lanes
    panels, groups = weights.codes.shape[:2]
    chunks = -(-groups // max(_CHUNK_BYTES // (2 * columns * weights.group), 1))
    chunk = -(-groups // chunks)
    stride = (groups * weights.group // 32 + 1 | 1) * 32  # odd cache lines, so that rows share no set
    context = _weights(op, build) | {
        "x": build.read(value.inputs[0]),
        "rows": build.size(value.shape[:1]),
        "budget": op.budget,
        "chunk": chunk,
        "narrow": build.scratch("codes", "int16", rows, stride),
        "exponents": build.scratch("exponents", "int32", rows, 1),
        "panel": build.scratch("panel", "int16", chunk * weights.group, columns),
        "sums": build.scratch("sums", "int32", rows, PANEL),
        "epilogue": build.epilogue(),
    }
    shares = build.shares(value.cost_at(build.lengths) / _WEIGHTS_PER_CYCLE, value.shape, panels)
    return Kernel(op.name, "block_matmul.c.j2", context, build, shares)


def block_gather_kernel(value: Value, op: ops.BlockGather, build: Builder) -> Kernel:
    tensors = {
        "ids": build.read(value.inputs[0]),
        "y": build.write(value),
        "rows": build.size(value.shape[:1]),
    }
    return Kernel(op.name, "block_gather.c.j2", _weights(op, build) | tensors, build)

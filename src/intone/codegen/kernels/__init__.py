"""Choosing the kind of kernel for a chain of fused groups."""

import dataclasses

from intone.codegen.bit_planes import PlanePool, Popcount
from intone.codegen.fusion import goes_by_rows, inner_values
from intone.codegen.kernels.attention import attention_kernel, cache_kernel
from intone.codegen.kernels.blocked import block_gather_kernel, block_matmul_kernel
from intone.codegen.kernels.depthwise import depthwise_kernel
from intone.codegen.kernels.gemm import gemm_kernel
from intone.codegen.kernels.gemm.schedule import choose_schedule
from intone.codegen.kernels.indirect import indirect_kernel
from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.kernels.move import move_kernel
from intone.codegen.kernels.norm import norm_kernel
from intone.codegen.kernels.popcount import plane_pool_kernel, popcount_kernel
from intone.codegen.kernels.rows import rows_kernel
from intone.codegen.kernels.scan import scan_kernel
from intone.codegen.kernels.selection import nms_kernel, top_k_kernel
from intone.codegen.kernels.window import window_kernel
from intone.codegen.kernels.winograd import winograd_kernel
from intone.codegen.kernels.winograd_transforms import choose_winograd
from intone.codegen.scalars import ceil_div, less, maximum
from intone.core import dims
from intone.ir import Program, Value, ops

__all__ = ["Builder", "Kernel", "build_kernel"]


def build_kernel(build: Builder, program: Program) -> Kernel:
    anchor = build.chain[0].anchor
    if anchor is None or goes_by_rows(build.chain[0]):
        return rows_kernel(inner_values(build.chain, program), build)
    match op := anchor.op:
        case Popcount():
            return popcount_kernel(anchor, op, build)
        case PlanePool():
            return plane_pool_kernel(anchor, op, build)
        case ops.TopK():
            return top_k_kernel(anchor, op, build)
        case ops.Nms():
            return nms_kernel(anchor, op, build)
        case ops.Scan():
            return scan_kernel(anchor, op, build, build_kernel)
        case ops.BlockMatMul():
            return block_matmul_kernel(anchor, op, build)
        case ops.BlockGather():
            return block_gather_kernel(anchor, op, build)
        case ops.Normalize():
            return norm_kernel(anchor, op, build)
        case ops.Cache():
            return cache_kernel(anchor, op, build)
        case ops.Attention():
            return attention_kernel(anchor, op, build)
        case ops.Pool():
            return window_kernel(anchor, op, build)
        case ops.Conv() if 1 < op.groups == anchor.shape[-1] == anchor.inputs[0].shape[-1]:
            faster = indirect_kernel(anchor, op, build) or depthwise_kernel(anchor, op, build)
            return faster or window_kernel(anchor, op, build)
        case ops.Conv() | ops.MatMul():
            return _product_kernel(anchor, build, program)
    return move_kernel(anchor, build)


def _product_kernel(anchor: Value, build: Builder, program: Program) -> Kernel:
    """A GEMM or Winograd's. With open sizes it can be both, and each run takes the one with fewer cycles."""
    schedule, shape = choose_schedule(anchor, build), anchor.shape[:-1]
    faster, tuned = choose_winograd(anchor, schedule.cycles, build), build
    if not faster and not dims.is_fixed(shape[1:]):
        tuned = build.tuned_for(program.symbols)
        faster = choose_winograd(anchor, schedule.cycles * tuned.typical(shape) / build.typical(shape), tuned)
    if not faster:
        return gemm_kernel(anchor, schedule, build)
    kernel = winograd_kernel(anchor, faster, tuned)
    if dims.is_fixed(shape[1:]) or (tuned is build and faster.keeps_weights):
        return kernel
    # Winograd's cycles follow its tiles of patches, however empty those are.
    tiles = ceil_div(build.size([shape[0], *faster.grid]), faster.tile.rows)
    rows_each = (
        faster.cycles / -(-faster.patches // faster.tile.rows) * build.typical(shape) / schedule.cycles
    )
    limit = maximum(tiles * round(rows_each), 0 if tuned is build else build.typical(shape) + 1)
    gemm = gemm_kernel(anchor, schedule, build.tuned_for(build.lengths))
    return dataclasses.replace(kernel, instead=(less(build.size(shape), limit), gemm))

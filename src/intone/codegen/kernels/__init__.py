"""Choosing the kind of kernel for a chain of fused groups."""

from intone.codegen.bit_planes import PlanePool, Popcount
from intone.codegen.fusion import Chain, goes_by_rows, inner_values
from intone.codegen.kernels.depthwise import depthwise_kernel, suits_words
from intone.codegen.kernels.gemm import gemm_kernel
from intone.codegen.kernels.kernel import Kernel
from intone.codegen.kernels.move import move_kernel
from intone.codegen.kernels.popcount import plane_pool_kernel, popcount_kernel
from intone.codegen.kernels.rows import rows_kernel
from intone.codegen.kernels.scan import scan_kernel
from intone.codegen.kernels.selection import nms_kernel, top_k_kernel
from intone.codegen.kernels.window import window_kernel
from intone.codegen.operands import Operands
from intone.codegen.targets import Target
from intone.ir import Program, Value, ops

__all__ = ["Kernel", "build_kernel"]


def build_kernel(chain: Chain, program: Program, target: Target, operands: Operands) -> Kernel:
    group, anchor = chain[0], chain[0].anchor
    if anchor is None or goes_by_rows(group):
        return rows_kernel(chain, inner_values(chain, program), target, operands)
    if isinstance(anchor.op, Popcount):
        return popcount_kernel(anchor, anchor.op, group, target, operands)
    if isinstance(anchor.op, PlanePool):
        return plane_pool_kernel(anchor, anchor.op, operands)
    if isinstance(anchor.op, ops.TopK):
        return top_k_kernel(anchor, anchor.op, operands)
    if isinstance(anchor.op, ops.Nms):
        return nms_kernel(anchor, anchor.op, operands)
    if isinstance(anchor.op, ops.Scan):
        return scan_kernel(
            anchor, anchor.op, operands, lambda own, body, its: build_kernel(own, body, target, its)
        )
    if group.only_moves:
        return move_kernel(anchor, target, operands)
    if _is_depthwise(anchor) and suits_words(anchor, target):
        return depthwise_kernel(anchor, group, target, operands)
    if isinstance(anchor.op, ops.Pool) or _is_depthwise(anchor):
        return window_kernel(anchor, group, target, operands)
    return gemm_kernel(anchor, group, target, operands)


def _is_depthwise(value: Value) -> bool:
    return (
        isinstance(value.op, ops.Conv) and 1 < value.op.groups == value.shape[-1] == value.inputs[0].shape[-1]
    )

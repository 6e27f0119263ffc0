"""Choosing the kind of kernel for a fused group."""

from intone.codegen.fusion import Group
from intone.codegen.kernels.kernel import Kernel
from intone.codegen.kernels.move import move_kernel
from intone.codegen.kernels.product import product_kernel
from intone.codegen.kernels.rows import rows_kernel
from intone.codegen.kernels.window import window_kernel
from intone.codegen.operands import Operands
from intone.codegen.targets import Target
from intone.ir import Value, ops

__all__ = ["Kernel", "build_kernel"]


def build_kernel(group: Group, target: Target, operands: Operands) -> Kernel:
    anchor = group.anchor
    if anchor is None:
        return rows_kernel(group, target, operands)
    if group.only_moves:
        return move_kernel(anchor, operands)
    if isinstance(anchor.op, ops.Pool) or _is_depthwise(anchor):
        return window_kernel(anchor, group, target, operands)
    if isinstance(anchor.op, ops.Conv) or _has_constant_matrix(anchor):
        return product_kernel(anchor, group, target, operands)
    return rows_kernel(group, target, operands)


def _is_depthwise(value: Value) -> bool:
    return (
        isinstance(value.op, ops.Conv) and 1 < value.op.groups == value.shape[-1] == value.inputs[0].shape[-1]
    )


def _has_constant_matrix(value: Value) -> bool:
    right = value.inputs[-1]
    return isinstance(value.op, ops.MatMul) and right.rank == 2 and ops.data_of(right) is not None

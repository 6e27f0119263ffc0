"""Kernels that pick the greatest values, and the best boxes."""

from intone.codegen.kernels.kernel import Kernel, shares
from intone.codegen.operands import Operands
from intone.core import dims
from intone.ir import Value, ops
from intone.ir.ops.selection import IOU_BITS


def top_k_kernel(value: Value, op: ops.TopK, operands: Operands) -> Kernel:
    (x,) = value.inputs
    context = {
        "input": operands.read(x),
        "output": operands.write(value),
        "rows": operands.size(x.shape[:-1]),
        "size": operands.size(x.shape[-1:]),
        "count": op.count,
    }
    return Kernel(
        op.name, "top_k.c.j2", context, operands, shares(dims.capacity(x.shape), dims.capacity(x.shape[:-1]))
    )


def nms_kernel(value: Value, op: ops.Nms, operands: Operands) -> Kernel:
    images, classes, size = dims.fixed(value.inputs[1].shape)
    context = {
        "boxes": operands.read(value.inputs[0], "boxes"),
        "scores": operands.read(value.inputs[1], "scores"),
        "output": operands.write(value),
        "left": operands.scratch("left", "int32", 1, size),
        "images": images,
        "classes": classes,
        "size": size,
        "count": op.count,
        "floor": op.floor if op.floor > value.inputs[1].range.least else None,
        "overlap": op.overlap,
        "bits": IOU_BITS,
    }
    return Kernel(op.name, "nms.c.j2", context, operands)

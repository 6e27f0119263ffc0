"""Kernels that pick the greatest values, and the best boxes."""

from intone.codegen.kernels.kernel import Builder, Kernel
from intone.core import dims
from intone.ir import Value, ops
from intone.ir.ops.selection import IOU_BITS


def top_k_kernel(value: Value, op: ops.TopK, build: Builder) -> Kernel:
    (x,) = value.inputs
    context = {
        "input": build.read(x),
        "output": build.write(value),
        "rows": build.size(x.shape[:-1]),
        "size": build.size(x.shape[-1:]),
        "count": op.count,
    }
    threads = build.shares(build.typical(x.shape), x.shape, build.size(x.shape[:-1]))
    return Kernel(op.name, "top_k.c.j2", context, build, threads)


def nms_kernel(value: Value, op: ops.Nms, build: Builder) -> Kernel:
    images, classes, size = dims.fixed(value.inputs[1].shape)
    context = {
        "boxes": build.read(value.inputs[0], "boxes"),
        "scores": build.read(value.inputs[1], "scores"),
        "output": build.write(value),
        "left": build.scratch("left", "int32", 1, size),
        "images": images,
        "classes": classes,
        "size": size,
        "op": op,
        "has_floor": op.floor > value.inputs[1].range.least,
        "bits": IOU_BITS,
    }
    return Kernel(op.name, "nms.c.j2", context, build)

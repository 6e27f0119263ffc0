"""A recurrence as one kernel, which calls those of its body step by step on one thread."""

import functools
import itertools
from collections.abc import Callable

from intone.codegen.fusion import fuse, link, storage
from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.operands import Operand
from intone.core import dims
from intone.ir import Program, Value, ops

_Chooser = Callable[[Builder, Program], Kernel]


def scan_kernel(value: Value, op: ops.Scan, build: Builder, choose: _Chooser) -> Kernel:
    results = [op.body[position] for position in op.results]
    body = Program(op.body, {str(index): result for index, result in enumerate(results)})
    kernels = [choose(Builder(chain, build.target, {}, {}), body) for chain in link(fuse(body))]

    @functools.cache
    def buffer(x: Value) -> Operand:
        if isinstance(x.op, ops.Constant):
            return build.read(x)
        return build.scratch("body", x.dtype, 1, dims.capacity(x.shape))

    def arguments(kernel: Kernel) -> list[Operand]:
        contents = (x.content for x in kernel.operands.all if not isinstance(x.content, int))
        return [buffer(storage(x)) if isinstance(x, Value) else build.constant("k", x) for x in contents]

    given = zip(value.inputs, op.parameters, strict=True)
    pairs = [(build.read(x), buffer(parameter), dims.capacity(parameter.shape)) for x, parameter in given]
    widths = dims.fixed([result.shape[-1] for result in results])
    states = zip(results, op.states, itertools.accumulate((0, *widths)), widths, strict=False)
    scratch_bytes = max((kernel.operands.scratch_bytes for kernel in kernels), default=0)
    context = {
        "kernels": [(kernel, arguments(kernel)) for kernel in kernels],
        "sequences": pairs[: -len(results)],
        "firsts": pairs[-len(results) :],
        "states": [(buffer(storage(after)), buffer(state), *span) for after, state, *span in states],
        "inner": build.scratch("inner", "uint8", 1, scratch_bytes),
        "output": build.write(value),
        "count": build.size(value.shape[:1]),
        "rows": dims.capacity(value.shape[1:-1]),
        "width": sum(widths),
        "reverse": op.reverse,
    }
    return Kernel(op.name, "scan.c.j2", context, build)

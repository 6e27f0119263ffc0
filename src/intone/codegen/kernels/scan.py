"""A recurrence as one kernel, which calls those of its body step by step on one thread."""

from collections.abc import Callable, Sequence

from intone.codegen.fusion import Chain, fuse, link, storage
from intone.codegen.kernels.kernel import Kernel
from intone.codegen.operands import Operand, Operands
from intone.core import dims
from intone.ir import Program, Value, ops


def scan_kernel(
    value: Value, op: ops.Scan, operands: Operands, build: Callable[[Chain, Program, Operands], Kernel]
) -> Kernel:
    results = [op.body[position] for position in op.results]
    body = Program(op.body, {str(index): result for index, result in enumerate(results)})
    kernels = [build(chain, body, Operands([])) for chain in link(fuse(body))]
    buffers: dict[Value, Operand] = {}

    def place(x: Value) -> Operand:
        x = storage(x)
        if x not in buffers:
            is_constant = isinstance(x.op, ops.Constant)
            buffers[x] = (
                operands.read(x)
                if is_constant
                else operands.scratch("own", x.dtype, 1, dims.capacity(x.shape))
            )
        return buffers[x]

    def arguments(own: Sequence[Operand]) -> list[Operand]:
        contents = (x.content for x in own if not isinstance(x.content, int))
        return [place(x) if isinstance(x, Value) else operands.constant("k", x) for x in contents]

    pairs = [
        (operands.read(x), place(own), dims.capacity(own.shape))
        for x, own in zip(value.inputs, op.parameters, strict=True)
    ]
    widths = dims.fixed([result.shape[-1] for result in results])
    context = {
        "kernels": [(kernel, arguments(kernel.operands.all)) for kernel in kernels],
        "sequences": pairs[: -len(results)],
        "firsts": pairs[-len(results) :],
        "states": [
            (place(results[i]), place(op.states[i]), sum(widths[:i]), width) for i, width in enumerate(widths)
        ],
        "inner": operands.scratch(
            "inner", "uint8", 1, max((k.operands.scratch_bytes for k in kernels), default=0)
        ),
        "output": operands.write(value),
        "count": operands.size(value.shape[:1]),
        "rows": dims.capacity(value.shape[1:-1]),
        "width": sum(widths),
        "reverse": op.reverse,
    }
    return Kernel(op.name, "scan.c.j2", context, operands)

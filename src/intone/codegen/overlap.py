"""How far a kernel's output may reach into an input that nothing reads afterwards.

A kernel that finishes its rows in order no longer needs the start of its input by the time it writes
its later rows. So the output may overlap the input, if it starts far enough below it.
"""

from collections.abc import Iterator

import numpy as np

from intone.codegen.fusion import storage
from intone.codegen.kernels import Kernel
from intone.codegen.kernels.geometry import geometry
from intone.core import dims
from intone.core.channels import Array
from intone.ir import Value, ops


def leads(kernel: Kernel) -> Iterator[tuple[tuple[Value, Value], int]]:
    """For an output and an input, the least number of bytes by which the output must start earlier."""
    if not kernel.rows_at_once:
        return
    values, leading = kernel.values, kernel.operands.chain[0].shape[:-1]
    tensors = [(x.content, x) for x in kernel.operands.all if isinstance(x.content, Value)]
    outputs = [y for y, operand in tensors if operand.written and y.shape[:-1] == leading]
    rows = dims.capacity(leading)
    finished = np.minimum(np.arange(rows) + kernel.rows_at_once, rows)
    for x in dict.fromkeys(storage(value) for value, operand in tensors if not operand.written):
        reads = [
            _first_read(value, index, rows) if value.shape[:-1] == leading else None
            for value in values
            for index, source in enumerate(value.inputs)
            if storage(source) is x
        ]
        known = [first for first in reads if first is not None]
        if x in values or not known or len(known) < len(reads):
            continue
        needed = np.minimum.accumulate(np.min(known, axis=0)[::-1])[::-1] * x.dtype.itemsize
        for y in outputs:
            if isinstance(y.shape[-1], int) and _may_alias(x, y):
                yield (y, x), int((finished * y.shape[-1] * y.dtype.itemsize - needed).max())


def _may_alias(a: Value, b: Value) -> bool:
    """A C compiler may assume that other pairs of types never share memory."""
    return 1 in (a.dtype.itemsize, b.dtype.itemsize) or a.dtype.itemsize == b.dtype.itemsize


def _first_read(value: Value, index: int, rows: int) -> Array | None:
    """For each row of the value, the first element that it reads of one of its inputs."""
    op, x = value.op, value.inputs[index]
    if not isinstance(count := x.shape[-1], int):
        return None
    if isinstance(op, ops.Conv | ops.Pool) and index == 0:
        first = np.arange(dims.most(x.shape[0]))
        for axis in geometry(value).values():
            positions, before, size = dims.fixed([axis.positions, axis.before, axis.size])
            first = np.add.outer(
                first * size, np.clip(np.arange(positions) * axis.stride - before, 0, size - 1)
            )
        return first.ravel() * count
    by_rows = isinstance(op, ops.Elementwise | ops.Reduce) or (isinstance(op, ops.MatMul) and index == 0)
    return np.arange(rows) * count if by_rows and x.shape[:-1] == value.shape[:-1] else None

"""How far a kernel's output may reach into an input that nothing reads afterwards.

A kernel that finishes its rows in order no longer needs the start of its input by the time it writes
its later rows. So the output may overlap the input, if it starts far enough below it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from intone.codegen.fusion import storage
from intone.codegen.kernels import Kernel
from intone.codegen.kernels.geometry import geometry
from intone.core import dims
from intone.core.channels import Array
from intone.ir import Value, ops


@dataclass(frozen=True)
class Span:
    """For each row of a kernel, in bytes of a tensor that it reads."""

    start: Array  # neither this row nor a later one reads anything before
    stop: Array  # neither this row nor an earlier one reads anything from here on


def tensors(kernel: Kernel, written: bool) -> list[Value]:
    """The owners of the memory that it writes, or only reads. Constants are left out."""
    operands = (x.content for x in kernel.operands.all if x.written == written)
    owners = (storage(x) for x in operands if isinstance(x, Value))
    return [x for x in dict.fromkeys(owners) if not isinstance(x.op, ops.Constant)]


def spans(kernel: Kernel) -> dict[Value, Span]:
    """For each input of a kernel that finishes its rows in order."""
    values, leading = kernel.values, kernel.operands.chain[0].shape[:-1]
    rows, found = dims.capacity(leading), {}
    for x in (x for x in tensors(kernel, written=False) if x not in values):
        whole = np.zeros(rows, int), np.full(rows, dims.capacity(x.shape))
        reads = [
            (value.shape[:-1] == leading and _read(value, index, rows)) or whole
            for value in values
            for index, source in enumerate(value.inputs)
            if storage(source) is x
        ]
        starts, stops = np.swapaxes(reads or [whole], 0, 1) * x.dtype.itemsize
        found[x] = Span(np.minimum.accumulate(starts.min(0)[::-1])[::-1], np.maximum.accumulate(stops.max(0)))
    return found


def leads(kernel: Kernel) -> Iterator[tuple[tuple[Value, Value], int]]:
    """For an output and an input, the least number of bytes by which the output must start earlier."""
    if not kernel.rows_at_once:
        return
    leading = kernel.operands.chain[0].shape[:-1]
    rows = dims.capacity(leading)
    finished = np.minimum(np.arange(rows) + kernel.rows_at_once, rows)
    for x, span in spans(kernel).items():
        for y in tensors(kernel, written=True):
            if y.shape[:-1] == leading and _may_alias(x, y):
                yield (y, x), int((finished * (y.nbytes // rows) - span.start).max())


def _may_alias(a: Value, b: Value) -> bool:
    """A C compiler may assume that other pairs of types never share memory."""
    return 1 in (a.dtype.itemsize, b.dtype.itemsize) or a.dtype.itemsize == b.dtype.itemsize


def _read(value: Value, index: int, rows: int) -> tuple[Array, Array] | None:
    """For each row of the value, the elements of one of its inputs between which it reads."""
    op, x = value.op, value.inputs[index]
    count = dims.most(x.shape[-1])
    if isinstance(op, ops.Conv | ops.Pool) and index == 0:
        first = last = np.arange(dims.most(x.shape[0]))
        for axis in geometry(value).values():
            positions, before, size = dims.fixed([axis.positions, axis.before, axis.size])
            taps = np.arange(positions) * axis.stride - before
            first = np.add.outer(first * size, np.clip(taps, 0, size - 1))
            last = np.add.outer(last * size, np.clip(taps + axis.span - 1, 0, size - 1))
        return first.ravel() * count, (last.ravel() // size + 1) * size * count  # to the end of that line
    by_rows = isinstance(op, ops.Elementwise | ops.Reduce) or (isinstance(op, ops.MatMul) and index == 0)
    starts = np.arange(rows) * count
    return (starts, starts + count) if by_rows and x.shape[:-1] == value.shape[:-1] else None

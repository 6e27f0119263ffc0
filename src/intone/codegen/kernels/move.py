"""Kernels that only move values: each is one or more strided copies."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from intone.codegen.kernels.kernel import Builder, Kernel
from intone.codegen.operands import Operand
from intone.codegen.scalars import Scalar, Size, counter, minimum
from intone.core import dims
from intone.ir import Dim, Shape, Value, ops

_BYTES_PER_CYCLE = 2
_BLOCK = 8, 16  # rows and columns of a transpose's input, which a compiler turns within registers


class _Loop(NamedTuple):
    """Each field is a product."""

    size: Shape
    read: Shape  # its stride on each side
    write: Shape


@dataclass(frozen=True)
class Copy:
    """Nested loops over `sizes`, and the offsets on both sides in their counters."""

    source: Operand
    sizes: Sequence[Size]
    read: Size
    write: Size
    row_strides: tuple[int, int] | None = None  # on each side, where every turn transposes a block

    @staticmethod
    def of(source: Operand, loops: Sequence[Sequence[Size]], read: Size = 0, write: Size = 0) -> "Copy":
        for depth, (_, read_step, write_step) in enumerate(loops):
            read, write = read + counter(depth) * read_step, write + counter(depth) * write_step
        return Copy(source, [loop[0] for loop in loops], read, write)

    @property
    def outermost(self) -> int | None:
        """The first loop that turns more than once, which threads can share."""
        return next((depth for depth, size in enumerate(self.sizes) if size != 1), None)

    @property
    def pieces(self) -> Size:
        return 1 if self.outermost is None else self.sizes[self.outermost]


def move_kernel(value: Value, build: Builder) -> Kernel:
    copies = _copies(value, build)
    overlap = isinstance(value.op, ops.Pad)
    pieces = 1 if overlap else functools.reduce(minimum, dict.fromkeys(copy.pieces for copy in copies))
    cycles = build.typical(value.shape) * value.dtype.itemsize / _BYTES_PER_CYCLE
    threads = 1 if pieces == 1 else build.shares(cycles, value.shape, pieces)
    context = {"copies": copies, "output": build.write(value), "is_shared": threads != 1, "block": _BLOCK}
    return Kernel(value.op.name, "move.c.j2", context, build, threads)


def _copies(value: Value, build: Builder) -> list[Copy]:
    op, x, shape = value.op, value.inputs[0], value.shape

    def steps(counts: Sequence[Dim], of: Shape) -> list[Shape]:
        """In elements, for so many positions along each axis."""
        return [(count, *of[axis + 1 :]) for axis, count in enumerate(counts)]

    def strides(of: Shape) -> list[Shape]:
        return steps([int(dim != 1) for dim in of], of)

    def copy(
        source: Operand, sizes: Shape, reads: list[Shape], start: Shape = (), corner: Shape = ()
    ) -> Copy:
        merged = _merged(map(_Loop, zip(sizes), reads, strides(shape)))
        loops = [tuple(map(build.size, loop)) for loop in merged]
        blocks = build.target.lanes > 1 and isinstance(op, ops.Transpose) and _in_blocks(source, loops)
        offsets = (sum(map(build.size, steps(*place))) for place in ((start, x.shape), (corner, shape)))
        return blocks or Copy.of(source, loops, *offsets)

    match op:
        case ops.Concat(axis):
            starts = (sum(part.shape[axis] for part in value.inputs[:i]) for i in range(len(value.inputs)))
            return [
                copy(build.read(part), part.shape, strides(part.shape), corner=(*[0] * axis, start))
                for part, start in zip(value.inputs, starts, strict=True)
            ]
        case ops.Pad(before, _, pad):
            spread = (1,) * len(shape) if pad.size == 1 else pad.shape
            fill = copy(build.constant("pad", pad.astype(value.dtype)), shape, strides(spread))
            return [fill, copy(build.read(x), x.shape, strides(x.shape), corner=before)]
        case ops.Transpose(order):
            return [copy(build.read(x), shape, [strides(x.shape)[axis] for axis in order])]
        case ops.Slice(first, _, by):
            return [copy(build.read(x), shape, steps(by, x.shape), first)]
        case ops.Gather(axis):
            source, indices = build.read(x), build.read(value.inputs[1], "indices")
            sizes = [build.size(of) for of in (x.shape[:axis], value.inputs[1].shape, x.shape[axis + 1 :])]
            (_, picks, inner), (i0, i1, i2) = sizes, map(counter, range(3))
            length, index = build.size([x.shape[axis]]), indices.index(i1)
            read = (
                i0 * length + (index if isinstance(length, int) else minimum(index, length - 1))
            ) * inner + i2
            return [Copy(source, sizes, read, (i0 * picks + i1) * inner + i2)]
    assert isinstance(op, ops.Broadcast)
    return [copy(build.read(x), shape, strides(x.shape))]


def _in_blocks(source: Operand, loops: Sequence[Sequence[Size]]) -> Copy | None:
    """Where the last two loops transpose a matrix. Its last block of rows may overlap the one before."""
    height, width = _BLOCK
    match loops:
        case [*outer, (int(columns), 1, int()), (int(rows), int(stride), int())] if rows >= height:
            # Threads would share overlapping blocks, if those were the outermost loop.
            if columns % width or (not outer and columns == width and rows % height):
                return None
            copy = Copy.of(source, [*outer, (columns // width, width, width * rows)])
            top = Scalar("MIN({}, {})", (counter(len(copy.sizes)) * height, rows - height))
            sizes = [*copy.sizes, -(-rows // height)]
            return Copy(source, sizes, copy.read + top * stride, copy.write + top, (stride, rows))
    return None


def _merged(given: Iterable[_Loop]) -> list[_Loop]:
    """Neighbouring loops are joined where both sides run on."""
    loops: list[_Loop] = []
    for size, read, write in (loop for loop in given if loop.size != (1,)):
        if loops and list(map(dims.size, loops[-1][1:])) == [dims.size(size + read), dims.size(size + write)]:
            size = loops.pop().size + size
        loops.append(_Loop(size, read, write))
    return loops

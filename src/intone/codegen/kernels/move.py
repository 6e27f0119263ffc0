"""Kernels that only move values: each is one or more strided copies."""

from collections.abc import Sequence
from dataclasses import dataclass

from intone.codegen.kernels.kernel import Kernel, shares
from intone.codegen.operands import Operand, Operands
from intone.codegen.targets import Target
from intone.ir import Dim, Shape, Value, ops

_BYTES_PER_CYCLE = 2
_BLOCK_ROWS, _BLOCK_COLUMNS = 8, 16  # of a transpose's input, which a compiler turns within registers

_Loop = tuple[str, str, str]  # its size, and its strides to read and to write


@dataclass(frozen=True)
class Copy:
    """Nested loops over `sizes`, with counters i0, i1 and so on."""

    source: Operand
    sizes: Sequence[str]
    read: str
    write: str
    row_strides: tuple[int, int] | None = None  # on each side, where every turn transposes a block

    @property
    def outermost(self) -> int:
        """The first loop that turns more than once, which threads can share."""
        return next((index for index, size in enumerate(self.sizes) if size != "1"), len(self.sizes))

    @property
    def pieces(self) -> int:
        size = self.sizes[self.outermost] if self.outermost < len(self.sizes) else ""
        return int(size) if size.isdigit() else 1


def move_kernel(value: Value, target: Target, operands: Operands) -> Kernel:
    copies = _copies(value, target, operands)
    pieces = 1 if isinstance(value.op, ops.Pad) else min(copy.pieces for copy in copies)  # a pad's overlap
    most_threads = shares(value.nbytes / _BYTES_PER_CYCLE, pieces)
    context = {
        "copies": copies,
        "output": operands.write(value),
        "is_shared": most_threads > 1,
        "rows": _BLOCK_ROWS,
        "columns": _BLOCK_COLUMNS,
    }
    return Kernel(value.op.name, "move.c.j2", context, operands, most_threads)


def _copies(value: Value, target: Target, operands: Operands) -> list[Copy]:
    op, x, shape = value.op, value.inputs[0], value.shape

    def strides(of: Shape) -> list[str]:
        return ["0" if dim == 1 else operands.size(of[axis + 1 :]) for axis, dim in enumerate(of)]

    def at(corner: Sequence[Dim], of: Shape) -> list[str]:
        return [operands.size([start, *of[axis + 1 :]]) for axis, start in enumerate(corner) if start != 0]

    def copy(
        source: Operand, sizes: Shape, steps: Sequence[str], start: Sequence[str] = (), corner: Shape = ()
    ) -> Copy:
        loops = _merged([operands.size([dim]) for dim in sizes], steps, strides(shape))
        if target.lanes > 1 and isinstance(op, ops.Transpose) and (blocks := _in_blocks(source, loops)):
            return blocks
        read, write = _offsets(loops)
        return Copy(
            source, [loop[0] for loop in loops], _sum([*start, *read]), _sum([*at(corner, shape), *write])
        )

    match op:
        case ops.Concat(axis):
            starts = (sum(part.shape[axis] for part in value.inputs[:i]) for i in range(len(value.inputs)))
            return [
                copy(operands.read(part), part.shape, strides(part.shape), corner=(*[0] * axis, start))
                for part, start in zip(value.inputs, starts, strict=True)
            ]
        case ops.Pad(before, _, pad):
            spread = (1,) * len(shape) if pad.size == 1 else pad.shape
            fill = copy(operands.constant("pad", pad.astype(value.dtype)), shape, strides(spread))
            return [fill, copy(operands.read(x), x.shape, strides(x.shape), corner=before)]
        case ops.Transpose(order):
            return [copy(operands.read(x), shape, [strides(x.shape)[axis] for axis in order])]
        case ops.Slice(first, _, by):
            steps = [operands.size([n, *x.shape[axis + 1 :]]) for axis, n in enumerate(by)]
            return [copy(operands.read(x), shape, steps, at(first, x.shape))]
        case ops.Gather(axis):
            source, indices = operands.read(x), operands.read(value.inputs[1], "indices")
            outer, picks, inner = map(
                operands.size, (x.shape[:axis], value.inputs[1].shape, x.shape[axis + 1 :])
            )
            read = f"(i0 * {operands.size([x.shape[axis]])} + (idx){indices}[i1]) * {inner} + i2"
            return [Copy(source, [outer, picks, inner], read, f"(i0 * {picks} + i1) * {inner} + i2")]
    assert isinstance(op, ops.Broadcast)
    return [copy(operands.read(x), shape, strides(x.shape))]


def _in_blocks(source: Operand, loops: Sequence[_Loop]) -> Copy | None:
    """Where the last two loops transpose a matrix. Its last block of rows may overlap the one before."""
    if len(loops) < 2 or not all(text.isdigit() for loop in loops[-2:] for text in loop):
        return None
    (columns, step, _), (rows, stride, _) = (map(int, loop) for loop in loops[-2:])
    is_uneven_alone = len(loops) == 2 and columns == _BLOCK_COLUMNS and rows % _BLOCK_ROWS
    if step != 1 or columns % _BLOCK_COLUMNS or rows < _BLOCK_ROWS or is_uneven_alone:
        return None  # in the last case, threads would share the overlapping blocks
    outer = [*loops[:-2], (str(columns // _BLOCK_COLUMNS), str(_BLOCK_COLUMNS), str(_BLOCK_COLUMNS * rows))]
    (read, write), top = _offsets(outer), f"MIN(i{len(outer)} * {_BLOCK_ROWS}, {rows - _BLOCK_ROWS})"
    sizes = [*(loop[0] for loop in outer), str(-(-rows // _BLOCK_ROWS))]
    return Copy(source, sizes, _sum([*read, f"{top} * {stride}"]), _sum([*write, top]), (stride, rows))


def _offsets(loops: Sequence[_Loop]) -> list[list[str]]:
    """The terms of the place to read, and those of the place to write."""
    return [[f"i{i} * {loop[k]}" for i, loop in enumerate(loops) if loop[k] != "0"] for k in (1, 2)]


def _merged(sizes: Sequence[str], reads: Sequence[str], writes: Sequence[str]) -> list[_Loop]:
    """Neighbouring loops are joined where both sides run on."""
    loops: list[_Loop] = []
    for loop in zip(sizes, reads, writes, strict=True):
        if loop[0] == "1":
            continue
        if loops and all(text.isdigit() for text in (*loop, *loops[-1])):
            (size, read, write), outer = map(int, loop), tuple(map(int, loops[-1]))
            if outer[1:] == (size * read, size * write):
                loops[-1] = (str(outer[0] * size), loop[1], loop[2])
                continue
        loops.append(loop)
    return loops


def _sum(terms: Sequence[str]) -> str:
    return " + ".join(term.removesuffix(" * 1") for term in terms) or "0"

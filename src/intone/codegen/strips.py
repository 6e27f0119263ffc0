"""Running successive kernels in turns, a line of their outputs at a time.

A line is all the rows at one height of a picture. Each is computed once, just before the first line that
reads it. So a tensor that never leaves such a section needs room only for the few lines still to be read,
which slide down as new ones come.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from intone.codegen import overlap
from intone.codegen.kernels import Kernel
from intone.core import dims
from intone.core.channels import Array
from intone.ir import Value

MOST_KERNELS = 16  # in a section
_NEVER = 1 << 62

# Rough numbers of instructions. All but the first are for one lane.
_PER_CALL = 150
_PER_OPERATION = 2
_PER_BYTE_MOVED = 1


def running_time(kernel: Kernel) -> float:
    operations = sum(value.cost for value in kernel.values)
    return _PER_CALL + _PER_OPERATION * operations / kernel.operands.target.lanes


def moving_time(size: float, kernel: Kernel) -> float:
    """For so many bytes, on the kernel's target."""
    return _PER_BYTE_MOVED * size / kernel.operands.target.lanes


@dataclass(frozen=True)
class Strip:
    """The lines of a tensor that a section holds."""

    line_bytes: int
    kept: Array  # as each line is written, how many of those before it are still to be read

    @property
    def lines(self) -> int:
        return int(self.kept.max()) + 1

    def slides(self) -> Iterator[tuple[int, int, int]]:
        """Each line that finds no room, with the bytes that are then dropped, and those that move down."""
        oldest, room = 0, self.lines
        for line, kept in enumerate(self.kept.tolist()):
            if line - oldest == room:
                yield line, (room - kept) * self.line_bytes, kept * self.line_bytes
                oldest = line - kept


@dataclass(frozen=True, eq=False)
class Section:
    """Kernels that take turns, or one that runs whole."""

    kernels: range
    turns: Array  # the kernel of each
    strips: Mapping[Value, Strip]
    leads: Mapping[tuple[Value, Value], int]  # of its outputs, on the inputs that die here
    delay: float  # the time that it adds


def sections(kernels: Sequence[Kernel], last_use: Mapping[Value, int]) -> Iterator[Section]:
    """Every section in which some tensor becomes a strip."""
    lines = [_Lines.of(kernel) for kernel in kernels]
    for stop in range(1, len(kernels) + 1):
        turns, strips, delay = _Turns(), dict[Value, Strip](), 0.0
        for start in reversed(range(max(0, stop - MOST_KERNELS), stop)):
            if not (first := lines[start]):
                break
            turns.prepend(start, first)
            delay += first.delay
            for y, size in first.writes.items():
                if last_use[y] < stop:
                    now = np.arange(first.count)
                    kept = now - np.minimum(turns.oldest_needed(y, start) // size, now)
                    strips[y] = Strip(size, kept)
                    delay += moving_time(size * kept[1:][np.diff(kept) <= 0].sum(), kernels[start])
            if strips and start + 1 < stop:
                leads = dict(turns.leads(last_use))
                yield Section(range(start, stop), turns.order, dict(strips), leads, delay)


@dataclass(frozen=True)
class _Lines:
    """A kernel that is called once for each line."""

    count: int
    writes: Mapping[Value, int]  # the bytes of a line
    reads: Mapping[Value, overlap.Span]  # by line. One more start is for the time after the last.
    delay: float

    @staticmethod
    def of(kernel: Kernel) -> "_Lines | None":
        shape, outputs = kernel.operands.chain[0].shape, overlap.tensors(kernel, written=True)
        count = dims.capacity(shape[:-2])
        if not kernel.rows_at_once or count == 1 or any(y.shape[:-1] != shape[:-1] for y in outputs):
            return None
        width = dims.most(shape[-2])
        reads = {
            x: overlap.Span(np.append(span.start[::width], _NEVER), span.stop[width - 1 :: width])
            for x, span in overlap.spans(kernel).items()
        }
        # Each row that a line's last tile lacks still costs about half a row, in loading weights.
        idle = -width % kernel.rows_at_once / width / 2 * running_time(kernel)
        return _Lines(count, {y: y.nbytes // count for y in outputs}, reads, idle + _PER_CALL * (count - 1))


class _Turns:
    """The order of a section's lines. An earlier kernel fits in without changing that of the later ones."""

    def __init__(self) -> None:
        self.order: Array = np.zeros(0, np.int32)
        self._kernels: dict[int, _Lines] = {}
        self._readers: dict[Value, list[tuple[int, overlap.Span]]] = {}

    def prepend(self, kernel: int, lines: _Lines) -> None:
        now, end = np.arange(lines.count), len(self.order)
        due = [
            np.append(self._turns_of(reader), end)[np.searchsorted(span.stop, now * size, "right")]
            for y, size in lines.writes.items()
            for reader, span in self._readers.get(y, [])
        ]
        # One that nothing here reads keeps pace with the others.
        self.order = np.insert(self.order, np.min(due, 0) if due else (now + 1) * end // lines.count, kernel)
        self._kernels[kernel] = lines
        for x, span in lines.reads.items():
            self._readers.setdefault(x, []).append((kernel, span))

    def oldest_needed(self, x: Value, kernel: int) -> Array:
        """At each turn of a kernel, the first byte of a tensor that it or a later turn reads."""
        turns = self._turns_of(kernel)
        oldest = np.full(len(turns), _NEVER)
        for reader, span in self._readers.get(x, []):
            oldest = np.minimum(oldest, span.start[np.searchsorted(self._turns_of(reader), turns)])
        return oldest

    def leads(self, last_use: Mapping[Value, int]) -> Iterator[tuple[tuple[Value, Value], int]]:
        last = max(self._kernels)
        writers = {y: kernel for kernel, lines in self._kernels.items() for y in lines.writes}
        dying = [x for x in self._readers if x not in writers and last_use[x] <= last]
        for y, kernel in ((y, kernel) for y, kernel in writers.items() if last_use[y] > last):
            lines = self._kernels[kernel]
            written = np.arange(1, lines.count + 1) * lines.writes[y]
            for x in dying:
                yield (y, x), max(0, int((written - self.oldest_needed(x, kernel)).max()))

    def _turns_of(self, kernel: int) -> Array:
        return np.flatnonzero(self.order == kernel)

"""What every kind of kernel has, and what builds one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from intone.codegen.bit_planes import Plane
from intone.codegen.epilogue import Epilogue
from intone.codegen.fusion import Chain
from intone.codegen.operands import Operands
from intone.codegen.scalars import Size, maximum, minimum
from intone.codegen.targets import Target
from intone.codegen.templates import render
from intone.core import dims
from intone.core.dims import Dim, Lengths
from intone.ir import Value

# A share of a kernel must take longer than handing it to another core, its data included.
_CYCLES_PER_SHARE = 8_000
_PLENTY = 1 << 13  # shares; its square fits 32 bits


@dataclass(frozen=True)
class Kernel:
    kind: str  # for the profile
    template: str
    context: Mapping[str, object]
    operands: "Builder"
    shares: Size = 1  # the most threads that it pays to use
    rows_at_once: int = 0  # on one thread it finishes its rows in order, so many at a time; 0 if it does not
    chunks: int = 1  # so many parts each have weights that fit the cache, for samples that go together
    instead: "tuple[Size, Kernel] | None" = None  # another that runs at the lengths where a condition holds

    @property
    def values(self) -> list[Value]:
        return [value for group in self.operands.chain for value in group.values]

    def text(self, name: str, lines: int = 1) -> str:
        """On one core, its rows are computed by so many calls."""
        build = self.operands
        return render(
            f"kernels/{self.template}",
            name=name,
            operands=build,
            target=build.target,
            calls=lines,
            **self.context,
        )


class Builder(Operands):
    """The operands of one chain's kernel, for one target."""

    def __init__(self, chain: Chain, target: Target, open_sizes: dict[Dim, int], lengths: Lengths) -> None:
        super().__init__(open_sizes, target.memory)
        self.chain, self.target, self.lengths = chain, target, lengths

    def tuned_for(self, lengths: Lengths) -> "Builder":
        """For another kernel of the same chain."""
        return Builder(self.chain, self.target, self._open_sizes, lengths)

    def typical(self, shape: Sequence[Dim]) -> int:
        """The number of elements at the lengths that the code is tuned for."""
        return math.prod(dims.resolve(shape, self.lengths))

    def shares(self, cycles: float, work: Sequence[Dim], pieces: Size) -> Size:
        """For work that typically takes so many cycles, grows with a shape, and can be cut into pieces."""
        if not self.target.has_cores:
            return 1
        if dims.is_fixed(work):
            return maximum(1, minimum(pieces, int(cycles / _CYCLES_PER_SHARE)))
        each, count = cycles / _CYCLES_PER_SHARE / self.typical(work), self.size(work)
        wanted = count // int(1 / each) if each < 1 else minimum(count, _PLENTY) * min(int(each), _PLENTY)
        return maximum(1, minimum(pieces, wanted))

    def epilogue(self, acc_width: int = 32) -> Epilogue:
        return Epilogue(self.chain[0], self, acc_width)

    def vectors(self, count: int) -> int:
        return -(-count // self.target.lanes)

    def can_split(self, columns: int) -> bool:
        """Whether threads can take so many columns each. They cannot store bits into one byte."""
        return columns % 8 == 0 or not any(isinstance(value.op, Plane) for value in self.chain[0].stored)

"""What every kind of kernel has, and what builds one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from intone.codegen.bit_planes import Plane
from intone.codegen.epilogue import Epilogue
from intone.codegen.fusion import Chain
from intone.codegen.operands import Operands
from intone.codegen.targets import Target
from intone.codegen.templates import render
from intone.ir import Value

# A share of a kernel must take longer than handing it to another core, its data included.
_CYCLES_PER_SHARE = 8_000


@dataclass(frozen=True)
class Kernel:
    kind: str  # for the profile
    template: str
    context: Mapping[str, object]
    operands: "Builder"
    shares: int = 1  # the most threads that it pays to use
    rows_at_once: int = 0  # on one thread it finishes its rows in order, so many at a time; 0 if it does not

    @property
    def values(self) -> list[Value]:
        return [value for group in self.operands.chain for value in group.values]

    def text(self, name: str) -> str:
        operands, target = self.operands.all, self.operands.target
        return render(f"kernels/{self.template}", name=name, operands=operands, target=target, **self.context)


class Builder(Operands):
    """The operands of one chain's kernel, for one target."""

    def __init__(self, chain: Chain, target: Target, symbols: Sequence[str] = ()) -> None:
        super().__init__(symbols)
        self.chain, self.target = chain, target

    def epilogue(self, acc_width: int = 32) -> Epilogue:
        return Epilogue(self.chain[0], self, acc_width)

    def vectors(self, count: int) -> int:
        return -(-count // self.target.lanes)

    def can_split(self, columns: int) -> bool:
        """Whether threads can take so many columns each. They cannot store bits into one byte."""
        return columns % 8 == 0 or not any(isinstance(value.op, Plane) for value in self.chain[0].stored)


def shares(cycles: float, pieces: int) -> int:
    """For work of roughly this many cycles that can be cut into so many pieces."""
    return max(1, min(pieces, int(cycles / _CYCLES_PER_SHARE)))

"""How many of a GEMM's sums stay in registers."""

from dataclasses import dataclass

from intone.codegen.scalars import Size
from intone.codegen.targets import Target
from intone.codegen.targets.microkernel import Microkernel

_MOST_ROWS = 8
_TURN = 0.5  # counting and jumping
_LATENCY = 4  # fewer independent sums than this cannot keep the multipliers busy


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    columns: int  # the lanes of those

    def heights(self, rows: Size, is_short: bool = False) -> list[int]:
        """That of whole tiles, and those of the tiles which take the rows left over."""
        any_rests = range(self.rows, 0, -1) if is_short else [self.rows // 2, 1]
        rests = [rows % self.rows] if isinstance(rows, int) else any_rests
        return [height for height in dict.fromkeys([self.rows, *rests]) if height]

    def work(self, rows: int, outputs: int, target: Target, padded: bool = False) -> float:
        """Of one step, in dot products: idle lanes count, and so does a load for each row and vector.

        A padded last tile has as many rows as the others.
        """

        def step(height: int) -> float:
            loads = height + self.vectors * target.costs.weight_load
            return max(height * self.vectors, _LATENCY) + loads / 4 + _TURN if height else 0

        full, rest = (-(-rows // self.rows), 0) if padded else divmod(rows, self.rows)
        return -(-outputs // self.columns) * (full * step(self.rows) + step(rest))


def choose_tile(rows: int, outputs: int, ukernel: Microkernel, target: Target, padded: bool = False) -> Tile:
    """The one with the least work."""
    registers = target.isa.accumulators
    sums = registers * 32 // ukernel.width
    sizes = ukernel.tiles or (
        (height, vectors)
        for vectors in range(1, sums + 1)
        for height in range(1, min(sums // vectors, _MOST_ROWS) + 1)
        if height == 1 or (height + 1) * vectors <= registers + 4
    )
    tiles = (Tile(height, vectors, vectors * target.lanes) for height, vectors in sizes)
    return min(tiles, key=lambda tile: tile.work(rows, outputs, target, padded))

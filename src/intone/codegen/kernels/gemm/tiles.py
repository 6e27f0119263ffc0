"""How many of a product's sums stay in registers."""

from dataclasses import dataclass

from intone.codegen.bit_planes import Plane
from intone.codegen.fusion import Group
from intone.codegen.kernels.dots import Dot
from intone.codegen.targets import Target

_MOST_ROWS = 8
_TURN = 0.5  # counting and jumping
_LATENCY = 4  # fewer independent sums than this cannot keep the multipliers busy


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int

    def work(self, rows: int, outputs: int, target: Target, is_padded: bool = False) -> float:
        """Of one step, in dot products: idle lanes count, and so does a load for each row and vector.

        A padded last tile has as many rows as the others.
        """

        def step(height: int) -> float:
            loads = height + self.vectors * (1.5 if target.is_small else 2)  # weights come from further away
            return max(height * self.vectors, _LATENCY) + loads / 4 + _TURN if height else 0

        full, rest = (-(-rows // self.rows), 0) if is_padded else divmod(rows, self.rows)
        return -(-outputs // (self.vectors * target.lanes)) * (full * step(self.rows) + step(rest))


def choose_tile(rows: int, outputs: int, dot: Dot, target: Target, is_padded: bool = False) -> Tile:
    """The one with the least work."""
    budget, needed = target.accumulators // dot.registers, -(-outputs // target.lanes)
    tiles = (
        Tile(height, vectors)
        for vectors in range(1, min(needed, budget) + 1)
        for height in range(1, min(rows, _MOST_ROWS) + 1)
        if height * vectors <= budget and (height == 1 or (height + 1) * vectors <= target.accumulators + 4)
    )
    return min(tiles, key=lambda tile: tile.work(rows, outputs, target, is_padded))


def splits_columns(group: Group, columns: int, panels: int) -> bool:
    """Whether threads can take a panel each. They cannot where two panels store bits into one byte."""
    return panels > 1 and not (columns % 8 and any(isinstance(value.op, Plane) for value in group.stored))

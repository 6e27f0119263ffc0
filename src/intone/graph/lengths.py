"""The lengths that a model takes. They narrow as its nodes turn out to need more of them."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Lengths, Shape, Symbol
from intone.core.guards import Guard
from intone.graph.folding import UNBOUNDED
from intone.graph.ops import SizeError

_MOST_CASES = 1 << 24  # combinations of lengths at which a condition is worked out


@dataclass(frozen=True)
class Domain:
    sizes: Mapping[str, Dim]  # what each symbol has become: `32 * (n // 32)` if it must be a multiple of 32
    typical: Lengths  # of a sample

    def apply(self, shape: Shape) -> Shape:
        return tuple(dims.substitute(dim, self.sizes) for dim in shape)

    @property
    def guards(self) -> list[Guard]:
        found = []
        for name, size in self.sizes.items():
            if (symbol := dims.length_of(size)) and symbol.name == name and size != (plain := _plain(symbol)):
                first, second = _lengths(symbol, size)[:2].tolist()
                rest = f", plus {first % (second - first)}" if first % (second - first) else ""
                found.append(
                    Guard(dims.equal(size, plain), f"{name} is a multiple of {second - first}{rest}")
                )
        return found

    def holds(self, condition: Dim) -> bool:
        lengths = {
            x.name: min(max(self.typical.get(x.name, 1), x.least), x.bound)
            for x in dims.symbols_in([condition])
        }
        return bool(dims.evaluate(condition, lengths))

    def narrowed(self, error: SizeError) -> "Domain | None":
        """To just the lengths that meet a node's need, if those are evenly spaced, or two of them are one."""
        condition, gap = error.condition, error.gap
        if gap is not None:  # a factor that is never 0 changes nothing
            for symbol in dims.symbols_in([gap]):
                while (quotient := dims.exact_quotient(gap, _plain(symbol))) is not None:
                    gap = quotient
            condition = dims.equal(gap, 0)
        symbols = dims.symbols_in([condition])
        if not symbols or any(x.bound == UNBOUNDED for x in symbols):
            return None
        changes = self._joined(symbols, gap) or self._progressions(symbols, condition)
        sizes = {name: dims.substitute(size, changes) for name, size in self.sizes.items()}
        return dataclasses.replace(self, sizes=sizes) if sizes != self.sizes else None

    def _joined(self, symbols: list[Symbol], gap: Dim | None) -> dict[str, Dim]:
        if len(symbols) != 2 or gap is None:
            return {}
        a, b = symbols
        least, bound = max(a.least, b.least), min(a.bound, b.bound)
        is_difference = dims.exact_quotient(gap, _plain(a) - _plain(b)) is not None and least <= bound
        return dict.fromkeys((a.name, b.name), dims.symbol(a.name, bound, least)) if is_difference else {}

    def _progressions(self, symbols: list[Symbol], condition: Dim) -> dict[str, Dim]:
        """The condition is worked out at every length, so nothing is guessed."""
        if math.prod(x.bound - x.least + 1 for x in symbols) > _MOST_CASES:
            return {}
        lengths = [_lengths(x, self.sizes[x.name]) for x in symbols]
        grid = dict(zip((x.name for x in symbols), np.ix_(*lengths), strict=True))
        holds = np.broadcast_to(dims.evaluate(condition, grid) != 0, tuple(map(len, lengths)))
        changes = {}
        for axis, (symbol, every) in enumerate(zip(symbols, lengths, strict=True)):
            fitting = every[np.moveaxis(holds, axis, 0).reshape(len(every), -1).any(1)].tolist()
            if not fitting or len(steps := set(np.diff(fitting).tolist())) > 1:
                return {}
            step, size = max(steps, default=1), dims.symbol(symbol.name, fitting[-1], fitting[0])
            changes[symbol.name] = (size - fitting[0] % step) // step * step + fitting[0] % step
        return changes


def _plain(symbol: Symbol) -> Dim:
    return dims.symbol(symbol.name, symbol.bound, symbol.least)


def _lengths(symbol: Symbol, size: Dim) -> Array:
    every = np.arange(symbol.least, symbol.bound + 1)
    return np.asarray(every[dims.evaluate(size, {symbol.name: every}) == every])

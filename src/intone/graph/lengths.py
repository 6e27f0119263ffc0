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
                lengths = _lengths(symbol, size)
                last, run, period = _runs(lengths) or (0, 1, 1)
                rest = f", plus {last % period}" if last % period else ""
                fewer = f", or up to {run - 1} less" if run > 1 else ""
                found.append(Guard(dims.equal(size, plain), f"{name} is a multiple of {period}{rest}{fewer}"))
        return found

    def holds(self, condition: Dim) -> bool:
        lengths = {
            x.name: min(max(self.typical.get(x.name, 1), x.least), x.bound)
            for x in dims.symbols_in([condition])
        }
        return bool(dims.evaluate(condition, lengths))

    def narrowed(self, error: SizeError) -> "Domain | None":
        """To just the lengths that meet a node's need, if those come in even runs, or two of them are one."""
        condition, gap = error.condition, error.gap
        if gap is not None:  # a factor that is never 0 changes nothing
            for symbol in dims.symbols_in([gap]):
                while (quotient := dims.exact_quotient(gap, _plain(symbol))) is not None:
                    gap = quotient
            condition = dims.equal(gap, 0)
        symbols = dims.symbols_in([condition])
        if not symbols or any(x.bound == UNBOUNDED for x in symbols):
            return None
        if joined := self._joined(symbols, gap):
            sizes = {name: dims.substitute(size, joined) for name, size in self.sizes.items()}
        else:
            changes = {
                self.sizes[name]: size for name, size in self._progressions(symbols, condition).items()
            }
            sizes = {name: changes.get(size, size) for name, size in self.sizes.items()}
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
            fitting = every[np.moveaxis(holds, axis, 0).reshape(len(every), -1).any(1)]
            if not len(fitting) or not (found := _runs(fitting)):
                return {}
            (last, run, period), size = found, dims.symbol(symbol.name, int(fitting[-1]), int(fitting[0]))
            first = (last - run + 1) % period
            start = (size - first) // period * period + first
            changes[symbol.name] = start + dims.minimum(size - start, run - 1)
        return changes


def longest_step(size: Dim) -> int:
    """From one length that an input's axis takes to the next."""
    symbol = dims.length_of(size)
    return int(np.diff(_lengths(symbol, size)).max()) if symbol and size != _plain(symbol) else 1


def _plain(symbol: Symbol) -> Dim:
    return dims.symbol(symbol.name, symbol.bound, symbol.least)


def _runs(lengths: Array) -> tuple[int, int, int] | None:
    """The end of one run of successive lengths, how long runs are, and how far apart. The ends may be cut."""
    gaps = np.flatnonzero(np.diff(lengths) > 1)
    if not len(gaps):
        return 0, 1, 1
    last, missing = int(lengths[gaps[0]]), int(np.diff(lengths)[gaps[0]]) - 1
    run = int(np.diff(gaps, prepend=-1, append=len(lengths) - 1).max())
    every = np.arange(lengths[0], lengths[-1] + 1)
    is_even = np.array_equal(every[(last - every) % (run + missing) < run], lengths)
    return (last, run, run + missing) if is_even else None


def _lengths(symbol: Symbol, size: Dim) -> Array:
    every = np.arange(symbol.least, symbol.bound + 1)
    return np.asarray(every[dims.evaluate(size, {symbol.name: every}) == every])

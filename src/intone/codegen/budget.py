"""Trading time for RAM on one core: which kernels go in strips, and which tensors move.

Each output that overlaps its input starts a little lower, so a run of such layers creeps down through the
arena. Moving a tensor between two of them ends that, for the time of one copy.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.codegen import memory, overlap, strips
from intone.codegen.kernels import Kernel
from intone.codegen.strips import Section
from intone.ir import Value

# With no budget, each percent of time must save this many of RAM, up to this much time.
_SAVING_PER_DELAY, _MOST_DELAY = 3, 0.1
_NEXT_PEAK = 0.97  # the search asks for this much of the peak that it has reached


@dataclass(frozen=True)
class Buffer:
    """A tensor's place from one section on; or, without a tensor, that section's scratch."""

    tensor: Value | None
    since: int


@dataclass(frozen=True)
class _Needs:
    """The bytes that a section needs at once, if nothing else stood in the way."""

    apart: int
    peak: int  # where one of its outputs overlaps an input
    pair: tuple[Value, Value] | None  # those two


class Network:
    """Kernels in their order, and the tensors between them."""

    def __init__(self, kernels: Sequence[Kernel], inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.kernels, self.ports = kernels, [*inputs, *outputs]
        self.alignment = kernels[0].operands.target.memory.alignment
        self.writes = [overlap.tensors(kernel, written=True) for kernel in kernels]
        self.made, self.last_use = dict.fromkeys(inputs, -1), dict.fromkeys(inputs, -1)
        for index, kernel in enumerate(kernels):
            self.made |= dict.fromkeys(self.writes[index], index)
            self.last_use |= dict.fromkeys(overlap.tensors(kernel, written=False) + self.writes[index], index)
        self.last_use |= dict.fromkeys(outputs, len(kernels))
        self._waiting = np.zeros(len(kernels) + 1, np.int64)  # the bytes that live on into each kernel
        for x, made in self.made.items():
            self._waiting[made + 1 : self.last_use[x] + 1] += x.nbytes

    def whole(self, index: int) -> Section:
        leads = {(y, x): n for (y, x), n in overlap.leads(self.kernels[index]) if self.last_use[x] == index}
        return Section(range(index, index + 1), np.array([index]), {}, leads, 0)

    def sizes(self, section: Section) -> dict[Value | None, int]:
        """Of what it writes, and of its scratch."""
        sizes: dict[Value | None, int] = {y: y.nbytes for i in section.kernels for y in self.writes[i]}
        sizes |= {y: strip.lines * strip.line_bytes for y, strip in section.strips.items()}
        scratch = max(self.kernels[i].operands.scratch_bytes for i in section.kernels)
        return sizes | ({None: scratch} if scratch else {})

    def needs(self, section: Section) -> _Needs:
        apart = int(self._waiting[section.kernels.start]) + sum(self.sizes(section).values())
        shared = {(y, x): min(x.nbytes, y.nbytes - n) for (y, x), n in section.leads.items() if n < y.nbytes}
        pair = max(shared, key=shared.__getitem__, default=None)
        return _Needs(apart, apart - shared[pair] if pair else apart, pair)


@dataclass(frozen=True, eq=False)
class Route:
    """One way through a network."""

    network: Network
    sections: Sequence[Section]
    moves: Mapping[int, Value]  # the tensor that moves just before a section
    peak: int = 0  # what its hungriest section needs, which an arena seldom beats

    @cached_property
    def delay(self) -> float:
        moved = sum(x.nbytes for x in self.moves.values())
        return sum(x.delay for x in self.sections) + strips.moving_time(moved, self.network.kernels[0])

    @cached_property
    def with_ports(self) -> tuple[dict[Buffer, int], int]:
        """Offsets and the size of an arena that also holds the inputs and the outputs."""
        return self._placed(set())

    @cached_property
    def without_ports(self) -> tuple[dict[Buffer, int], int]:
        return min(self._placed(set(self.network.ports)), self.with_ports, key=lambda placed: placed[1])

    @property
    def ram_bytes(self) -> int:
        return self.with_ports[1]

    def buffer(self, x: Value, position: int) -> Buffer:
        """Where a tensor is during one of the sections."""
        return Buffer(x, max(since for since in self._arrivals[x] if since <= position))

    def _position(self, kernel: int) -> int:
        return bisect.bisect_right(self._starts, kernel) - 1

    @cached_property
    def _starts(self) -> list[int]:
        return [*(section.kernels.start for section in self.sections), len(self.network.kernels)]

    @cached_property
    def _arrivals(self) -> dict[Value, list[int]]:
        arrivals = {x: [self._position(made)] for x, made in self.network.made.items()}
        for position, x in sorted(self.moves.items()):
            arrivals[x].append(position)
        return arrivals

    def _placed(self, outside: set[Value]) -> tuple[dict[Buffer, int], int]:
        network, lifetimes, leads = self.network, {}, {}
        sizes: dict[Value | None, int] = {}
        for position, section in enumerate(self.sections):
            sizes |= network.sizes(section)
            if scratch := sizes.pop(None, 0):
                lifetimes[Buffer(None, position)] = memory.Lifetime(scratch, position, position)
            for (y, x), lead in section.leads.items():
                leads[self.buffer(y, position), self.buffer(x, position)] = lead
        for x, arrivals in self._arrivals.items():
            ends = itertools.pairwise([*arrivals, self._position(network.last_use[x]) + 1])
            for since, until in () if x in outside else ends:
                lifetimes[Buffer(x, since)] = memory.Lifetime(sizes.get(x, x.nbytes), since, until - 1)
        return memory.place(lifetimes, leads, network.alignment)


def choose_route(network: Network, budget: int | None) -> Route:
    """The fastest within the budget, or else the smallest. With none, the smallest that costs little time."""
    plain = Route(network, [network.whole(index) for index in range(len(network.kernels))], {})
    if budget is not None and plain.ram_bytes <= budget:
        return plain
    search = _Search(network, plain.sections)
    routes, time = search.descending(), sum(map(strips.running_time, network.kernels))
    quick = [route for route in routes if route.delay <= _MOST_DELAY * time]
    usual = _best(quick, lambda size, delay: size * (1 + _SAVING_PER_DELAY * delay / time))
    if budget is None:
        return usual
    least = min(usual, _best(routes, lambda size, _: size), key=lambda route: route.ram_bytes)
    if budget < least.ram_bytes:
        return least
    hopeful = [usual, least, *(route for route in routes + search.within(budget) if route.peak <= budget)]
    return next(route for route in sorted(hopeful, key=lambda x: x.delay) if route.ram_bytes <= budget)


def _best(routes: Sequence[Route], price: Callable[[int, float], float]) -> Route:
    """Placing buffers is the slow part, so a route whose peak alone costs too much is not placed."""
    best, *others = sorted(routes, key=lambda route: (price(route.peak, route.delay), route.delay))
    for route in others:
        lowest = price(best.ram_bytes, best.delay)
        if price(route.peak, route.delay) < lowest and price(route.ram_bytes, route.delay) < lowest:
            best = route
    return best


class _Search:
    """Shortest paths from the first kernel to the last, along sections that need at most so many bytes."""

    def __init__(self, network: Network, whole: Sequence[Section]) -> None:
        self._network = network
        every = sorted([*whole, *strips.sections(network.kernels, network.last_use)], key=_stop)
        self._needs = {section: network.needs(section) for section in every}

    def descending(self) -> list[Route]:
        """From the fastest routes down to those with the lowest peak."""
        lowest = {0: 0}
        for section, needs in self._needs.items():
            peak = max(lowest[section.kernels.start], needs.peak)
            lowest[_stop(section)] = min(peak, lowest.get(_stop(section), peak))
        floor, routes = lowest[len(self._network.kernels)], self.within(math.inf)
        while routes[-1].peak > floor:
            routes += self.within(max(floor, routes[-1].peak * _NEXT_PEAK))
        return routes

    def within(self, limit: float) -> list[Route]:
        """The fastest sections whose peaks keep to a limit, with more and more moves."""
        paths: dict[int, tuple[float, tuple[Section, ...]]] = {0: (0, ())}
        for section, needs in self._needs.items():
            if needs.peak <= limit and section.kernels.start in paths:
                delay, before = paths[section.kernels.start]
                if delay + section.delay < paths.get(_stop(section), (math.inf,))[0]:
                    paths[_stop(section)] = delay + section.delay, (*before, section)
        _, path = paths[len(self._network.kernels)]
        peak = max(self._needs[section].peak for section in path)
        return [Route(self._network, path, moves, peak) for moves in self._moves(path, peak)]

    def _moves(self, path: Sequence[Section], peak: int) -> Iterator[dict[int, Value]]:
        """None; ever more of those between two sections that need their overlap; all beside such a one."""
        pairs = [needs.pair if needs.apart > peak else None for needs in map(self._needs.__getitem__, path)]
        between, beside = [], {}
        for position, (before, after) in enumerate(itertools.pairwise(pairs), 1):
            x, start = after[1] if after else before and before[0], path[position].kernels.start
            if x and x not in self._network.ports and self._network.last_use[x] >= start:
                beside[position] = x
                between += [(position, x)] if before and after else []
        tries = [[], between[3::4], between[1::2], between, beside.items()]
        yield from map(dict, dict.fromkeys(map(tuple, tries)))


def _stop(section: Section) -> int:
    return section.kernels.stop

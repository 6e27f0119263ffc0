"""The search for widths: most noise removed for the least cost first, until a goal is met.

Sensitivity only puts the steps in order. Whoever searches measures each mix as an integer program.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from intone.quantization.noise import NoiseSource
from intone.quantization.sensitivity import Effect

WIDTHS = 4, 8, 16  # in between, nothing runs faster than at the next one
_NO_NOISE = 1e-14  # float32's own rounding


@dataclass(frozen=True)
class Promotion:
    """One source, to a greater width."""

    source: NoiseSource
    bits: int
    gain: float  # the noise that it is expected to remove
    cost: float  # as a share of the whole at 8 bits


Steps = tuple[Promotion, ...]


@dataclass(frozen=True)
class Ladder:
    steps: Steps  # the best first
    total: float  # of the noise

    @staticmethod
    def of(effects: Sequence[Effect], widths: Callable[[NoiseSource], Iterable[int]]) -> "Ladder":
        """`widths` gives those to which a source may rise, in order."""
        costs, steps = _costs([effect.source for effect in effects]), []
        for effect in effects:
            for bits, wider in itertools.pairwise([effect.source.bits, *widths(effect.source)]):
                gain, cost = effect.at(bits) - effect.at(wider), costs[effect.source] * (wider - bits) / 8
                if gain > _NO_NOISE:
                    steps.append(Promotion(effect.source, wider, gain, cost))
        ranked = sorted(steps, key=lambda step: -step.gain / step.cost)
        return Ladder(tuple(ranked), sum(effect.noise for effect in effects))

    @property
    def removable(self) -> float:
        return sum(step.gain for step in self.steps)

    def enough(self, factor: float) -> Steps:
        """The fewest steps that should lower the noise by this factor, or else all that still matter."""
        floor = max(self.total - self.removable, 0)
        left = list(itertools.accumulate((step.gain for step in reversed(self.steps)), initial=0.0))
        allowed = max(self.total / factor - floor, floor / 100)
        others = bisect.bisect(left, allowed) - 1
        return _without_idle(self.steps[: len(self.steps) - others], allowed - left[others])


def option_widths(source: NoiseSource) -> list[int]:
    """Those that an option can ask for. Stored tensors have 15 bits for 16."""
    return [width for width in WIDTHS if source.kind != "output" and source.bits < min(width, 15)]


def by_node(steps: Iterable[Promotion]) -> dict[str, dict[str, int]]:
    """The options that take these steps."""
    found: dict[str, dict[str, int]] = {}
    for step in steps:
        options = found.setdefault(step.source.node.name, {})
        options[step.source.option] = max(step.bits, options.get(step.source.option, 0))
    return found


def search(excess: Callable[[Steps], float], ladder: Callable[[Steps], Ladder]) -> list[Steps]:
    """Ever more steps, until no `excess` is left: the factor by which the noise must fall is at most 1.

    It returns each mix that it tried. Where steps gain less than was expected, it leaps ever further.
    """
    tried, leap = list[Steps]([()]), 1.0
    while (factor := excess(tried[-1])) > 1 and (more := ladder(tried[-1]).enough(max(factor, leap))):
        tried.append(tried[-1] + more)
        leap = max(leap * leap, 4)
    return tried


def pruned(failing: Steps, passing: Steps, passes: Callable[[Steps], bool]) -> Steps:
    """The fewest of a search's last steps that still pass."""
    counts = range(len(failing) + 1, len(passing))
    steps = passing[: len(failing) + 1 + bisect.bisect(counts, False, key=lambda n: passes(passing[:n]))]
    fewer = _without_idle(steps, steps[-1].gain / 2)
    return fewer if passes(fewer) else steps


def _without_idle(steps: Steps, spare: float) -> Steps:
    """The last step may gain more than was lacking. Then cheap ones before it were not needed."""
    tops = {step.source: step for step in steps}
    ranked = sorted((step for step in tops.values() if step is not steps[-1]), key=lambda step: step.gain)
    idle = set(ranked[: bisect.bisect(list(itertools.accumulate(step.gain for step in ranked)), spare)])
    return tuple(step for step in steps if step not in idle)


def _costs(sources: Sequence[NoiseSource]) -> dict[NoiseSource, float]:
    """A source's share of all weights or of all activations, plus that of all the work. None is free."""
    work = {node: node.work for source in sources for node in source.nodes}
    sizes, whole = Counter[str](), sum(work.values())
    for source in sources:
        sizes[source.kind] += source.size
    return {
        x: x.size / sizes[x.kind] + sum(map(work.__getitem__, x.nodes)) / whole + 0.1 / len(sources)
        for x in sources
    }

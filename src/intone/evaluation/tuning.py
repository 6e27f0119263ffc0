"""Finding the cheapest mix of widths that keeps to a budget.

Sensitivity only puts the widenings in order. Each mix that is tried runs as an integer program.
"""

import bisect
import itertools
import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from intone.core.files import PathLike
from intone.errors import IntoneError
from intone.evaluation.budget import Budget, Score, Tally
from intone.evaluation.compare import compare, samples_of
from intone.evaluation.config_file import write_config
from intone.evaluation.float_tail import Tail
from intone.evaluation.ladder import Promotion, as_layers, ladder, widths
from intone.evaluation.probes import pick, probe_count, rereadable, scattered
from intone.evaluation.sensitivity import sensitivity
from intone.evaluation.simulated import Simulated
from intone.importers.onnx.model import read_model
from intone.model import Model
from intone.quantization.options import Options
from intone.quantization.pipeline import Outcome, quantize_file

log = logging.getLogger(__name__)

_HELD_BACK = 1 / 3
_FIRST_LEAP = (
    2.0  # the factor by which the first try is expected to lower the noise; each next one squares it
)


@dataclass(frozen=True)
class Tuned:
    """What a search found. Where the budget is not met, that is the mix that came closest."""

    met: bool
    widened: dict[str, dict[str, int]]  # the widths that were raised, by node
    kept: int  # widths of weights and of activations that are as they were given
    searched: Score  # on the samples that calibrated the model and guided the search
    held_back: Score
    tries: int
    options: dict[str, Any]  # for `quantize`
    outcome: Outcome = field(repr=False)

    @property
    def model(self) -> Model:
        """The very one that was checked, so it is calibrated without the samples that were held back."""
        return self.outcome.model

    def save_config(self, path: PathLike) -> None:
        """Write the options as a file for `--config`."""
        write_config(self.options, path)


def _is_searched(position: int) -> bool:
    return scattered(position) >= _HELD_BACK


@dataclass(frozen=True)
class _Try:
    steps: tuple[Promotion, ...]
    outcome: Outcome
    searched: Score
    held_back: Score


class _Tries:
    def __init__(
        self,
        path: Path,
        source: Any,
        given: Mapping[str, Any],
        budget: Budget,
        executor: futures.Executor | None,
    ) -> None:
        self._path, self._source, self._given, self._budget = path, source, given, budget
        self._executor, self.options = executor, Options.parse(given)
        self.done: dict[tuple[Promotion, ...], _Try] = {}

    def of(self, steps: Sequence[Promotion]) -> _Try:
        key = tuple(steps)
        if key not in self.done:
            options = {**self._given, "layers": as_layers(self.options, key)}
            outcome = quantize_file(
                self._path, self._source, options, executor=self._executor, calibrates=_is_searched
            )
            model = outcome.model
            tail = Tail.of(model, read_model(self._path)) if self.options.tail else None
            searched, held_back = (Tally(tail or model, self._budget) for _ in range(2))
            samples = samples_of(model, self._source, tail)
            for position, own in enumerate(compare(model, self._path, samples, None, self._executor, tail)):
                (searched if _is_searched(position) else held_back).add(position, own)
            self.done[key] = _Try(key, outcome, searched.score(), held_back.score())
            log.info(
                "%d steps wider: %s; held back: %s",
                len(key),
                self.done[key].searched,
                self.done[key].held_back,
            )
        return self.done[key]


def tune(
    path: Path,
    source: Any,
    given: Mapping[str, Any],
    budget: Budget,
    executor: futures.Executor | None = None,
) -> Tuned:
    if source is None:
        raise IntoneError(
            "tune needs samples: some hundreds of typical inputs, with labels if you have them."
        )
    source = rereadable(source)
    with tempfile.TemporaryDirectory() as scratch:
        shared = {**given, "statistics": given.get("statistics") or Path(scratch, "statistics")}
        tries = _Tries(path, source, shared, budget, executor)

        def shortfall(own: _Try) -> float:
            return max(budget.shortfall(own.searched), budget.shortfall(own.held_back))

        best = tries.of(())
        simulated = Simulated.of(best.outcome.model, path)
        if shortfall(best):
            model = best.outcome.model
            searched = (own for at, own in enumerate(samples_of(model, source)) if _is_searched(at))
            effects = sensitivity(simulated, pick(searched, probe_count(model, simulated)), executor)
            steps = ladder(model, effects, tries.options)
            count = _fewest(steps, 0, lambda own: not budget.shortfall(tries.of(own).searched))
            count = _fewest(steps, count, lambda own: not shortfall(tries.of(own)))
            best = tries.of(steps[:count])
            if shortfall(best):
                best = min(tries.done.values(), key=lambda own: (shortfall(own), len(own.steps)))
            elif not shortfall(fewer := tries.of(_without_the_idle(best.steps))):
                best = fewer
    options = {name: own for name, own in given.items() if name not in ("statistics", "layers")}
    options |= {"layers": layers} if (layers := as_layers(tries.options, best.steps)) else {}
    kept = {own for own in simulated.sources if own.kind != "output"} - {step.source for step in best.steps}
    found = not shortfall(best), widths(best.steps), len(kept), best.searched, best.held_back, len(tries.done)
    return Tuned(*found, options, best.outcome)


def _fewest(steps: Sequence[Promotion], least: int, passes: Callable[[Sequence[Promotion]], bool]) -> int:
    """How many of the first steps pass, or else all. It leaps ahead by their expected gains, then bisects."""
    left = list(itertools.accumulate((step.gain for step in reversed(steps)), initial=0.0))[::-1]
    failed, count, leap = least - 1, least, _FIRST_LEAP
    while not passes(steps[:count]):
        if count == len(steps):
            return count
        failed, leap, goal = count, leap * leap, left[count] / leap
        count = next(own for own in range(count + 1, len(left)) if left[own] <= goal)
    return bisect.bisect(range(count), False, failed + 1, key=lambda own: passes(steps[:own]))


def _without_the_idle(steps: Sequence[Promotion]) -> list[Promotion]:
    """The last step may gain far more than was lacking. Then cheap ones before it were not needed."""
    tops = {step.source: step for step in steps[:-1] if step.source is not steps[-1].source}
    spare, idle = sum(step.gain for step in steps[-1:]) / 2, []
    for step in sorted(tops.values(), key=lambda step: step.gain):
        spare -= step.gain
        idle += [step] * (spare > 0)
    return [step for step in steps if step not in idle]

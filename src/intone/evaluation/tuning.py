"""Finding the cheapest mix of widths that keeps to a budget."""

import glob
import logging
import tempfile
from collections.abc import Mapping, Sequence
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
from intone.evaluation.probes import pick, probe_count, rereadable
from intone.evaluation.simulated import Simulated
from intone.importers.onnx.model import read_model
from intone.model import Model
from intone.quantization.calibration.sample_set import scattered
from intone.quantization.exact_import import fully_quantized
from intone.quantization.language.pipeline import is_language_model
from intone.quantization.mixed_precision import (
    Ladder,
    Promotion,
    Steps,
    by_node,
    option_widths,
    pruned,
    search,
)
from intone.quantization.noise import NoiseSource
from intone.quantization.options import Options
from intone.quantization.pipeline import Outcome, quantize_file

log = logging.getLogger(__name__)

_HELD_BACK = 1 / 3
_LEAST_STEP = 2.0  # the factor by which a first try is expected to lower the noise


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
    return bool(scattered(position) >= _HELD_BACK)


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
            options = {**self._given, "layers": _as_layers(self.options, key)}
            outcome = quantize_file(
                self._path, self._source, options, executor=self._executor, calibrates=_is_searched
            )
            model = outcome.model
            tail = Tail.of(model, read_model(self._path)) if self.options.tail else None
            searched, held_back = (Tally(tail or model, self._budget) for _ in range(2))
            samples = samples_of(model, self._source, tail)
            for position, compared in enumerate(
                compare(model, self._path, samples, None, self._executor, tail)
            ):
                (searched if _is_searched(position) else held_back).add(position, compared)
            self.done[key] = _Try(key, outcome, searched.score(), held_back.score())
            log.info(
                "%d steps wider: %s; held back: %s",
                len(key),
                self.done[key].searched,
                self.done[key].held_back,
            )
        return self.done[key]

    def ladder(self, steps: Steps) -> Ladder:
        """From that try on. A step that an option did not bring about is not asked for again."""
        model, taken = self.of(steps).outcome.model, by_node(steps)
        simulated = Simulated.of(model, self._path)
        searched = (x for position, x in enumerate(samples_of(model, self._source)) if _is_searched(position))

        def widths(source: NoiseSource) -> list[int]:
            return [
                x for x in option_widths(source) if x > taken.get(source.node.name, {}).get(source.option, 0)
            ]

        return Ladder.of(
            simulated.effects(pick(searched, probe_count(model, simulated)), self._executor), widths
        )


def tune(
    path: Path,
    source: Any,
    given: Mapping[str, Any],
    budget: Budget,
    executor: futures.Executor | None = None,
) -> Tuned:
    if is_language_model(path, source):
        raise IntoneError(
            "tune does not take a language model. Quantize it with weight_bits 4 or 8, and compare."
        )
    if fully_quantized(path, Options.parse(given).cut):
        raise IntoneError(
            f"{path} is quantized already, and intone keeps its results, so there is nothing to tune. "
            "Quantize it as it is, or tune the float model."
        )
    if source is None:
        raise IntoneError(
            "tune needs samples: some hundreds of typical inputs, with labels if you have them."
        )
    source = rereadable(source)
    with tempfile.TemporaryDirectory() as scratch:
        shared = {**given, "statistics": given.get("statistics") or Path(scratch, "statistics")}
        tries = _Tries(path, source, shared, budget, executor)

        def shortfall(found: _Try) -> float:
            return max(budget.shortfall(found.searched), budget.shortfall(found.held_back))

        def excess(steps: Steps) -> float:
            """A point of accuracy counts as a decibel."""
            lacking = shortfall(tries.of(steps))
            return max(10 ** min(lacking / 10, 9), _LEAST_STEP) if lacking else 0

        tried = search(excess, tries.ladder)
        best = tries.of(tried[-1])
        if shortfall(best):
            best = min(tries.done.values(), key=lambda found: (shortfall(found), len(found.steps)))
        elif best.steps:
            best = tries.of(pruned(tried[-2], tried[-1], lambda steps: not excess(steps)))
    options = {name: value for name, value in given.items() if name not in ("statistics", "layers")}
    options |= {"layers": layers} if (layers := _as_layers(tries.options, best.steps)) else {}
    plan, widths = best.outcome.model.plan, by_node(best.steps)
    assert plan is not None
    kept = len(plan.points) + len(plan.weights) + len(plan.tables) - sum(map(len, widths.values()))
    found = not shortfall(best), widths, kept, best.searched, best.held_back, len(tries.done)
    return Tuned(*found, options, best.outcome)


def _as_layers(options: Options, steps: Steps) -> dict[str, dict[str, Any]]:
    """The option `layers` with these steps last, where they win. All else that held for their nodes stays."""
    layers = {pattern: dict(table) for pattern, table in options.layers.items()}
    names = {step.source.node.name: step.source.node.names for step in steps}
    for name, widths in by_node(steps).items():
        pattern = glob.escape(name)
        layers[pattern] = (options.overrides(names[name]) if layers.pop(pattern, None) else {}) | widths
    return layers

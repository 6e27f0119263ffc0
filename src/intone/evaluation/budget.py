"""How much accuracy a model may lose, and how much it does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from intone.core.channels import Array
from intone.errors import IntoneError
from intone.evaluation.metrics import Meter
from intone.evaluation.samples import Described
from intone.quantization.verification import Compared

Metric = Callable[[list[dict[str, Array]], list[int]], float]

_SLACK = 1e-9  # a drop of exactly the budget passes, however its percentages were rounded


@dataclass(frozen=True)
class Score:
    """Of the integer program against the original."""

    samples: int
    sqnr: float  # in dB, of the worst output
    drop: float | None
    of: Literal["accuracy", "agreement", "metric"] | None  # what dropped

    def __str__(self) -> str:
        drop = "" if self.drop is None else f"{self.of} {0 - self.drop:+.2f}, "
        return f"{drop}SQNR {self.sqnr:.1f} dB, on {self.samples:,} samples"


@dataclass(frozen=True)
class Budget:
    max_drop: float | None = None
    min_sqnr: float | None = None
    metric: Metric | None = None

    def __post_init__(self) -> None:
        if self.max_drop is None and self.min_sqnr is None:
            raise IntoneError("tune needs a budget. Give max_drop or min_sqnr (--max-drop, --min-sqnr).")
        for name, limit in (("max_drop", self.max_drop), ("min_sqnr", self.min_sqnr)):
            if limit is not None and not (_is_number(limit) and limit >= 0):
                raise IntoneError(f"{name} cannot be {limit!r}: it must be a number, 0 or more.")
        if self.metric is not None and not (callable(self.metric) and self.max_drop is not None):
            raise IntoneError("metric must be a function of outputs and positions, and needs max_drop.")

    def shortfall(self, score: Score) -> float:
        """In points and dB. It is 0 where the budget is met."""
        over = score.drop - self.max_drop if score.drop is not None and self.max_drop is not None else 0
        under = self.min_sqnr - score.sqnr if self.min_sqnr is not None else 0
        return sum(part for part in (over, under) if part > _SLACK)


class Tally:
    """The score on some of the samples."""

    def __init__(self, model: Described, budget: Budget) -> None:
        self._meter, self._budget = Meter(model), budget
        self._positions: list[int] = []
        self._expected: list[dict[str, Array]] = []
        self._actual: list[dict[str, Array]] = []

    def add(self, position: int, compared: Compared) -> None:
        self._meter.add(compared.expected, compared.actual, compared.sample.label)
        if self._budget.metric:
            self._positions.append(position)
            self._expected.append(compared.expected)
            self._actual.append(compared.actual)

    def score(self) -> Score:
        fidelity, metric = self._meter.result(), self._budget.metric
        if not fidelity.samples:
            raise IntoneError("tune holds a third of the samples back, and has too few. Give some hundreds.")
        sqnr = min(fidelity.sqnr.values(), default=-math.inf)
        if metric:
            before, after = (_applied(metric, x, self._positions) for x in (self._expected, self._actual))
            return Score(fidelity.samples, sqnr, before - after, "metric")
        if fidelity.accuracy is not None and fidelity.float_accuracy is not None:
            return Score(fidelity.samples, sqnr, fidelity.float_accuracy - fidelity.accuracy, "accuracy")
        if fidelity.agreement is not None:
            return Score(fidelity.samples, sqnr, 100 - fidelity.agreement, "agreement")
        if self._budget.max_drop is not None:
            raise IntoneError(
                "max_drop is about classes, and the model's first output is no list of scores. "
                "Give min_sqnr (--min-sqnr), or your own metric from Python."
            )
        return Score(fidelity.samples, sqnr, None, None)


def _applied(metric: Metric, outputs: list[dict[str, Array]], positions: Sequence[int]) -> float:
    result = metric(outputs, list(positions))
    if not _is_number(result):
        raise IntoneError(f"the metric returned {repr(result)[:60]}. It must return one finite number.")
    return float(result)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)

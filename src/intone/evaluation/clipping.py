"""Noticing samples that do not suit the range that a model was calibrated for."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.model import Interface, Port
from intone.model.input_range import Clipping, origin_and_reach, real_range, span

log = logging.getLogger(__name__)

_SUSPECT = 0.05  # of the values; calibration clips far fewer
_LITTLE = 0.02  # of the reach; normalised pixels use 1% of 0 to 255
_FEWEST_VALUES = 16
_FEWEST_SAMPLES = 4  # fewer may just be dark or quiet
_WHOLE_NUMBERS = 100  # a range this wide is most likely one of pixels or of raw audio


@dataclass
class _Usage:
    """Of one input's range."""

    port: Port
    samples: int = 0
    values: int = 0
    beyond: int = 0
    gross: int = 0
    example: str = ""
    low: float = np.inf
    high: float = -np.inf
    peak: float = 0.0  # the greatest distance from zero, in reaches
    has_fractions: bool = False

    def add(self, reals: Array, columns: tuple[str, ...]) -> None:
        clipping, reach = Clipping.of(self.port, reals), origin_and_reach(self.port)[1]
        reals, is_gross = clipping.reals, bool(clipping.gross.any())
        if not self.gross and (is_gross or (not self.example and clipping.beyond.any())):
            self.example = clipping.describe(0, columns)
        self.samples += 1
        self.values += reals.size
        self.beyond += int(np.count_nonzero(clipping.beyond))
        self.gross += is_gross
        self.low, self.high = reals.min(initial=self.low), reals.max(initial=self.high)
        self.peak = np.abs(reals / (self.port.encoding.scale * reach)).max(initial=self.peak)
        self.has_fractions = self.has_fractions or bool((reals != np.rint(reals)).any())

    def problem(self) -> str | None:
        if self.gross or self.beyond > _SUSPECT * self.values:
            share = self.beyond / self.values
            amount = f"{share:.0%}" if share >= 0.01 else "some"
            return f"{amount} of the values saturate, that is, are clipped: a sample {self.example}"
        low, high = real_range(self.port)
        is_scaled_down = self.has_fractions and (high - low).min() >= _WHOLE_NUMBERS
        is_no_chance = self.values >= _FEWEST_VALUES and (self.samples >= _FEWEST_SAMPLES or is_scaled_down)
        if 0 < self.peak < _LITTLE and is_no_chance:
            seen = span(np.array(self.low), np.array(self.high))
            return f"it uses almost none of its range, with {seen} in a model made for {span(low, high)}"
        return None


class Saturation:
    """Warns once for each input, when all samples have been seen."""

    def __init__(self, model: Interface) -> None:
        self._columns, self._usages = model.columns, [_Usage(x) for x in model.inputs if x.calibrated]

    def add(self, sample: Mapping[str, Array]) -> None:
        for usage in self._usages:
            usage.add(sample[usage.port.name], self._columns)

    def warn(self, advice: str = "Are the samples prepared as for calibration?") -> None:
        for usage in self._usages:
            if problem := usage.problem():
                log.warning('input "%s": %s. %s', usage.port.name, problem, advice)

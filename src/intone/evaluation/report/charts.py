"""The geometry of the report's pictures, in SVG's units."""

import math
from dataclasses import dataclass

import numpy as np

from intone.evaluation.diagnosis import Diagnosis
from intone.evaluation.layer_errors import BINS, MARGIN_BINS, Histogram

WIDTH, HEIGHT = 1000, 220  # of the plot, within its axes
BAR_HEIGHT = 30  # of a histogram, in which a bin is 1 wide
RANGE = MARGIN_BINS, BINS, BINS + 2 * MARGIN_BINS  # where the chosen range starts, its width, and the whole

_LOWEST, _HIGHEST = -20, 80  # dB; the plot is for what is far from perfect
_TICK = 10


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    node: str
    sqnr: float


@dataclass(frozen=True)
class Plot:
    program: list[Point]
    own: list[Point]
    ticks: list[tuple[float, int]]  # the height of each line of the grid, and its dB


def along_the_network(found: Diagnosis) -> Plot:
    series = found.inside.sqnr, {layer.node: layer.own_sqnr for layer in found.layers}
    names = [name for name in found.nodes if any(name in points for points in series)]
    shown = np.clip([value for points in series for value in points.values()] or [0], _LOWEST, _HIGHEST)
    low = min(_TICK * math.floor(shown.min() / _TICK), _HIGHEST - _TICK)
    high = max(_TICK * math.ceil(shown.max() / _TICK), low + _TICK)

    def y(decibels: float) -> float:
        return round(HEIGHT * (high - min(max(decibels, low), high)) / (high - low), 1)

    program, local = (
        [
            Point(round(WIDTH * (i + 0.5) / len(names), 1), y(x[name]), name, x[name])
            for i, name in enumerate(names)
            if name in x
        ]
        for x in series
    )
    return Plot(program, local, [(y(tick), tick) for tick in range(low, high + 1, _TICK)])


def outline(histogram: Histogram) -> str:
    """A path around its bars, whose heights are logarithms, so that rare values show."""
    heights = np.log1p(histogram.counts)
    tops = BAR_HEIGHT * (1 - heights / heights.max())
    return f"M0 {BAR_HEIGHT}{''.join(f'V{top:.1f}h1' for top in tops)}V{BAR_HEIGHT}z"


def real_range(histogram: Histogram) -> str:
    """Of all its channels together."""
    qparams = histogram.qparams
    low, high = (qparams.encoding.decode(np.array(code)) for code in (qparams.low, qparams.high))
    return f"{low.min():.3g} to {high.max():.3g}"

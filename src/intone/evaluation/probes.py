"""The few samples on which every layer is measured, picked in one pass over all of them."""

import copy
import heapq
from collections.abc import Iterable, Iterator
from typing import Any

from intone.data import Sample
from intone.errors import IntoneError
from intone.evaluation.simulated import Simulated
from intone.model import Model
from intone.quantization.calibration.sample_set import scattered

_LEAST, _MOST = 8, 128
_WORK = 3e10  # in multiply-accumulates, of one pass over all of them
_PER_BYTE, _PER_NODE = 10, 2e6  # what writing a result and calling a node cost in float, in the same unit


def rereadable(source: Any) -> Any:
    """A generator's items are kept in memory, as copies, since it may fill one buffer again and again."""
    return list(map(copy.deepcopy, source)) if isinstance(source, Iterator) else source


def probe_count(model: Model, simulated: Simulated, wanted: int | None = None) -> int:
    """By default, as many as the model's size affords."""
    if wanted is None:
        cost = model.cost()
        once = cost.operations + _PER_BYTE * cost.bytes + _PER_NODE * len(simulated.graph.nodes)
        return max(_LEAST, min(int(_WORK / once), _MOST))
    if type(wanted) is not int or wanted < 1:
        raise IntoneError(f"probes cannot be {wanted!r}: it must be a number of samples, 1 or more.")
    return wanted


class Picker:
    def __init__(self, count: int) -> None:
        self._count, self._kept = count, list[tuple[float, int, Sample]]()

    def passing(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """The same samples."""
        for position, sample in enumerate(samples):
            push = heapq.heappush if len(self._kept) < self._count else heapq.heappushpop
            push(self._kept, (scattered(position), position, sample))
            yield sample

    def picked(self) -> list[Sample]:
        return [sample for _, _, sample in sorted(self._kept, key=lambda entry: entry[1])]


def pick(samples: Iterable[Sample], count: int) -> list[Sample]:
    picker = Picker(count)
    for _ in picker.passing(samples):
        pass
    return picker.picked()

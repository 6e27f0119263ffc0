"""The calibration samples, spooled to disk because they are read several times."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from intone.channels import Array
from intone.data import Sample, Spool
from intone.errors import IntoneError
from intone.frontend import Graph, Tensor

_CHUNK_ELEMENTS = 1 << 20  # of the largest tensor
_MOST_CHUNK_SAMPLES = 32
_SWEEP_SAMPLES = 128, 512  # the least and the most that a sweep wants
_SWEEP_ELEMENTS = 1 << 25  # of the largest tensor, up to which it takes more than the least
_PROBE_SAMPLES = 8, 128
_PROBE_ELEMENTS = 1 << 22


class SampleSet:
    def __init__(self, graph: Graph, samples: Iterable[Sample]) -> None:
        self._spools = {terminal.tensor: Spool(terminal.tensor.shape) for terminal in graph.inputs}
        self._largest = max(math.prod(tensor.shape) for tensor in graph.users)
        self._chunk = max(1, min(_CHUNK_ELEMENTS // self._largest, _MOST_CHUNK_SAMPLES))
        self.count, digest = 0, hashlib.sha256()
        try:
            for sample in samples:
                for terminal in graph.inputs:
                    array = sample.arrays[terminal.name].astype(np.float32)
                    self._spools[terminal.tensor].extend(array[None])
                    digest.update(array.tobytes())
                self.count += 1
            if not self.count:
                raise IntoneError("there are no calibration samples. About 100 typical inputs are enough.")
        except BaseException:
            self.close()
            raise
        self.digest = digest.hexdigest()

    @property
    def for_sweep(self) -> list[int]:
        """The samples of the methods that go layer by layer."""
        return self._evenly(_SWEEP_ELEMENTS, *_SWEEP_SAMPLES)

    @property
    def for_probes(self) -> list[int]:
        """The samples on which one plan is compared with another."""
        return self._evenly(_PROBE_ELEMENTS, *_PROBE_SAMPLES)

    def _evenly(self, elements: int, least: int, most: int) -> list[int]:
        """Spread over all samples, which may be sorted by class."""
        count = min(self.count, max(least, min(elements // self._largest, most)))
        return [index * self.count // count for index in range(count)]

    def parts(self, positions: Sequence[int]) -> list[Sequence[int]]:
        return [positions[start : start + self._chunk] for start in range(0, len(positions), self._chunk)]

    def take(self, positions: Sequence[int]) -> dict[Tensor, Array]:
        return {tensor: spool.take(positions) for tensor, spool in self._spools.items()}

    def chunks(self, positions: Sequence[int]) -> Iterator[dict[Tensor, Array]]:
        return map(self.take, self.parts(positions))

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()

"""The calibration samples, spooled to disk because they are read several times."""

import hashlib
import logging
import math
from collections.abc import Iterable, Iterator

import numpy as np

from intone.channels import Array
from intone.data import Sample, Spool
from intone.errors import IntoneError
from intone.frontend import Graph, Tensor

log = logging.getLogger(__name__)

_FEW_SAMPLES = 8
_CHUNK_ELEMENTS = 1 << 20  # of the largest tensor
_MOST_CHUNK_SAMPLES = 32
_SWEEP_SAMPLES = 128, 512  # the least and the most that a sweep wants
_SWEEP_ELEMENTS = 1 << 25  # of the largest tensor, up to which it takes more than the least
_PROBE_SAMPLES = 8, 128
_PROBE_ELEMENTS = 1 << 22


class SampleSet:
    """Samples go by their positions, in arrays."""

    def __init__(self, graph: Graph, samples: Iterable[Sample]) -> None:
        self._spools = {terminal.tensor: Spool(terminal.tensor.shape) for terminal in graph.inputs}
        self._largest = max(math.prod(tensor.shape) for tensor in graph.users)
        self._chunk = max(1, min(_CHUNK_ELEMENTS // self._largest, _MOST_CHUNK_SAMPLES))
        self.names: list[str] = []
        hashes = []
        try:
            for sample in samples:
                arrays = [sample.arrays[terminal.name].astype(np.float32) for terminal in graph.inputs]
                for spool, array in zip(self._spools.values(), arrays, strict=True):
                    spool.extend(array[None])
                hashes.append(hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest())
                self.names.append(sample.name)
            if not self.names:
                raise IntoneError("there are no calibration samples. About 100 typical inputs are enough.")
        except BaseException:
            self.close()
            raise
        self.count, self.digest = len(self.names), hashlib.sha256(b"".join(hashes)).hexdigest()
        if len(set(hashes)) < _FEW_SAMPLES:
            log.warning(
                "only %d of the calibration samples differ, so other inputs may be clipped, however well "
                "these come out. Give about 100 typical ones.",
                len(set(hashes)),
            )

    def for_sweep(self, positions: Array) -> Array:
        return self._evenly(positions, _SWEEP_ELEMENTS, *_SWEEP_SAMPLES)

    def for_probes(self, positions: Array) -> Array:
        return self._evenly(positions, _PROBE_ELEMENTS, *_PROBE_SAMPLES)

    def _evenly(self, positions: Array, elements: int, least: int, most: int) -> Array:
        """Spread over all, since they may be sorted by class."""
        count = min(len(positions), max(least, min(elements // self._largest, most)))
        return positions.take(np.arange(count) * len(positions) // count)

    def parts(self, positions: Array) -> list[Array]:
        return [positions[start : start + self._chunk] for start in range(0, len(positions), self._chunk)]

    def take(self, positions: Array) -> dict[Tensor, Array]:
        return {tensor: spool.take(positions) for tensor, spool in self._spools.items()}

    def chunks(self, positions: Array) -> Iterator[dict[Tensor, Array]]:
        return map(self.take, self.parts(positions))

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()

"""The calibration samples, spooled to disk because they are read several times."""

import collections
import hashlib
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.data import Sample, Spool
from intone.errors import IntoneError
from intone.graph import Graph, Tensor
from intone.graph.executor import Chunk, Extent
from intone.graph.input_roles import integer_limit
from intone.graph.padding import Padding
from intone.quantization.calibration.length_augmentation import splices
from intone.quantization.calibration.padding_mask import PaddingMask, chunk_of, without_padding

log = logging.getLogger(__name__)

_FEW_SAMPLES = 8
_CHUNK_ELEMENTS = 1 << 20  # of the largest tensor
_MOST_CHUNK_SAMPLES = 32
_SWEEP_SAMPLES = 128, 512  # the least and the most that a sweep wants
_SWEEP_ELEMENTS = 1 << 25  # of the largest tensor, up to which it takes more than the least
_PROBE_SAMPLES = 8, 128
_PROBE_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Part:
    """Samples that run as one chunk. They have the same lengths, and equally many real positions."""

    positions: Array
    lengths: Mapping[str, int]
    reals: Sequence[tuple[Padding, Array]]  # [samples, count]: the positions that are no padding

    @property
    def extent(self) -> Extent:
        return Extent(len(self.positions), self.lengths)

    def real(self, tensor: Tensor, chunk: Array) -> Array:
        """Without the padding."""
        return without_padding(tensor, chunk, self.reals)

    def real_shape(self, tensor: Tensor) -> tuple[int, ...]:
        """Of what `real` gives."""
        counts = {axis: picks.shape[1] for own, picks in self.reals for axis in own.axes.get(tensor, ())}
        sizes = (counts.get(axis, size) for axis, size in enumerate(dims.resolve(tensor.shape, self.lengths)))
        return (len(self.positions), *sizes)


class SampleSet:
    """Samples go by their positions, in arrays."""

    def __init__(self, graph: Graph, samples: Iterable[Sample]) -> None:
        self._spools = {terminal.tensor: Spool() for terminal in graph.inputs}
        self._real = PaddingMask(graph)
        self.paddings = self._real.paddings
        self._lengths: list[Mapping[str, int]] = []
        self._reals: list[list[Array]] = []
        self.names: list[str] = []
        hashes, limits = [], _integer_limits(graph)
        try:
            for sample in samples:
                _check_ranges(sample, limits)
                chunk = chunk_of(graph, sample)
                data = [repr(sorted(sample.lengths.items())).encode(), *(x.tobytes() for x in chunk.values())]
                hashes.append(hashlib.sha256(b"".join(data)).digest())
                self._append(sample.name, chunk, sample.lengths)
            if not self.names:
                raise IntoneError("there are no calibration samples. About 100 typical inputs are enough.")
            self.given = len(self.names)  # the others are spliced from these
            longest = {name: max(own[name] for own in self._lengths) for name in self._lengths[0]}
            for lengths, pieces in splices(graph, self.given, self._without_padding):
                name = f"a splice of the length {' by '.join(map(str, lengths.values()))}"
                self._append(name, {tensor: x[None] for tensor, x in pieces.items()}, lengths)
        except BaseException:
            self.close()
            raise
        self._largest = max(math.prod(dims.resolve(tensor.shape, longest)) for tensor in graph.users)
        self._chunk = max(1, min(_CHUNK_ELEMENTS // self._largest, _MOST_CHUNK_SAMPLES))
        self.count, self.digest = len(self.names), hashlib.sha256(b"".join(hashes)).hexdigest()
        if len(set(hashes)) < _FEW_SAMPLES:
            log.warning(
                "only %d of the calibration samples differ, so other inputs may be clipped, however well "
                "these come out. Give about 100 typical ones.",
                len(set(hashes)),
            )

    def _append(self, name: str, chunk: Chunk, lengths: Mapping[str, int]) -> None:
        for tensor, spool in self._spools.items():
            spool.append(chunk[tensor])
        self.names.append(name)
        self._lengths.append(lengths)
        self._reals.append(self._real.of(chunk, lengths))

    def _without_padding(self, position: int) -> dict[Tensor, Array]:
        part = self.part([position])
        whole = {tensor: x[0] for tensor, x in self.take(part).items()}
        real = {tensor: part.real(tensor, x[None])[0] for tensor, x in whole.items()}
        cut = [real[x].size < whole[x].size for x in whole if not dims.is_fixed(x.shape)]
        return real if all(cut) else whole

    def for_sweep(self, positions: Array) -> Array:
        return self._evenly(positions, _SWEEP_ELEMENTS, *_SWEEP_SAMPLES)

    def for_probes(self, positions: Array) -> Array:
        return self._evenly(positions, _PROBE_ELEMENTS, *_PROBE_SAMPLES)

    def _evenly(self, positions: Array, elements: int, least: int, most: int) -> Array:
        """Spread over all, since they may be sorted by class. Every splice is taken."""
        given, spliced = positions[positions < self.given], positions[positions >= self.given]
        count = min(len(given), max(least, min(elements // self._largest, most)))
        return np.append(given.take(np.arange(count) * len(given) // max(count, 1)), spliced)

    def parts(self, positions: Array) -> list[Part]:
        alike = collections.defaultdict(list)
        for position in positions.tolist():
            alike[
                position < self.given, *self._lengths[position].values(), *map(len, self._reals[position])
            ].append(position)
        return [
            self.part(group[start : start + self._chunk])
            for group in alike.values()
            for start in range(0, len(group), self._chunk)
        ]

    def part(self, positions: Sequence[int]) -> Part:
        picks = map(np.stack, zip(*(self._reals[position] for position in positions), strict=True))
        return Part(
            np.array(positions), self._lengths[positions[0]], list(zip(self.paddings, picks, strict=True))
        )

    def take(self, part: Part) -> dict[Tensor, Array]:
        return {x: np.concatenate([spool[i] for i in part.positions]) for x, spool in self._spools.items()}

    def chunks(self, positions: Array) -> Iterator[tuple[Part, dict[Tensor, Array]]]:
        return ((part, self.take(part)) for part in self.parts(positions))

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()


def _integer_limits(graph: Graph) -> dict[str, tuple[int, str]]:
    integers = (x for x in graph.inputs if x.tensor in graph.integers)
    return {x.name: limit for x in integers if (limit := integer_limit(graph, x.tensor))}


def _check_ranges(sample: Sample, limits: Mapping[str, tuple[int, str]]) -> None:
    for name, (most, role) in limits.items():
        values = sample.arrays[name]
        for wrong in values[(values < 0) | (values > most)][:1]:
            raise IntoneError(
                f'{sample.name}: input "{name}" holds {wrong}, but it is {role}, from 0 to {most}. '
                "Check that the samples come from this model's tokenizer."
            )

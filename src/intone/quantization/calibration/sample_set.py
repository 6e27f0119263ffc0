"""The calibration samples, spooled to disk because they are read several times."""

import collections
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.data import Sample, Spool
from intone.errors import IntoneError
from intone.graph import Graph, Tensor
from intone.graph.executor import Chunk
from intone.graph.input_roles import integer_limit
from intone.graph.padding import Padding
from intone.quantization.calibration.length_augmentation import splices
from intone.quantization.calibration.padding_mask import PaddingMask, Part, chunk_of

_CHUNK_ELEMENTS = 1 << 20  # of the largest tensor
_MOST_CHUNK_SAMPLES = 32
_SWEEP_SAMPLES = 128, 512  # the least and the most that a sweep wants
_SWEEP_ELEMENTS = 1 << 25  # of the largest tensor, up to which it takes more than the least
_SWEEP_WORK, _FEWEST_SWEPT = 2e11, 48  # multiply-accumulates, beyond which it takes fewer than the least
_HELD_OUT, _ENOUGH_TO_HOLD_OUT = 1 / 8, 32  # these count for ranges, and check the rest
_SPLICES, _HELD_OUT_SPLICES = 48, 32
_GOLDEN = (5**0.5 - 1) / 2
_PROBE_SAMPLES = 8, 128  # on which each layer is measured
_PROBE_ELEMENTS = 1 << 22


class SampleSet:
    """Samples go by their positions, in arrays."""

    def __init__(self, graph: Graph, samples: Iterable[Sample], augments: bool = True) -> None:
        self._inputs = graph.inputs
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
            longest = {name: max(lengths[name] for lengths in self._lengths) for name in self._lengths[0]}
            self.typical_lengths = sorted(self._lengths, key=lambda x: math.prod(x.values()))[self.given // 2]
            given = np.arange(self.given)
            self.held_out = given[(scattered(given) < _HELD_OUT) & (self.given >= _ENOUGH_TO_HOLD_OUT)]
            if augments:
                self._splice(graph, _SPLICES, np.setdiff1d(given, self.held_out))
                self.held_out = np.append(
                    self.held_out, self._splice(graph, _HELD_OUT_SPLICES, self.held_out)
                )
        except BaseException:
            self.close()
            raise
        self._largest = max(math.prod(dims.resolve(tensor.shape, longest)) for tensor in graph.users)
        # Padding is not counted, since it adds nothing to a fit.
        typical = self.part([self._lengths.index(self.typical_lengths)])
        self._work = 1 + sum(
            x.work * math.prod(typical.real_shape(x.output)) // math.prod(x.output.largest)
            for x in graph.nodes
        )
        self._chunk = max(1, min(_CHUNK_ELEMENTS // self._largest, _MOST_CHUNK_SAMPLES))
        self.count, self.digest = len(self.names), hashlib.sha256(b"".join(hashes)).hexdigest()
        self.distinct = len(set(hashes))
        self.probe_count = int(np.clip(_PROBE_ELEMENTS // self._largest, *_PROBE_SAMPLES))

    def _append(self, name: str, chunk: Chunk, lengths: Mapping[str, int]) -> None:
        for tensor, spool in self._spools.items():
            spool.append(chunk[tensor])
        self.names.append(name)
        self._lengths.append(lengths)
        self._reals.append(self._real.of(chunk, lengths))

    def _splice(self, graph: Graph, count: int, sources: Array) -> Array:
        """Appends them, and gives their positions."""
        first = len(self.names)
        for lengths, pieces in splices(graph, count, sources, self._without_padding) if len(sources) else ():
            name = f"a splice of the length {' by '.join(map(str, lengths.values()))}"
            self._append(name, {tensor: x[None] for tensor, x in pieces.items()}, lengths)
        return np.arange(first, len(self.names))

    def _without_padding(self, position: int) -> dict[Tensor, Array]:
        part = self.part([position])
        whole = {tensor: x[0] for tensor, x in self.take(part).items()}
        real = {tensor: part.real(tensor, x[None])[0] for tensor, x in whole.items()}
        cut = [real[x].size < whole[x].size for x in whole if not dims.is_fixed(x.shape)]
        return real if all(cut) else whole

    def for_sweep(self, positions: Array) -> Array:
        """Those of them that weights and biases are fitted to."""
        positions = np.setdiff1d(positions, self.held_out)
        given, spliced = positions[positions < self.given], positions[positions >= self.given]
        wanted = np.clip(_SWEEP_ELEMENTS // self._largest, *_SWEEP_SAMPLES)
        return np.append(
            evenly(given, int(min(wanted, max(_SWEEP_WORK // self._work, _FEWEST_SWEPT)))), spliced
        )

    def ends_in(self, padding: Padding) -> bool:
        """Whether it is only ever at a sample's end. A mask with holes hides tokens, and does not pad."""
        reals = (x[self.paddings.index(padding)] for x in self._reals[: self.given])
        return all(real[-1] == len(real) - 1 for real in reals)

    def sample(self, position: int) -> Sample:
        lengths = self._lengths[position]
        arrays = {
            x.name: self._spools[x.tensor][position].reshape(dims.resolve(x.shape, lengths)).astype(x.dtype)
            for x in self._inputs
        }
        return Sample(self.names[position], arrays, None, lengths)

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


def evenly(positions: Array, count: int) -> Array:
    """Up to so many. They are spread over all, since those may be sorted by class."""
    count = min(count, len(positions))
    return positions.take(np.arange(count) * len(positions) // max(count, 1))


def scattered(position: Any) -> Any:
    """From 0 to 1. The positions under any limit lie evenly among the rest, with no period."""
    return (position + 1) * _GOLDEN % 1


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

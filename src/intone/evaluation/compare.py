"""Comparing the real integer program with the original on samples."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intone.core.channels import Array
from intone.core.parallel import in_order
from intone.core.progress import track
from intone.core.system import available_cores
from intone.data import Sample
from intone.errors import IntoneError, naming
from intone.evaluation.clipping import Saturation
from intone.evaluation.float_tail import Tail
from intone.evaluation.metrics import Fidelity, fidelity_of
from intone.evaluation.samples import Described, labelled_samples
from intone.evaluation.tasks.judge import Judge
from intone.evaluation.tasks.kinds import Judging
from intone.importers.onnx.model import read_model
from intone.model import Model
from intone.model.ports import meant
from intone.quantization.exact_import import reference_of
from intone.quantization.original import source_of
from intone.quantization.reference import Original
from intone.quantization.verification import Compared
from intone.runtime import Session

_TASK_SAMPLES = 16  # a cluster's scheduler takes a millisecond for each task

_Outputs = dict[str, Array]


def evaluate(
    model: Model,
    against: Path,
    source: Any,
    threads: int | None = None,
    executor: Executor | None = None,
    tail: Path | None = None,
    saturate: bool = False,
    judging: Judging | None = None,
) -> Fidelity:
    joined = Tail(model, read_model(tail)) if tail else None
    samples = samples_of(model, source, joined)
    judge = Judge(model, source, judging or Judging(), joined)
    compared = compare(model, against, samples, threads, executor, joined, saturate)
    fidelity = judge.scored(fidelity_of(joined or model, judge.passing(compared)))
    return dataclasses.replace(fidelity, reference=reference_of(against))


def samples_of(model: Model, source: Any, end: Described | None = None) -> Iterator[Sample]:
    """At least one."""
    samples = labelled_samples(model, source, end)
    first = next(samples, None)
    if first is None:
        raise IntoneError(f"{source} holds no samples.")
    yield first
    yield from samples


def compare(
    model: Model,
    against: Path,
    samples: Iterable[Sample],
    threads: int | None = None,
    executor: Executor | None = None,
    tail: Tail | None = None,
    saturate: bool = True,
) -> Iterator[Compared]:
    """A diagnosis goes on past samples that are clipped, and warns of them.

    An executor's workers run many tasks at once, so each takes one thread unless `threads` says more.
    """
    threads = threads if threads is not None else 1 if executor else available_cores()
    original = Original(model, source_of(model, against), threads)
    tails = (tail, _original_tail(model, against, tail)) if tail else None
    sent, kept = itertools.tee(track(samples, "Evaluating"))
    groups = iter(lambda: list(itertools.islice(sent, _TASK_SAMPLES if executor else 1)), [])
    results = in_order(_Comparison(model, original, threads, tails, saturate), groups, executor)
    saturation, ports = Saturation(model), {port.name: port for port in (tail or model).outputs}
    for (expected, actual), sample in zip(itertools.chain.from_iterable(results), kept, strict=True):
        for name, array in expected.items():
            if not np.isfinite(ports[name].unmasked(array)).all():
                raise IntoneError(f'{sample.name}: {against} gives NaN or infinity for "{name}".')
        saturation.add(sample.arrays)
        yield Compared(sample, expected, actual)
    saturation.warn()


def _original_tail(model: Model, against: Path, given: Tail) -> Tail:
    """The rest of the original itself, so that a tail that was edited, or is another model's, shows."""
    whole = read_model(against)
    if (names := [port.name for port in given.outputs]) != whole.outputs:
        raise IntoneError(f"the tail is not that of {against}: it gives {names}, not {whole.outputs}.")
    return Tail.of(model, whole)


@dataclass(frozen=True)
class _Comparison:
    model: Model
    original: Original
    threads: int
    tails: tuple[Tail, Tail] | None  # the user's, and the original's
    saturate: bool

    @functools.cached_property
    def _session(self) -> Session:
        return Session(self.model, self.threads, saturate=self.saturate)

    def __call__(self, samples: Sequence[Sample]) -> list[tuple[_Outputs, _Outputs]]:
        return list(map(self._outputs, samples))

    def _outputs(self, sample: Sample) -> tuple[_Outputs, _Outputs]:
        """The original's, and the program's."""
        original = self.original
        with naming(sample.name):
            actual = self._session.run(sample.arrays)
        expected = original.run(sample)
        if self.tails is None:
            expected, actual = (meant(self.model.outputs, x) for x in (expected, actual))
            return original.without_padding(sample, expected), original.without_padding(sample, actual)
        with naming(sample.name):
            theirs, ours = (
                self.tails[1].run(sample.arrays, expected),
                self.tails[0].run(sample.arrays, actual),
            )
        return original.without_padding(sample, theirs, expected), original.without_padding(
            sample, ours, actual
        )

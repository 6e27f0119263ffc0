"""Comparing the real integer program with the original on samples."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from intone.analysis.fidelity import Compared, Fidelity, fidelity_of
from intone.analysis.original import Original
from intone.analysis.running import run_sample
from intone.analysis.samples import labelled_samples
from intone.analysis.saturation import Saturation
from intone.data import Sample
from intone.errors import IntoneError
from intone.model import Model
from intone.progress import track
from intone.runtime import Session


def evaluate(model: Model, against: Path, source: Any, threads: int | None = None) -> Fidelity:
    return fidelity_of(model, compare(model, against, samples_of(model, source), threads))


def samples_of(model: Model, source: Any) -> Iterator[Sample]:
    """At least one."""
    samples = labelled_samples(model, source)
    first = next(samples, None)
    if first is None:
        raise IntoneError(f"{source} holds no samples.")
    yield first
    yield from samples


def compare(
    model: Model, against: Path, samples: Iterable[Sample], threads: int | None = None
) -> Iterator[Compared]:
    session, saturation = Session(model, threads), Saturation(model)
    original = Original(model, against, session.threads)
    for sample in track(samples, "Evaluating"):
        actual = original.without_padding(sample, run_sample(session, sample))
        expected = original.without_padding(sample, original.run(sample))
        for name, array in expected.items():
            if not np.isfinite(array).all():
                raise IntoneError(f'{sample.name}: {against} gives NaN or infinity for "{name}".')
        saturation.add(sample.arrays)
        yield Compared(sample, expected, actual)
    saturation.warn()

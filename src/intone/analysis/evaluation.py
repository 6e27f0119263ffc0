"""Comparing the real integer program with the original on samples."""

from pathlib import Path
from typing import Any

import numpy as np

from intone.analysis.fidelity import Fidelity, Meter
from intone.analysis.original import Original
from intone.analysis.running import run_sample
from intone.analysis.samples import labelled_samples
from intone.analysis.saturation import Saturation
from intone.errors import IntoneError
from intone.model import Model
from intone.progress import track
from intone.runtime import Session


def evaluate(model: Model, against: Path, source: Any, threads: int | None = None) -> Fidelity:
    session, meter = Session(model, threads), Meter(model)
    original = Original(model, against, session.threads)
    saturation = Saturation(model)
    for sample in track(labelled_samples(model, source), "Evaluating"):
        actual = original.without_padding(sample, run_sample(session, sample))
        expected = original.without_padding(sample, original.run(sample))
        for name, array in expected.items():
            if not np.isfinite(array).all():
                raise IntoneError(f'{sample.name}: {against} gives NaN or infinity for "{name}".')
        meter.add(expected, actual, sample.label)
        saturation.add(sample.arrays)
    result = meter.result()
    if not result.samples:
        raise IntoneError(f"{source} holds no samples.")
    saturation.warn()
    return result

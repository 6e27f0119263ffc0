"""Comparing the real integer program with the original on samples."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from intone.analysis.fidelity import Fidelity, Meter
from intone.analysis.original import Original
from intone.analysis.samples import labelled_samples
from intone.errors import IntoneError
from intone.model import Model
from intone.progress import track
from intone.runtime import Session

log = logging.getLogger(__name__)

_SUSPECT_SATURATION = 0.02  # calibration clips far less


def evaluate(model: Model, against: Path, source: Any, threads: int | None = None) -> Fidelity:
    session, meter = Session(model, threads), Meter(model)
    original = Original(model, against, session.threads)
    seen, saturated = Counter[str](), Counter[str]()
    for sample in track(labelled_samples(model, source), "Evaluating"):
        expected, actual = original.run(sample.arrays), session.run(sample.arrays)
        for name, array in expected.items():
            if array.size != actual[name].size or not np.isfinite(array).all():
                raise IntoneError(
                    f'{sample.name}: {against} gives NaN, infinity or another shape for "{name}".'
                )
        meter.add(expected, actual, sample.label)
        for port in model.inputs:
            own = model.program.inputs[port.name].range
            codes = sample.arrays[port.name] / port.encoding.scale + port.encoding.zero_point
            seen[port.name] += codes.size
            saturated[port.name] += int(((codes < own.least - 1) | (codes > own.most + 1)).sum())
    result = meter.result()
    if not result.samples:
        raise IntoneError(f"{source} holds no samples.")
    for name, count in saturated.items():
        if count > _SUSPECT_SATURATION * seen[name]:
            log.warning(
                'input "%s": %.0f%% of the values saturate. Are the samples prepared as for calibration?',
                *(name, 100 * count / seen[name]),
            )
    return result

"""Running a model on files."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from intone.analysis.samples import class_count, read_samples
from intone.analysis.saturation import Saturation
from intone.channels import Array
from intone.errors import IntoneError
from intone.files import replacing
from intone.model import Model
from intone.runtime import Session

_TOP = 5


@dataclass(frozen=True)
class Result:
    sample: str
    outputs: dict[str, Array]
    top: list[tuple[int, str, float]]  # of a classifier: each class's number, name and score


def run_files(session: Session, paths: Sequence[Path]) -> Iterator[Result]:
    model = session.model
    count, saturation = class_count(model), Saturation(model)
    names = model.classes if len(model.classes) == count else [""] * (count or 0)
    for path in paths:
        empty = True
        for sample in read_samples(model, path):
            outputs, empty = session.run(sample.arrays), False
            saturation.add(sample.arrays)
            scores = outputs[model.outputs[0].name].ravel()
            best = np.argsort(-scores, kind="stable")[:_TOP].tolist() if count else []
            yield Result(
                sample.name, outputs, [(index, names[index], float(scores[index])) for index in best]
            )
        if empty:
            raise IntoneError(f"{path} holds no samples.")
    saturation.warn()


def save_outputs(model: Model, results: Sequence[Result], path: Path) -> None:
    """One array for each output: a batch, or a stack where the model has no batch axis."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for port in model.outputs:
            rows = [result.outputs[port.name] for result in results]
            if port.batch_axis is not None:
                array = np.concatenate(rows, port.batch_axis)
            else:
                array = np.stack(rows) if len(rows) > 1 else rows[0]
            with archive.open(
                f"{port.name}.npy", "w", force_zip64=True
            ) as member:  # savez reserves some names
                np.save(member, array)

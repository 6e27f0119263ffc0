"""Running a model on files."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from intone import dims
from intone.analysis.samples import class_count, read_samples
from intone.analysis.saturation import Saturation
from intone.channels import Array
from intone.data import Sample
from intone.errors import IntoneError
from intone.files import replacing
from intone.model import Model, Port
from intone.runtime import Session

_TOP = 5


@dataclass(frozen=True)
class Result:
    sample: str
    outputs: dict[str, Array]
    top: list[tuple[int, str, float]]  # of a classifier: each class's number, name and score


def run_sample(session: Session, sample: Sample) -> dict[str, Array]:
    try:
        return session.run(sample.arrays)
    except IntoneError as error:
        raise IntoneError(f"{sample.name}: {error}") from None


def run_files(session: Session, paths: Sequence[Path]) -> Iterator[Result]:
    model = session.model
    count, saturation = class_count(model), Saturation(model)
    names = model.classes if len(model.classes) == count else [""] * (count or 0)
    for path in paths:
        empty = True
        for sample in read_samples(model, path):
            outputs, empty = run_sample(session, sample), False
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
    """One array for each output, and one with each sample's length along each of their open dimensions."""
    arrays: dict[str, Array] = {}
    for port in model.outputs:
        rows = [result.outputs[port.name] for result in results]
        arrays[port.name] = _joined(port, rows)
        lengths = [dims.lengths_in(port.shape, row.shape) for row in rows]
        for symbol in lengths[0]:
            arrays.setdefault(f"{symbol}.lengths", np.array([own[symbol] for own in lengths]))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:  # savez reserves some names
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _joined(port: Port, rows: Sequence[Array]) -> Array:
    """A batch, or a stack where the model has no batch axis. Zeros fill up the shorter samples."""
    if not dims.is_fixed(port.shape):
        longest = np.max([row.shape for row in rows], axis=0)
        rows = [np.pad(row, [(0, missing) for missing in longest - row.shape]) for row in rows]
    if port.batch_axis is not None:
        return np.concatenate(rows, port.batch_axis)
    return np.stack(rows) if len(rows) > 1 else rows[0]

"""Writing a run's outputs to a file."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from intone.cli.raw import as_bytes
from intone.cli.running import Result
from intone.core import dims
from intone.core.channels import Array
from intone.core.files import replacing
from intone.evaluation.samples import Described
from intone.model import Port


def save_raw(outputs: Iterable[Mapping[str, Array]], path: Path) -> None:
    with replacing(path) as file:
        file.writelines(map(as_bytes, outputs))


def save_outputs(model: Described, results: Sequence[Result], path: Path) -> None:
    """One array for each output, and one with each sample's length along each of their open dimensions."""
    arrays: dict[str, Array] = {}
    for port in (port for port in model.outputs if not port.is_count):
        rows = [result.outputs[port.name] for result in results]
        arrays[port.name] = _joined(port, rows)
        if port.trim:
            arrays[port.trim.count] = np.array([row.shape[port.trim.axis] for row in rows])
        for symbol in dims.symbols_in(port.shape):
            arrays[f"{symbol.name}.lengths"] = np.array([result.lengths[symbol.name] for result in results])
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:  # savez reserves some names
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)


def _joined(port: Port, rows: Sequence[Array]) -> Array:
    """A batch, or a stack where the model has no batch axis. Zeros fill up the shorter samples."""
    if port.trim or not dims.is_fixed(port.shape):
        longest = np.max([row.shape for row in rows], axis=0)
        rows = [np.pad(row, [(0, missing) for missing in longest - row.shape]) for row in rows]
    if port.batch_axis is not None:
        return np.concatenate(rows, port.batch_axis)
    return np.stack(rows) if len(rows) > 1 else rows[0]

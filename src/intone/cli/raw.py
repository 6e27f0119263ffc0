"""Codes as the flat little-endian buffers of the C interface."""

import bisect
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.errors import IntoneError
from intone.model import Interface
from intone.model.summary import Codes


def as_bytes(codes: Mapping[str, Array]) -> bytes:
    """One sample's buffers, one after the other."""
    return b"".join(x.astype(x.dtype.newbyteorder("<"), copy=False).tobytes() for x in codes.values())


@dataclass(frozen=True)
class Digest:
    """SHA-256 of the model's file, and of all samples' buffers in turn."""

    model: str
    inputs: str
    outputs: str


class Hasher:
    def __init__(self, model_file: Path) -> None:
        with model_file.open("rb") as file:
            self._model = hashlib.file_digest(file, "sha256").hexdigest()
        self._inputs, self._outputs = hashlib.sha256(), hashlib.sha256()

    def add(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        self._inputs.update(as_bytes(inputs))
        self._outputs.update(as_bytes(outputs))

    def result(self) -> Digest:
        return Digest(self._model, self._inputs.hexdigest(), self._outputs.hexdigest())


def read_raw(model: Interface, paths: Sequence[Path]) -> Iterator[tuple[str, dict[str, Array]]]:
    """Each sample's name and codes, from one file for each input. Further files are further samples."""
    names = list(model.summary.inputs)
    if not names or len(paths) % len(names):
        listed = ", ".join(f'"{name}"' for name in names)
        raise IntoneError(f"--raw takes one file for each input, in this order: {listed}. Got {len(paths)}.")
    for start in range(0, len(paths), len(names)):
        yield from _samples(model, paths[start : start + len(names)])


def _samples(model: Interface, paths: Sequence[Path]) -> Iterator[tuple[str, dict[str, Array]]]:
    """Where all shapes are fixed, the files may hold several samples. Else their sizes give the lengths."""
    values, contents = list(model.summary.inputs.values()), list(map(_read, paths))
    lengths = _lengths(values, [len(data) for data in contents])
    count = 1 if lengths else max(1, len(contents[0]) // _bytes(values[0], lengths))
    arrays = {}
    for port, value, path, data in zip(model.inputs, values, paths, contents, strict=True):
        shape = dims.resolve(port.as_codes().shape, lengths)
        size = _bytes(value, lengths)
        if len(data) != count * size:
            others = ", and every file as many samples" if len(paths) > 1 else ""
            raise IntoneError(
                f'{path} has {len(data):,} bytes, but input "{port.name}" takes {size:,} for each sample '
                f"({value.dtype} {list(shape)}){others}."
            )
        arrays[port.name] = np.frombuffer(data, np.dtype(value.dtype).newbyteorder("<")).reshape(
            count, *shape
        )
    for index in range(count):
        name = f"{paths[0]}[{index}]" if count > 1 else str(paths[0])
        yield name, {key: np.asarray(array[index]) for key, array in arrays.items()}


def _bytes(codes: Codes, lengths: Mapping[str, int]) -> int:
    return math.prod(dims.resolve(codes.shape, lengths)) * np.dtype(codes.dtype).itemsize


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise IntoneError(f"cannot read {path}: {error.strerror}.") from None


def _lengths(values: Sequence[Codes], sizes: Sequence[int]) -> dict[str, int]:
    """Each from the size of an input in which it is the only unknown: the least that is large enough."""
    lengths: dict[str, int] = {}
    bounds = [{x.name: x for x in dims.symbols_in(value.shape)} for value in values]
    for value, size, symbols in list(zip(values, sizes, bounds, strict=True)) * len(values):
        if len(unknown := symbols.keys() - lengths.keys()) == 1:
            symbol = unknown.pop()

            def size_at(length: int, value: Codes = value, symbol: str = symbol) -> int:
                return _bytes(value, {**lengths, symbol: length})

            least, bound = symbols[symbol].least, symbols[symbol].bound
            lengths[symbol] = least + bisect.bisect_left(range(least, bound), size, key=size_at)
    for symbol in (symbol for symbols in bounds for symbol in symbols if symbol not in lengths):
        raise IntoneError(f'the sizes of raw files do not show the length "{symbol}". Use an .npz file.')
    return lengths

"""Arrays in .npy and .npz files. Large ones are read row by row, and pickles never."""

import csv
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from intone.core.channels import Array
from intone.core.files import reading
from intone.errors import IntoneError

_Opener = Callable[[], AbstractContextManager[IO[bytes]]]
_DAMAGE = ValueError, EOFError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error, csv.Error


def reading_data(where: str) -> AbstractContextManager[None]:
    problem = f"{where} is damaged or of another format"
    return reading(where, _DAMAGE, lambda error: IntoneError(f"{problem} ({error}). Save it again."))


class StoredArray:
    """An array in NumPy's format, of which only the header has been read."""

    def __init__(self, where: str, opener: _Opener) -> None:
        self._where, self._open = where, opener
        with reading_data(where), opener() as file:
            self.shape, self._column_major, self.dtype = self._header(file)
        if self.dtype.hasobject:
            raise IntoneError(
                f"{where} holds pickled objects, which are never loaded. Save arrays of numbers."
            )

    @staticmethod
    def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        first = npy.read_magic(file) == (1, 0)
        return npy.read_array_header_1_0(file) if first else npy.read_array_header_2_0(file)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        with reading_data(self._where), self._open() as file:
            return np.asarray(npy.read_array(file, allow_pickle=False), dtype)

    def __iter__(self) -> Iterator[Array]:
        if self._column_major:
            yield from np.asarray(self)
            return
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        with reading_data(self._where), self._open() as file:
            self._header(file)
            for _ in range(self.shape[0]):
                yield np.frombuffer(file.read(size), self.dtype).reshape(self.shape[1:])


def read_npy(path: Path) -> StoredArray:
    return StoredArray(str(path), lambda: path.open("rb"))


def read_npz(path: Path) -> dict[str, StoredArray]:
    def opener(member: str) -> _Opener:
        @contextmanager
        def open_member() -> Iterator[IO[bytes]]:
            with zipfile.ZipFile(path) as archive, archive.open(member) as file:
                yield file

        return open_member

    with reading_data(str(path)), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        is_torch = any(name.endswith("data.pkl") for name in archive.namelist())
    if is_torch:
        raise IntoneError(f"{path} is from torch.save, a pickle, which is never loaded. Use numpy.savez.")
    return {name.removesuffix(".npy"): StoredArray(f"{name} in {path}", opener(name)) for name in members}

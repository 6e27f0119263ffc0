"""Arrays kept on disk, so that they can be read again without staying in memory."""

import tempfile
from typing import Any

import numpy as np

from intone.core.channels import Array
from intone.errors import IntoneError


class Spool:
    """A list of arrays in a nameless temporary file, which goes when this is closed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._entries: list[tuple[int, tuple[int, ...], np.dtype[Any]]] = []
        self._end = 0

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, array: Array) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        try:
            self._file.seek(self._end)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            folder = tempfile.gettempdir()
            raise IntoneError(
                f"cannot write to {folder}: {error.strerror}. Set TMPDIR to a larger disk."
            ) from None
        self._entries.append((self._end, array.shape, array.dtype))
        self._end += array.nbytes

    def __getitem__(self, position: int) -> Array:
        start, shape, dtype = self._entries[position]
        array = np.empty(shape, dtype)
        self._file.seek(start)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array

    def clear(self) -> None:
        self._entries, self._end = [], 0

    def close(self) -> None:
        self._file.close()

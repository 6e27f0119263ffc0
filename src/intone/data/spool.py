"""Arrays kept on disk, so that they can be read again without staying in memory."""

import math
import tempfile

import numpy as np

from intone.channels import Array
from intone.errors import IntoneError


class Spool:
    """Samples of one shape and dtype in a nameless temporary file, which goes when this is closed."""

    def __init__(self, shape: tuple[int, ...], dtype: str = "float32") -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._bytes = math.prod(shape) * self._dtype.itemsize
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.count = 0

    def extend(self, samples: Array) -> None:
        """`samples` has one more axis, in front."""
        data = np.ascontiguousarray(samples, self._dtype).reshape(-1).view(np.uint8).data
        try:
            self._file.seek(self.count * self._bytes)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            folder = tempfile.gettempdir()
            raise IntoneError(
                f"cannot write to {folder}: {error.strerror}. Set TMPDIR to a larger disk."
            ) from None
        self.count += len(samples)

    def take(self, positions: Array) -> Array:
        samples = np.empty((len(positions), *self._shape), self._dtype)
        for row, position in zip(samples.reshape(len(positions), -1), positions, strict=True):
            self._file.seek(int(position) * self._bytes)
            self._file.readinto(row.view(np.uint8).data)
        return samples

    def close(self) -> None:
        self._file.close()

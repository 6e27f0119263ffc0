"""Arrays as the initializers of C. They are numbers, not bytes, so the byte order does not matter."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from intone.codegen.scalars import literal
from intone.core.channels import Array

# C99 promises no larger object than this. Beyond it, bytes are written as a string, which compilers
# read many times faster than a list, and in a fraction of the memory.
_LONGEST_LIST = 65_535
_STRING_LINE = 1024
_LINES_AT_ONCE = 1024
_OCTAL = np.array([f"\\{byte:03o}" for byte in range(256)], "S4")


@dataclass(frozen=True)
class Initializer:
    array: Array

    @property
    def ctype(self) -> str:
        return f"{self.array.dtype.name}_t"

    @property
    def is_string(self) -> bool:
        return self.array.itemsize == 1 and self.array.size > _LONGEST_LIST

    @property
    def nbytes(self) -> int:
        return self.array.nbytes + 1 if self.is_string else self.array.nbytes  # a string ends with a zero

    def lines(self) -> Iterator[str]:
        flat = np.ascontiguousarray(self.array).reshape(-1)
        width = _STRING_LINE if self.is_string else {1: 20, 2: 14, 4: 8, 8: 3}[flat.itemsize]
        for start in range(0, flat.size, width * _LINES_AT_ONCE):
            part = flat[start : start + width * _LINES_AT_ONCE]
            if self.is_string:
                text = _OCTAL[part.view(np.uint8)].tobytes().decode()
                yield from (f'"{text[at : at + 4 * width]}"' for at in range(0, len(text), 4 * width))
            else:
                words = list(map(_spelled(flat), part.tolist()))
                yield from (", ".join(words[at : at + width]) + "," for at in range(0, len(words), width))


def _spelled(array: Array) -> Callable[[int], str]:
    if array.itemsize < 8:
        return str
    return literal if array.dtype.kind == "i" else "UINT64_C({:#x})".format

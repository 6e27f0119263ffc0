"""Blocks of memory for kernels."""

import numpy as np

from intone.core.channels import Array
from intone.core.system import anonymous_pages, prefer_large_pages
from intone.errors import IntoneError

ALIGNMENT = 64  # a cache line, and the widest vector
_LARGE_PAGE = 2 << 20


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def aligned_bytes(size: int) -> Array:
    """Zeros, which take memory only once they are used. Large blocks ask the system for large pages."""
    boundary = _LARGE_PAGE if size >= _LARGE_PAGE else ALIGNMENT
    try:
        pages = anonymous_pages(size + 2 * boundary)
    except (OSError, OverflowError):
        raise IntoneError(
            f"the model needs {size} bytes of memory, which this machine cannot give."
        ) from None
    block = np.frombuffer(pages, np.uint8)
    start = -block.ctypes.data % boundary
    if boundary == _LARGE_PAGE:
        prefer_large_pages(pages, start, size - size % boundary)
    return block[start:]

"""Placing activations in one arena, by lifetime."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

ALIGNMENT = 64  # a cache line, and the widest vector

Key = TypeVar("Key", bound=Hashable)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int  # the kernel that writes it
    last: int  # the last kernel that reads it


def place(buffers: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Offsets and the arena's size. The largest buffer goes first, each into the lowest gap that is free."""
    offsets: dict[Key, int] = {}
    taken: list[tuple[int, int, Lifetime]] = []
    for key, life in sorted(buffers.items(), key=lambda item: -item[1].size):
        offset = 0
        for start, end in sorted(
            (s, e) for s, e, t in taken if t.first <= life.last and life.first <= t.last
        ):
            if offset + life.size <= start:
                break
            offset = max(offset, end)
        offsets[key] = offset
        taken.append((offset, offset + aligned(life.size), life))
    return offsets, max((end for _, end, _ in taken), default=0)

"""What an export reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Figures = Mapping[str, Mapping[str, str]]  # to write into a file, by the node of the original


@dataclass(frozen=True)
class Written:
    files: Sequence[str]
    target: str | None = None
    flash_bytes: int | None = None  # of constants; code comes on top
    arena_bytes: int | None = None
    ram_bytes: int | None = None  # in place: the arena, the inputs and the outputs together
    notes: Sequence[str] = ()

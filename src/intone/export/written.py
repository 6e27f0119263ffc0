"""What an export reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Figures = Mapping[str, Mapping[str, str]]  # to write into a file, by the node of the original


@dataclass(frozen=True)
class Footprint:
    """Of a build by the bundled compiler."""

    core: str
    flags: str
    code_bytes: int
    constant_bytes: int
    stack_bytes: int  # along the deepest chain of calls
    helpers: Sequence[str]  # what it calls of the compiler's library, whose code and stack come on top


@dataclass(frozen=True)
class Written:
    files: Sequence[str]
    target: str | None = None
    flash_bytes: int | None = None  # of constants; code comes on top
    arena_bytes: int | None = None
    ram_bytes: int | None = None  # in place: the arena, the inputs and the outputs together
    footprint: Footprint | None = None
    notes: Sequence[str] = ()

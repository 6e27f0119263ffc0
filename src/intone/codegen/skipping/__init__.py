"""Leaving out rows that no output depends on. No bit changes, and none of this is in the `.intone` file."""

from intone.codegen.skipping.dead_rows import without_dead_rows
from intone.codegen.skipping.padding import TOKENS, Mask, without_padding
from intone.ir import Program

__all__ = ["TOKENS", "Mask", "trimmed", "without_dead_rows", "without_padding"]


def trimmed(program: Program) -> tuple[Program, Mask | None]:
    return without_padding(without_dead_rows(program))

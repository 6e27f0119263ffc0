"""Leaving out rows that no output depends on. No bit changes, and none of this is in the `.intone` file."""

from intone.codegen.skipping.dead_rows import without_dead_rows
from intone.codegen.skipping.padding import TOKENS, Mask, without_padding

__all__ = ["TOKENS", "Mask", "without_dead_rows", "without_padding"]

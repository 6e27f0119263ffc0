"""Progress bars on stderr, where that is a terminal, and the command line's status between them."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO, TypeVar

T = TypeVar("T")


class StatusLine:
    """A word that stands until the next output. Whoever prints must `erase` it first."""

    def __init__(self) -> None:
        self._terminal: TextIO | None = None
        self._shown = ""

    @contextmanager
    def enabled(self, wanted: bool) -> Iterator[None]:
        self._terminal = sys.stderr if wanted and _is_terminal() else None
        try:
            yield
        finally:
            self.erase()
            self._terminal = None

    def show(self, word: str) -> None:
        self._draw(f"{word}...")

    def erase(self) -> None:
        self._draw("")

    @contextmanager
    def during(self, word: str) -> Iterator[None]:
        self.show(word)
        yield
        self.show("Working")

    def _draw(self, line: str) -> None:
        """Spaces and a return are all that every console knows."""
        # A bar has the line to itself, and stands in for stderr while it lasts.
        if self._terminal and self._terminal is sys.stderr and line != self._shown:
            print(line.ljust(len(self._shown)), end="\r", file=self._terminal, flush=True)
            self._shown = line


status = StatusLine()


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    return _with_bar(steps, description, total) if _is_terminal() else steps


def _with_bar(steps: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    from rich import progress
    from rich.console import Console

    status.erase()
    yield from progress.track(steps, description, total=total, console=Console(stderr=True), transient=True)
    status.show("Working")


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()

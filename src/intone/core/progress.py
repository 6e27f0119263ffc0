"""Progress bars on stderr, where that is a terminal."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    if sys.stderr is None or not sys.stderr.isatty():
        return steps
    from rich import progress
    from rich.console import Console

    return progress.track(steps, description, total=total, console=Console(stderr=True), transient=True)

"""Checking the choice of threads, backend and target."""

import os
from numbers import Integral
from typing import Literal

from intone.codegen import Target
from intone.core.system import available_cores
from intone.errors import IntoneError
from intone.model import Model
from intone.runtime.processor import pick_target

Backend = Literal["native", "reference"]
_MOST_THREADS = 1024


def check_model(model: object, taker: str) -> None:
    if not isinstance(model, Model):
        raise IntoneError(f"{taker} takes a model, not a {type(model).__name__}. Get one from intone.load().")


def thread_count(threads: int | None) -> int:
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= _MOST_THREADS):
        raise IntoneError(f"threads cannot be {threads!r}: it must be a whole number, 1 to {_MOST_THREADS}.")
    return int(threads or available_cores())


def target_of(backend: Backend, target: str | None) -> Target | None:
    """None for the interpreter."""
    if backend not in ("native", "reference"):
        raise IntoneError(f"backend cannot be {backend!r}: it must be 'native' or 'reference'.")
    if backend == "reference":
        if target:
            raise IntoneError("the reference backend has no target. Leave one of the two out.")
        return None
    if os.name != "posix":
        raise IntoneError("the native backend needs a POSIX system. Use WSL, or backend='reference'.")
    return pick_target(target)

"""Checking the choice of model, threads, backend and target.

The code generator and the interpreter are imported here alone, and only for a model that is no bundle.
"""

import os
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, cast

from intone.core.channels import Array
from intone.core.system import available_cores
from intone.errors import IntoneError
from intone.model.interface import Interface
from intone.runtime.bundle import Bundle
from intone.runtime.native import Native

if TYPE_CHECKING:
    from intone.model import Model

Backend = Literal["native", "reference"]
_MOST_THREADS = 1024


def opened(model: object, taker: str) -> Interface:
    if isinstance(model, str | os.PathLike):
        return Bundle(model)
    if not isinstance(model, Interface):
        raise IntoneError(
            f"{taker} takes a model, not a {type(model).__name__}. "
            "Get one from intone.load(), or give the path of a bundle."
        )
    return model


def thread_count(threads: int | None) -> int:
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= _MOST_THREADS):
        raise IntoneError(f"threads cannot be {threads!r}: it must be a whole number, 1 to {_MOST_THREADS}.")
    return int(threads or available_cores())


def native_of(model: Interface, backend: Backend, target: str | None, threads: int) -> Native | None:
    """None for the interpreter."""
    if backend not in ("native", "reference"):
        raise IntoneError(f"backend cannot be {backend!r}: it must be 'native' or 'reference'.")
    if backend == "reference":
        if target:
            raise IntoneError("the reference backend has no target. Leave one of the two out.")
        if isinstance(model, Bundle):
            raise IntoneError("a bundle holds no program for the reference backend. Load the .intone file.")
        return None
    if isinstance(model, Bundle):
        return Native(model, model.artifact(target), threads)
    from intone.runtime.building import build

    return Native(model, build(cast("Model", model), target), threads)


def reference_run(model: Interface) -> Callable[[Mapping[str, Any]], dict[str, Array]]:
    from intone.runtime.reference import run_reference

    return partial(run_reference, cast("Model", model))


def reference_step(model: Interface) -> Callable[[list[Array], Array], None]:
    from intone.runtime.reference import ReferenceStep

    return ReferenceStep(cast("Model", model))

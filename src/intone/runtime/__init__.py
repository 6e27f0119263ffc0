"""Running a model or a bundle: compile, cache, load, threads."""

import importlib
from typing import TYPE_CHECKING, Any

from intone.runtime.generator import Generator
from intone.runtime.session import Session

if TYPE_CHECKING:
    from intone.runtime.processor import runnable_targets

__all__ = ["Generator", "Session", "runnable_targets"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """What needs the code generator waits for its first use, since running a bundle needs none."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("intone.runtime.processor"), name)

"""Compiles neural networks into integer programs that are proven not to overflow."""

import importlib
from typing import TYPE_CHECKING, Any

from intone.core.version import __version__ as __version__
from intone.errors import WHOLE, IntoneError, needing

if TYPE_CHECKING:
    from intone.analysis.digits import digits
    from intone.api import compile, evaluate, quantize, report, tune
    from intone.model import Model, load
    from intone.runtime import Generator, Session

__all__ = [
    "Generator",
    "IntoneError",
    "Model",
    "Session",
    "compile",
    "digits",
    "evaluate",
    "load",
    "quantize",
    "report",
    "tune",
]

_HOMES = {
    "Model": "model",
    "load": "model",
    "Session": "runtime",
    "Generator": "runtime",
    "digits": "analysis.digits",
}


def __getattr__(name: str) -> Any:
    """Imports wait for their first use, so that the command line can catch a Ctrl-C during them."""
    if name not in __all__:
        raise AttributeError(f"module 'intone' has no attribute {name!r}")
    with needing(f"intone.{name}", WHOLE):
        globals()[name] = getattr(importlib.import_module(f"intone.{_HOMES.get(name, 'api')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)

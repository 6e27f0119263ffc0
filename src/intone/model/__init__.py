"""A program with the encodings of its inputs and outputs, and the file that holds them."""

import importlib
from typing import TYPE_CHECKING, Any

from intone.model.interface import Interface
from intone.model.ports import Batch, Embedding, Port

if TYPE_CHECKING:
    from intone.model.cost import Cost
    from intone.model.model import Model, load

__all__ = ["Batch", "Cost", "Embedding", "Interface", "Model", "Port", "load"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """What needs the operators waits for its first use, since running a bundle needs none."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("intone.model.model"), name)

"""A bundle's description as JSON. A record names its class under "is", and has that class's fields."""

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from intone.core import dims
from intone.core.encoding import Encoding
from intone.core.guards import Guard
from intone.core.images import ImagePreparation
from intone.core.language import Language
from intone.model.ports import Embedding, Masked, Port, Trim
from intone.model.summary import Codes, Summary
from intone.runtime.artifact import Code, LongKernel


@dataclass(frozen=True)
class Manifest:
    systems: Mapping[str, tuple[str, ...]]  # each with its targets, slowest first
    code: Mapping[str, Code]  # by target
    summary: Summary
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    images: ImagePreparation | None
    classes: tuple[str, ...]
    columns: tuple[str, ...]
    sample_rate: int | None
    language: Language | None


RECORDS = (
    *(Manifest, Code, LongKernel, Summary, Codes, Guard),
    *(Port, Encoding, Trim, Masked, Embedding, ImagePreparation, Language),
)
_MAKERS: dict[str, Any] = {
    **{kind.__name__: kind for kind in RECORDS},
    "map": lambda items: dict(items),
    "real": lambda text: float(text),
    "symbol": dims.symbol,
    "size": lambda function, a, b: dims.FUNCTIONS[function](a, b),
}


def dumps(manifest: Manifest) -> bytes:
    return json.dumps(_plain(manifest), allow_nan=False).encode()


def loads(text: bytes) -> Manifest:
    manifest: Manifest = json.loads(text, object_hook=_restored)
    return manifest


def _plain(item: Any) -> Any:
    if isinstance(item, dims.Expr):
        return dims.fold(item, _plain, lambda f, a, b: {"is": "size", "function": f, "a": a, "b": b})
    if isinstance(item, dims.Symbol):
        return {"is": "symbol", **vars(item)}
    if isinstance(item, RECORDS):
        fields = {field.name: _plain(getattr(item, field.name)) for field in dataclasses.fields(item)}
        return {"is": type(item).__name__, **fields}
    if isinstance(item, Mapping):  # its keys may be any text, "is" too
        return {"is": "map", "items": _plain(list(item.items()))}
    if isinstance(item, np.ndarray | np.generic):
        return _plain(item.tolist())
    if isinstance(item, float) and not math.isfinite(item):
        return {"is": "real", "text": str(item)}
    return list(map(_plain, item)) if isinstance(item, tuple | list) else item


def _restored(record: dict[str, Any]) -> Any:
    return _MAKERS[record.pop("is")](**{name: _frozen(field) for name, field in record.items()})


def _frozen(item: Any) -> Any:
    return tuple(map(_frozen, item)) if isinstance(item, list) else item

"""Dataclasses to JSON and back. Reading checks everything against the declared types."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np

from intone.channels import Array, Ints, Reals
from intone.errors import VerificationError
from intone.ir import Interval
from intone.ir.value import fingerprint, require

_INT64 = np.iinfo(np.int64)


class Writer:
    """Collects arrays as tensors. JSON names them, or holds the number of a one-element array."""

    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}
        self._names: dict[Hashable, str] = {}

    def write(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return item.item() if item.shape == (1,) else self._tensor(item)
        if dataclasses.is_dataclass(item):
            pairs = ((field, getattr(item, field.name)) for field in dataclasses.fields(item))
            return {f.name: self.write(x) for f, x in pairs if isinstance(x, np.ndarray) or x != f.default}
        if isinstance(item, Mapping):
            return {key: self.write(value) for key, value in item.items()}
        if isinstance(item, tuple):
            return [self.write(element) for element in item]
        return item.item() if isinstance(item, np.generic) else item

    def _tensor(self, array: Array) -> str:
        if array.dtype.kind != "f":
            array = array.astype(Interval(array.min(), array.max()).dtype, copy=False)
        name = self._names.setdefault(fingerprint(array), f"t{len(self._names)}")
        self.tensors[name] = np.ascontiguousarray(array)
        return name


def read(kind: Any, item: Any, tensors: Mapping[str, Array]) -> Any:
    """`item` as a `kind`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return item
    if kind in (Ints, Reals):
        return _array(item, tensors, real=kind == Reals)
    if origin in (types.UnionType, typing.Union):
        for choice in arguments[:-1]:
            try:
                return read(choice, item, tensors)
            except VerificationError:
                continue
        return read(arguments[-1], item, tensors)
    if origin is tuple:
        require(isinstance(item, list), "a list is expected")
        return tuple(read(arguments[0], element, tensors) for element in item)
    if origin is Literal:
        require(item in arguments, f"one of {', '.join(arguments)} is expected")
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _record(kind, item, tensors)
    else:
        require(type(item) is kind, f"{kind.__name__} is expected, not {type(item).__name__}")
        require(kind is not int or _INT64.min <= item <= _INT64.max, "an integer does not fit 64 bits")
        require(kind is not float or math.isfinite(item), "a number is not finite")
    return item


def _array(item: Any, tensors: Mapping[str, Array], real: bool) -> Array:
    if not isinstance(item, str):
        return np.array([read(float if real else int, item, tensors)], np.float64 if real else np.int64)
    require(item in tensors, "a tensor is missing")
    array = tensors[item]
    require(array.size and array.ndim and (array.dtype.kind == "f") == real, "a tensor has the wrong type")
    return array


def _record(kind: type, item: Any, tensors: Mapping[str, Array]) -> Any:
    hints, required = _fields(kind)
    complete = isinstance(item, dict) and required <= item.keys() <= hints.keys()
    require(complete, f"a record of the kind {kind.__name__} has the wrong fields")
    return kind(**{name: read(hints[name], value, tensors) for name, value in item.items()})


@functools.cache
def _fields(kind: Any) -> tuple[dict[str, Any], set[str]]:
    """The type of each field, and the fields that have no default."""
    hints, fields = typing.get_type_hints(kind), dataclasses.fields(kind)
    return {f.name: hints[f.name] for f in fields}, {
        f.name for f in fields if f.default is dataclasses.MISSING
    }

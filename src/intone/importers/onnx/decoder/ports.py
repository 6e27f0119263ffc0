"""The inputs and outputs of a decoder, by which it is told from other models."""

import mmap
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
from onnx_ir import Value

from intone.core.channels import Array
from intone.core.system import mapped
from intone.errors import IntoneError
from intone.importers.onnx import limits

_FROM_AN_ENCODER = re.compile("encoder|cross", re.I)
_ROLES = re.compile("mask|pos|use_cache_branch", re.I)
_MOST_FIELDS = 4 * limits.MOST_NODES
_VARINT, _DELIMITED = 0, 2  # protobuf's wire types; a model and a graph have no others


def has_past(path: Path) -> bool:
    """Whether it takes integers and pairs of caches that grow, and gives those and one thing more."""
    with suppress(Exception):  # protobuf's own among them; the file's reader explains it
        graph = _only_ports(path)
        kinds = [x.type.tensor_type for x in graph.input]
        pasts = [x.shape.dim for x in kinds if onnx_ir.DataType(x.elem_type).is_floating_point()]
        return (
            0 < len(pasts) == len(graph.output) - 1 < len(kinds)
            and len(pasts) % 2 == 0
            and all(len(x) == 4 and x[1].dim_value > 0 >= x[2].dim_value and x[3].dim_value for x in pasts)
            and not any(_FROM_AN_ENCODER.search(str(x.name)) for x in graph.input)
        )
    return False


def _only_ports(path: Path) -> onnx.GraphProto:
    """Protobuf's own parser would read all the weights."""
    wanted = onnx.GraphProto.INPUT_FIELD_NUMBER, onnx.GraphProto.OUTPUT_FIELD_NUMBER
    graph = onnx.GraphProto()
    if path.is_file():  # a pipe can be read only once
        with path.open("rb") as file, mapped(file) as data:
            for _, start, stop in _fields(data, 0, len(data), (onnx.ModelProto.GRAPH_FIELD_NUMBER,)):
                for first, _, last in _fields(data, start, stop, wanted):
                    graph.MergeFromString(data[first:last])
    return graph


def _fields(data: mmap.mmap, place: int, stop: int, wanted: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Where each starts, where its content starts, and where it ends."""

    def varint() -> int:
        nonlocal place
        number = 0
        for shift in range(0, 70, 7):
            number |= (data[place] & 127) << shift
            if data[(place := place + 1) - 1] < 128:
                break
        return number

    for _ in range(_MOST_FIELDS):
        if (start := place) >= stop:
            return
        (field, wire), size = divmod(varint(), 8), varint()
        if wire not in (_VARINT, _DELIMITED) or not field:
            raise ValueError
        if wire == _DELIMITED:
            if field in wanted:
                yield start, place, place + size
            place += size


class Ports:
    def __init__(self, graph: onnx_ir.Graph) -> None:
        self._inputs = list(graph.inputs)
        self.pasts = [x for x in graph.inputs if x.dtype and x.dtype.is_floating_point()]
        rest = [x for x in graph.inputs if x not in self.pasts and not _ROLES.search(str(x.name))]
        if len(rest) != 1:
            names = ", ".join(f'"{x.name}"' for x in graph.inputs if x not in self.pasts)
            raise UnfitError(
                f'beside its past it takes {names}, and not just tokens, a "mask" and "positions"'
            )
        (self.ids,) = rest
        self.takes_one_token = self.ids.shape is not None and self.ids.shape[-1] == 1

    def feed(self, ids: Array, seen: int, pasts: Mapping[Value, Array]) -> dict[str, Array]:
        """For tokens after `seen` others. A past that is not given is zeros."""

        def of(x: Value) -> Array:
            assert x.dtype is not None
            name, kind = str(x.name).lower(), x.dtype.numpy()
            if x in self.pasts:
                heads, size = heads_of(x)
                return np.asarray(pasts[x], kind) if x in pasts else np.zeros((1, heads, seen, size), kind)
            if x is self.ids:
                row = ids
            elif "mask" in name:
                row = np.ones(seen + len(ids))
            else:
                row = seen + np.arange(len(ids)) if "pos" in name else np.array([seen > 0])
            return row.astype(kind) if x.shape is not None and len(x.shape) == 1 else row.astype(kind)[None]

        return {str(x.name): of(x) for x in self._inputs}


def heads_of(past: Value) -> tuple[int, int]:
    """Their number and their size."""
    assert past.shape is not None
    _, heads, _, size = past.shape
    assert isinstance(heads, int) and isinstance(size, int)
    return heads, size


class UnfitError(IntoneError):
    """Says how a model differs from those that a `Decoder` describes."""

"""The .intone file. docs/file-format.md describes it."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.numpy

from intone.channels import Array
from intone.errors import IntoneError, VerificationError
from intone.files import PathLike
from intone.ir import Operator, Origin, Program, Value, ops
from intone.ir.value import require
from intone.model import schema
from intone.model.packing import Packed, pack
from intone.model.ports import Port
from intone.options import ImagePreparation

VERSION = 1
MOST_VALUES = 200_000
MOST_FILE_BYTES = 4 << 30
MOST_PACKED_ELEMENTS = 1 << 31  # of all packed constants together

_KEY = "intone"
_TENSOR_TYPES = {"U8", "I8", "U16", "I16", "I32", "I64", "F64"}


class Contents(NamedTuple):
    program: Program
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    images: ImagePreparation | None
    classes: tuple[str, ...]


@dataclass(frozen=True)
class _Step:
    op: str
    attributes: Any
    origin: Origin
    inputs: tuple[int, ...] = ()
    packed: Packed | None = None  # stands in for a constant's attributes


@dataclass(frozen=True)
class _Body:
    """The attributes of a scan."""

    values: tuple[_Step, ...]
    results: tuple[int, ...]
    reverse: bool = False


@dataclass(frozen=True)
class _Document:
    version: int
    values: tuple[_Step, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    results: tuple[int, ...]  # the value of each output
    images: ImagePreparation | None = None
    classes: tuple[str, ...] = ()


def dumps(contents: Contents) -> bytes:
    program = contents.program
    steps = _steps(program.values)
    results = tuple(map(program.values.index, program.outputs.values()))
    writer = schema.Writer()
    document = _Document(
        VERSION, steps, contents.inputs, contents.outputs, results, contents.images, contents.classes
    )
    return seal(writer.write(document), writer.tensors)


def _steps(values: Sequence[Value]) -> tuple[_Step, ...]:
    index, steps = {value: position for position, value in enumerate(values)}, []
    for value in values:
        op, sources = value.op, tuple(index[source] for source in value.inputs)
        packed = pack(op.data) if isinstance(op, ops.Constant) else None
        attributes = _Body(_steps(op.body), op.results, op.reverse) if isinstance(op, ops.Scan) else op
        steps.append(_Step(op.name, {} if packed else attributes, value.origin, sources, packed))
    return tuple(steps)


def seal(document: Mapping[str, Any], tensors: dict[str, Array]) -> bytes:
    """The bytes of a file, with its checksum."""
    text = _canonical({**document, "checksum": _checksum(document, tensors)})
    return safetensors.numpy.save(tensors, {_KEY: text})


def unseal(path: PathLike) -> tuple[dict[str, Any], dict[str, Array]]:
    """The JSON and the tensors of a file whose version is known and whose checksum holds."""
    with Path(path).open("rb") as handle:  # for the system's own word on a file that cannot be read
        require(handle.seek(0, 2) <= MOST_FILE_BYTES, f"it has over {MOST_FILE_BYTES} bytes")
    try:
        with safetensors.safe_open(path, "numpy") as stored:
            text, names = (stored.metadata() or {}).get(_KEY, ""), stored.keys()
            require(text, "it holds no intone program")
            known = all(stored.get_slice(name).get_dtype() in _TENSOR_TYPES for name in names)
            require(known, "a tensor has an unknown type")
            tensors = {name: stored.get_tensor(name) for name in names}
        document = json.loads(text)
    except (safetensors.SafetensorError, ValueError, RecursionError) as error:
        raise VerificationError(f"it is truncated, damaged or of another format ({error})") from None
    require(isinstance(document, dict), "it holds no intone program")
    intact = document.pop("checksum", None) == _checksum(document, tensors)
    require(intact, "its checksum is wrong, so it was altered or damaged")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise IntoneError(
            f"{path} has format version {version}; this intone reads {VERSION}. Upgrade intone."
        )
    require(version == VERSION, "its format version is unknown")
    return document, tensors


def read(path: PathLike) -> Contents:
    raw, tensors = unseal(path)
    listed = raw.get("values")
    require(
        isinstance(listed, list) and len(listed) <= MOST_VALUES, f"it must list 1 to {MOST_VALUES} values"
    )
    document: _Document = schema.read(_Document, raw, tensors)
    steps = [_with_body(step, tensors) for step in document.values]
    every = [*steps, *(x for step in steps if step.op == ops.Scan.name for x in step.attributes.values)]
    require(len(every) <= MOST_VALUES, f"it must list 1 to {MOST_VALUES} values")
    packed = sum(abs(math.prod(step.packed.shape)) for step in every if step.packed)
    require(packed <= MOST_PACKED_ELEMENTS, f"its packed constants have over {MOST_PACKED_ELEMENTS} elements")
    values = _values(steps, tensors)
    require(len(document.results) == len(document.outputs), "its outputs do not match its program")
    outputs = dict(
        zip((port.name for port in document.outputs), _pick(values, document.results), strict=True)
    )
    program = Program(tuple(values), outputs)
    return Contents(program, document.inputs, document.outputs, document.images, document.classes)


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except OSError as error:
        raise IntoneError(f"cannot read {path}: {error.strerror or error}.") from None
    except VerificationError as error:
        if Path(path).suffix.lower() == ".onnx":
            raise VerificationError(
                f"{path} is not a valid .intone file. Make one from ONNX with `intone quantize`."
            ) from None
        raise VerificationError(
            f"{path} is not a valid .intone file: {error}. "
            "Copy it again, or make it again with `intone quantize`."
        ) from None


def _with_body(step: _Step, tensors: Mapping[str, Array]) -> _Step:
    if step.op != ops.Scan.name:
        return step
    body: _Body = schema.read(_Body, step.attributes, tensors)
    require(all(own.op != ops.Scan.name for own in body.values), "a scan lies within another")
    return dataclasses.replace(step, attributes=body)


def _values(steps: Sequence[_Step], tensors: Mapping[str, Array]) -> list[Value]:
    values: list[Value] = []
    for step in steps:
        values.append(_value(step, values, tensors))
    return values


def _value(step: _Step, earlier: list[Value], tensors: Mapping[str, Array]) -> Value:
    require(step.op in ops.OPERATORS, f"it uses the unknown operator {step.op!r}, perhaps of a later intone")
    if step.packed:
        require(step.op == ops.Constant.name, "only a constant can be packed")
        op: Operator = ops.Constant(step.packed.unpack())
    elif isinstance(body := step.attributes, _Body):
        op = ops.Scan(tuple(_values(body.values, tensors)), body.results, body.reverse)
    else:
        op = schema.read(ops.OPERATORS[step.op], step.attributes, tensors)
    value = Value(op, *_pick(earlier, step.inputs), origin=step.origin)
    encoding, axes = step.origin.encoding, step.origin.axes
    described = encoding is None or encoding.describes(value.shape)
    require(described and (axes is None or sorted(axes) == list(range(value.rank))), "an origin is malformed")
    return value


def _pick(values: list[Value], positions: tuple[int, ...]) -> list[Value]:
    require(
        all(0 <= position < len(values) for position in positions), "a value is used before it is defined"
    )
    return [values[position] for position in positions]


def _canonical(document: Any) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"))


def _checksum(document: Mapping[str, Any], tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(_canonical(document).encode())
    for name, array in sorted(tensors.items()):
        digest.update(_canonical([name, array.dtype.name, array.shape]).encode())
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()

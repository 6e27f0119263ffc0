"""Between a model in memory and the records of its file."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from intone.core import dims
from intone.core.authorship import is_bundle, is_model
from intone.core.channels import Array
from intone.core.encoding import Encoding
from intone.core.files import PathLike
from intone.core.guards import Guard
from intone.core.images import ImagePreparation
from intone.core.language import Language
from intone.errors import IntoneError, VerificationError
from intone.ir import Interval, Origin, Program, Value, ops
from intone.ir.value import fingerprint, require
from intone.model import format as wire
from intone.model import migration
from intone.model.container import seal, unseal
from intone.model.packing import Packed, pack
from intone.model.ports import Embedding, Masked, Port, Trim

R = TypeVar("R", bound=wire.Record)

MOST_VALUES = 200_000
MOST_PACKED_ELEMENTS = 1 << 31  # of all packed constants together

_RECORDS: dict[type, type[wire.Record]] = {
    **{op: wire.ATTRIBUTES[name] for name, op in ops.OPERATORS.items()},
    Guard: wire.Guard,
    Encoding: wire.Encoding,
    Origin: wire.Origin,
    Packed: wire.Packed,
    ops.Window: wire.Window,
    ops.BlockWeights: wire.BlockWeights,
    Trim: wire.Trim,
    Port: wire.Port,
    ImagePreparation: wire.Images,
}
_CLASSES = {record: kind for kind, record in _RECORDS.items()}


class Contents(NamedTuple):
    program: Program
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    images: ImagePreparation | None
    classes: tuple[str, ...]
    columns: tuple[str, ...]
    plan: wire.Plan | None
    sample_rate: int | None = None
    language: Language | None = None


def dumps(contents: Contents) -> bytes:
    program, tensors, names = contents.program, dict[str, Array](), dict[Hashable, str]()

    def plain(item: Array | np.generic) -> Any:
        if isinstance(item, np.generic) or item.shape == (1,):
            return item.item()
        array = np.asarray(item)
        array = (
            array
            if array.dtype.kind == "f"
            else array.astype(Interval(array.min(), array.max()).dtype, copy=False)
        )
        name = names.setdefault(fingerprint(array), f"t{len(names)}")
        tensors[name] = np.ascontiguousarray(array)
        return name

    document = wire.Document(
        wire.VERSION,
        _listed(program.values),
        _written(contents.inputs),
        _written(contents.outputs),
        tuple(map(program.values.index, program.outputs.values())),
        _written(program.guards),
        _task(contents),
        contents.plan,
        dict(program.typical),
    )
    return seal(msgspec.to_builtins(document, enc_hook=plain), tensors)


def _task(contents: Contents) -> wire.Task:
    made = (
        wire.Embedding(y.name, y.embedding.pooling, y.embedding.normalize)
        for y in contents.outputs
        if y.embedding
    )
    cut = tuple(y.name for y in contents.outputs if y.is_cut)
    return wire.Task(
        _written(contents.images),
        contents.classes,
        contents.columns,
        next(made, None),
        cut,
        contents.sample_rate,
        _language_record(contents.language) if contents.language else None,
    )


def _language_record(language: Language) -> wire.Language:
    """As a tensor, the tokenizer's megabytes are not parsed with the program."""
    tokenizer = np.frombuffer(language.tokenizer.encode(), np.uint8).view(wire.IntArray)
    return wire.Language(
        tokenizer, language.end_tokens, language.chat_template, dict(language.special_tokens)
    )


def _language(record: wire.Language) -> Language:
    tokenizer = record.tokenizer.tobytes().decode(errors="replace")
    return Language(tokenizer, record.end_tokens, record.chat_template, record.special_tokens)


def _output(record: wire.Port, task: wire.Task) -> Port:
    made = task.embedding
    embedding = Embedding(made.pooling, made.normalize) if made and made.output == record.name else None
    port: Port = _restored(record)
    return dataclasses.replace(port, embedding=embedding, is_cut=record.name in task.cut)


def _listed(values: Sequence[Value]) -> tuple[wire.Value, ...]:
    index, records = {value: position for position, value in enumerate(values)}, []
    for value in values:
        op, sources = value.op, tuple(index[source] for source in value.inputs)
        packed = pack(op.data) if isinstance(op, ops.Constant) else None
        attributes = (
            wire.Scan(_listed(op.body), op.results, op.reverse) if isinstance(op, ops.Scan) else _written(op)
        )
        records.append(
            wire.Value(
                op.name, {} if packed else attributes, _written(value.origin), sources, _written(packed)
            )
        )
    return tuple(records)


def _written(item: Any) -> Any:
    if isinstance(item, Masked):  # JSON has no infinity
        return wire.Masked(
            item.code, item.real if math.isfinite(item.real) else "inf" if item.real > 0 else "-inf"
        )
    if record := _RECORDS.get(type(item)):
        fields = dataclasses.fields(item)[: len(record.__struct_fields__)]
        return record(*(_written(getattr(item, field.name)) for field in fields))
    if isinstance(item, dims.Expr):
        return dims.fold(item, _written, wire.Call)  # type: ignore[arg-type]
    if isinstance(item, dims.Symbol):
        return wire.Symbol(item.name, item.bound, item.least)
    return tuple(map(_written, item)) or () if isinstance(item, tuple) else item


def _restored(item: Any) -> Any:
    if isinstance(item, wire.Symbol):
        require(1 <= item.least <= item.bound, "a dimension has no length")
        return dims.symbol(item.symbol, item.bound, item.least)
    if isinstance(item, wire.Masked):
        return Masked(item.code, float(item.real))
    if isinstance(item, wire.Call):
        return dims.FUNCTIONS[item.function](_restored(item.a), _restored(item.b))
    if isinstance(item, wire.Record):
        return _CLASSES[type(item)](*map(_restored, msgspec.structs.astuple(item)))
    if isinstance(item, tuple):
        return tuple(map(_restored, item))
    return np.asarray(item) if isinstance(item, np.ndarray) else item


def read(path: PathLike) -> Contents:
    raw, tensors = unseal(path)
    listed = raw.get("values")
    require(
        isinstance(listed, list) and len(listed) <= MOST_VALUES, f"it must list 1 to {MOST_VALUES} values"
    )
    document = _parsed(wire.Document, migration.upgraded(raw), tensors)
    scans = (
        _parsed(wire.Scan, record.attributes, tensors)
        for record in document.values
        if record.op == ops.Scan.name
    )
    inner = [record for scan in scans for record in scan.values]
    require(all(record.op != ops.Scan.name for record in inner), "a scan lies within another")
    every = [*document.values, *inner]
    require(len(every) <= MOST_VALUES, f"it must list 1 to {MOST_VALUES} values")
    packed = sum(abs(math.prod(record.packed.shape)) for record in every if record.packed)
    require(packed <= MOST_PACKED_ELEMENTS, f"its packed constants have over {MOST_PACKED_ELEMENTS} elements")
    values = _values(document.values, tensors, document.version)
    require(len(document.results) == len(document.outputs), "its outputs do not match its program")
    names = (port.name for port in document.outputs)
    results = dict(zip(names, _pick(values, document.results), strict=True))
    program, task = (
        Program(tuple(values), results, _restored(document.guards), document.typical),
        document.task,
    )
    inputs = migration.upgraded_inputs(_restored(document.inputs), program, document.version)
    outputs = tuple(_output(record, task) for record in document.outputs)
    return Contents(
        program,
        inputs,
        outputs,
        _restored(task.images),
        task.classes,
        task.columns,
        document.plan,
        task.sample_rate,
        _language(task.language) if task.language else None,
    )


def _parsed(kind: type[R], item: Any, tensors: Mapping[str, Array]) -> R:
    try:
        return msgspec.convert(item, kind, dec_hook=functools.partial(_array, tensors))
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise VerificationError(f"a record is malformed ({error})") from None


def _array(tensors: Mapping[str, Array], kind: type[Array], item: Any) -> Array:
    is_real = kind is wire.RealArray
    if not isinstance(item, str):
        return np.array([msgspec.convert(item, wire.Real if is_real else wire.Int)]).view(kind)
    require(item in tensors, "a tensor is missing")
    array = tensors[item]
    require(array.size and array.ndim and (array.dtype.kind == "f") == is_real, "a tensor has the wrong type")
    return array.view(kind)


def invalid(path: PathLike, error: Exception) -> IntoneError:
    if is_bundle(Path(path)) and not is_model(Path(path)):
        return IntoneError(
            f"{path} is a bundle, which holds compiled code and no program. `intone run`, `intone generate`, "
            "Session and Generator take its path. All else needs the .intone file."
        )
    if not is_model(Path(path)):
        return IntoneError(
            f"{path} is another kind of file than .intone, and holds no intone program. "
            "Make one from an ONNX model with `intone quantize`."
        )
    return VerificationError(
        f"{path} is not a valid .intone file: {error}. "
        "Copy it again, or make it again with `intone quantize`."
    )


def _values(records: Sequence[wire.Value], tensors: Mapping[str, Array], version: int) -> list[Value]:
    values: list[Value] = []
    for entry in records:
        require(entry.op in ops.OPERATORS, f"it uses the unknown operator {entry.op!r}")
        if entry.packed:
            require(entry.op == ops.Constant.name, "only a constant can be packed")
            op: Any = ops.Constant(_restored(entry.packed).unpack())
        elif isinstance(record := _parsed(wire.ATTRIBUTES[entry.op], entry.attributes, tensors), wire.Scan):
            op = ops.Scan(tuple(_values(record.values, tensors, version)), record.results, record.reverse)
        else:
            op = _restored(record)
        inputs = _pick(values, entry.inputs)
        op = migration.upgraded_operator(op, inputs, version)
        values.append(value := Value(op, *inputs, origin=_restored(entry.origin)))
        encoding, axes = value.origin.encoding, value.origin.axes
        described = encoding is None or encoding.describes(value.shape)
        require(
            described and (axes is None or sorted(axes) == list(range(value.rank))), "an origin is malformed"
        )
    return values


def _pick(values: list[Value], positions: tuple[int, ...]) -> list[Value]:
    require(
        all(0 <= position < len(values) for position in positions), "a value is used before it is defined"
    )
    return [values[position] for position in positions]

"""Reads a .tflite file into plain records, and checks all that they state."""

import math
import re
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tflite
from numpy.typing import NDArray

from intone.core.files import PathLike, as_path, reading
from intone.core.tflite import Operator, Quantization, Tensor, TfliteModel
from intone.errors import IntoneError

__all__ = ["Operator", "Quantization", "Tensor", "TfliteModel", "is_tflite", "read_tflite"]

IDENTIFIER = b"TFL3"
MOST_FILE_BYTES = (2 << 30) - 1  # a flatbuffer's own
MOST_ELEMENTS = 1 << 30  # of a tensor, as in a program
MOST_OPERATORS = 20_000
MOST_TENSORS = 60_000
MOST_RANK = 8
# Tables may share vectors, so that a small file could stand for a huge model.
_MOST_SHARING = 16

# What the flatbuffers package raises for an offset or a length that leads out of the file.
_DAMAGE = (struct.error, TypeError, ValueError, OverflowError)


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)
_TYPES = {number: name.lower() for number, name in _names(tflite.TensorType).items()}
_ENUMS = {
    "padding": _names(tflite.Padding),
    "fused_activation_function": _names(tflite.ActivationFunctionType),
    "weights_format": _names(tflite.FullyConnectedOptionsWeightsFormat),
    "mode": _names(tflite.MirrorPadMode),
    **dict.fromkeys(
        ("output_type", "out_type", "in_data_type", "out_data_type", "quantized_bias_type"), _TYPES
    ),
}
_WITHOUT_ARRAYS = ("string", "resource", "variant")


class _DamageError(ValueError):
    """Says what is wrong with the file."""


def is_tflite(path: object) -> bool:
    """Whether a path names a .tflite file, by its suffix or by what it starts with."""
    if not isinstance(path, str | Path) and not hasattr(path, "__fspath__"):
        return False
    file = as_path(path)
    if file.suffix.lower() == ".tflite":
        return True
    try:
        if not file.is_file():  # reading from a pipe would take the bytes away
            return False
        with file.open("rb") as stream:
            return stream.read(8)[4:] == IDENTIFIER
    except OSError:
        return False


def read_tflite(path: PathLike) -> TfliteModel:
    path = as_path(path)

    def explain(error: Exception) -> IntoneError:
        what = error if isinstance(error, _DamageError) else "a part of it lies past its end"
        return IntoneError(f"{path} is not a valid .tflite file: {what}. Copy or convert it again.")

    with reading(path, _DAMAGE, explain):
        if path.exists() and not path.is_file():
            raise IntoneError(f"cannot read {path}: it is not a regular file. Give a .tflite file.")
        _check_limit(path, path.stat().st_size, MOST_FILE_BYTES, "bytes")
        content = path.read_bytes()
        if content[4:8] != IDENTIFIER:
            raise _DamageError(f"it lacks the identifier {IDENTIFIER.decode()}")
        return _Reader(path, content).model()


def _check_limit(path: Path, count: int, most: int, what: str) -> None:
    if count > most:
        raise IntoneError(
            f"{path} has {count:,} {what}, and intone's limit is {most:,}. If the file is not damaged, "
            "convert a smaller model, or a part."
        )


class _Reader:
    def __init__(self, path: Path, content: bytes) -> None:
        self._path = path
        self._content = content
        self._root = tflite.Model.GetRootAs(content)
        self._bytes_read = 0
        self._links = 0

    def model(self) -> TfliteModel:
        if self._root.Version() != 3:
            raise _DamageError(f"its schema has the version {self._root.Version()}, not 3")
        graph = _item(self._root.Subgraphs, self._root.SubgraphsLength(), 0, "subgraph")
        _check_limit(self._path, graph.TensorsLength(), MOST_TENSORS, "tensors")
        _check_limit(self._path, graph.OperatorsLength(), MOST_OPERATORS, "operators")
        tensors = tuple(self._tensor(graph.Tensors(i), i) for i in range(graph.TensorsLength()))
        model = TfliteModel(
            tensors,
            tuple(self._operator(graph.Operators(i), tensors) for i in range(graph.OperatorsLength())),
            self._listed(graph.InputsAsNumpy(), tensors),
            self._listed(graph.OutputsAsNumpy(), tensors),
        )
        _check_order(model)
        return model

    def _count(self, size: int) -> None:
        self._bytes_read += size
        most = _MOST_SHARING * len(self._content) + (1 << 20)
        _check_limit(self._path, self._bytes_read, most, "bytes once its shared parts are written out")

    def _vector(self, vector: Any) -> NDArray[Any]:
        """The generated accessors give 0 for a vector that is left out."""
        array = vector if isinstance(vector, np.ndarray) else np.zeros(0, np.int32)
        self._count(array.nbytes)
        return array

    def _integers(self, vector: Any) -> tuple[int, ...]:
        array = self._vector(vector)
        self._links += array.size
        _check_limit(self._path, self._links, 32 * MOST_TENSORS, "sizes and references to tensors")
        return tuple(array.tolist())

    def _text(self, text: bytes | None) -> str:
        self._count(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _listed(self, vector: Any, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(_item(tensors.__getitem__, len(tensors), i, "tensor") for i in self._integers(vector))

    def _tensor(self, table: Any, index: int) -> Tensor:
        name = self._text(table.Name()) or f"tensor_{index}"
        shape = self._integers(table.ShapeAsNumpy())
        _check_limit(self._path, len(shape), MOST_RANK, f'dimensions in the tensor "{name}"')
        if min(shape, default=0) < 0:
            raise _DamageError(f'the tensor "{name}" has the shape {list(shape)}')
        elements = math.prod(max(size, 1) for size in shape)
        _check_limit(self._path, elements, MOST_ELEMENTS, f'elements in the tensor "{name}"')
        signature = self._integers(table.ShapeSignatureAsNumpy())
        if len(signature) != len(shape):
            signature = shape
        signature = tuple(-1 if stated < 0 else size for stated, size in zip(signature, shape, strict=True))
        if table.Sparsity() is not None:
            raise IntoneError(
                f'{self._path}: the tensor "{name}" is stored sparse, which intone cannot read. '
                "Convert the model without the sparsity optimization."
            )
        dtype = _TYPES.get(table.Type(), f"type {table.Type()}")
        data = self._data(table.Buffer(), name, shape, dtype)
        quantization = self._quantization(table.Quantization(), name, shape)
        return Tensor(name, shape, signature, dtype, data, quantization, bool(table.IsVariable()))

    def _data(self, index: int, name: str, shape: tuple[int, ...], dtype: str) -> NDArray[Any] | None:
        if index == 0 and self._root.BuffersLength() == 0:
            return None
        buffer = _item(self._root.Buffers, self._root.BuffersLength(), index, "buffer")
        if buffer.Offset() > 1:  # the bytes follow the flatbuffer
            raw = self._vector(np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset()))
        else:
            raw = self._vector(buffer.DataAsNumpy())
        if raw.size == 0:
            return None
        if dtype in _WITHOUT_ARRAYS or dtype not in _TYPES.values():
            raise IntoneError(
                f'{self._path}: the constant "{name}" has the type {dtype}, which intone cannot read. '
                "Convert the model to float32, int8 or int16x8."
            )
        count = math.prod(shape)
        stored = np.dtype(
            {"int4": np.int8, "bool": np.uint8, "bfloat16": ml_dtypes.bfloat16}.get(dtype, dtype)
        )
        needed = (count + 1) // 2 if dtype == "int4" else count * stored.itemsize
        if raw.size != needed:
            raise _DamageError(f'the tensor "{name}" of {list(shape)} has {raw.size} bytes, not {needed}')
        data: NDArray[Any] = np.require(raw.view(stored), requirements="A")
        if dtype == "int4":
            data = np.stack([data << 4 >> 4, data >> 4], -1).ravel()[:count]
        elif dtype == "bool":
            data = data != 0
        data = data.reshape(shape)
        data.flags.writeable = False
        return data

    def _quantization(self, table: Any, name: str, shape: tuple[int, ...]) -> Quantization | None:
        if table is None:
            return None
        if table.DetailsType() != 0:
            raise IntoneError(
                f'{self._path}: the tensor "{name}" is quantized in blocks or in a custom way, which intone '
                "cannot read. Convert the model to float32, int8 or int16x8."
            )
        scale = self._vector(table.ScaleAsNumpy()).astype(np.float32)
        zero_point = self._vector(table.ZeroPointAsNumpy()).astype(np.int64)
        if scale.size == 0 or zero_point.size == 0:
            return None
        axis = table.QuantizedDimension() if scale.size > 1 and len(shape) > 1 else 0
        if scale.size > 1 and not (0 <= axis < len(shape) and shape[axis] == scale.size):
            raise _DamageError(
                f'the tensor "{name}" of {list(shape)} has {scale.size} scales along axis {axis}'
            )
        if zero_point.size not in (1, scale.size):
            raise _DamageError(
                f'the tensor "{name}" has {scale.size} scales and {zero_point.size} zero points'
            )
        if not (np.isfinite(scale).all() and scale.min() >= 0):
            raise _DamageError(f'the tensor "{name}" has a scale that is negative or not finite')
        if zero_point.min() < -(1 << 31) or zero_point.max() >= 1 << 31:
            raise _DamageError(f'the tensor "{name}" has a zero point of more than 32 bits')
        return Quantization(scale, np.broadcast_to(zero_point, scale.shape), axis)

    def _operator(self, table: Any, tensors: tuple[Tensor, ...]) -> Operator:
        code = _item(
            self._root.OperatorCodes, self._root.OperatorCodesLength(), table.OpcodeIndex(), "operator code"
        )
        name = _OPERATORS.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
        if name == "CUSTOM":
            name = f"CUSTOM:{self._text(code.CustomCode())}"
        inputs = tuple(
            None if i == -1 else _item(tensors.__getitem__, len(tensors), i, "tensor")
            for i in self._integers(table.InputsAsNumpy())
        )
        outputs = self._listed(table.OutputsAsNumpy(), tensors)
        intermediates = self._listed(table.IntermediatesAsNumpy(), tensors)
        return Operator(name, inputs, outputs, intermediates, self._options(table))

    def _options(self, operator: Any) -> dict[str, Any]:
        kind, place = _OPTIONS.get(operator.BuiltinOptionsType(), "NONE"), operator.BuiltinOptions()
        if kind == "NONE" or place is None:
            return {}
        table = getattr(tflite, kind)()
        table.Init(place.Bytes, place.Pos)
        options: dict[str, Any] = {}
        for accessor in _fields(vars(type(table))):
            field = re.sub(r"(?<=.)(?=[A-Z])", "_", accessor).lower()
            if hasattr(table, accessor + "AsNumpy"):
                options[field] = self._integers(getattr(table, accessor + "AsNumpy")())
                continue
            value = getattr(table, accessor)()
            if field in _ENUMS:
                value = _ENUMS[field].get(value, f"number {value}")
            options[field] = self._text(value) if isinstance(value, bytes) else value
        return options


def _fields(members: Iterable[str]) -> list[str]:
    """The accessors of a generated class that stand for its fields."""
    helpers = re.compile(r"_.*|Init|GetRootAs.*|.*(BufferHasIdentifier|AsNumpy|Length|IsNone)")
    return [name for name in members if not helpers.fullmatch(name)]


def _item(accessor: Callable[[int], Any], count: int, index: int, what: str) -> Any:
    if not 0 <= index < count:
        raise _DamageError(f"it refers to {what} {index}, and has {count}")
    return accessor(index)


def _check_order(model: TfliteModel) -> None:
    if not model.inputs or not model.outputs:
        raise _DamageError("it has no input, or no output")
    if len({tensor.name for tensor in model.inputs}) < len(model.inputs):
        raise _DamageError("two of its inputs have the same name")
    for tensor in model.inputs:
        if tensor.data is not None:
            raise _DamageError(f'the input "{tensor.name}" is a constant')
    # An empty constant has no bytes to tell it by.
    known = {
        *model.inputs,
        *(t for t in model.tensors if t.data is not None or t.is_variable or 0 in t.shape),
    }

    def check_known(tensors: Iterable[Tensor | None]) -> None:
        for tensor in tensors:
            if tensor is not None and tensor not in known:
                raise _DamageError(f'the tensor "{tensor.name}" is read, and nothing has computed it')

    for operator in model.operators:
        check_known(operator.inputs)
        for tensor in operator.outputs:
            if tensor in known and 0 not in tensor.shape:
                raise _DamageError(f'the tensor "{tensor.name}" gets a value twice')
            known.add(tensor)
    check_known(model.outputs)

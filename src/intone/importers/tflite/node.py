"""What an operator's translation works with: one TFLite operator, and the ONNX graph that it adds to."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir
from onnx_ir import Value

from intone.core.channels import Array
from intone.core.tflite import Operator, Tensor, TfliteModel
from intone.graph.ops import UnsupportedError
from intone.importers.onnx import limits

Given = Value | Array | Sequence[int] | float | None  # whole numbers are int64, and others float32

OPSET = 20
_CODES = ("int8", "uint8", "int16")
# Shapes are int32 in TFLite and int64 in ONNX, so only ports keep these types.
_WIDER = {"int32": "int64", "float16": "float32", "bfloat16": "float32", "float64": "float32"}
_TYPES = (*_CODES, *_WIDER, "int4", "int64", "float32", "bool")
CLIPS = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def is_coded(tensor: Tensor) -> bool:
    return tensor.quantization is not None and "int" in tensor.dtype


def working_type(tensor: Tensor) -> str:
    """The type that operators see it in."""
    return "float32" if is_coded(tensor) else _WIDER.get(tensor.dtype, tensor.dtype)


def onnx_type(dtype: str) -> onnx_ir.DataType:
    require(dtype in _TYPES, f"it is not supported for {dtype}")
    return onnx_ir.DataType[{"float32": "FLOAT", "float64": "DOUBLE"}.get(dtype, dtype.upper())]


def numbers_of(tensor: Tensor) -> Array:
    """Those that a constant stands for."""
    assert tensor.data is not None
    data, stated = tensor.data, tensor.quantization
    onnx_type(tensor.dtype)
    if stated and is_coded(tensor):
        shape = [-1 if axis == stated.axis else 1 for axis in range(data.ndim)]
        data = (data - stated.zero_point.reshape(shape)) * stated.scale.reshape(shape)
    return np.asarray(data, working_type(tensor))


class Names:
    """ONNX needs them distinct."""

    def __init__(self) -> None:
        self._taken, self._counts = set[str](), Counter[str]()

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name


class Translation:
    """The graph so far."""

    def __init__(self, original: TfliteModel) -> None:
        self.names, self.outputs = Names(), set(original.outputs)
        first = dict.fromkeys((*original.inputs, *original.outputs, *original.tensors))
        self.name_of = {tensor: self.names.fresh(tensor.name) for tensor in first}
        self.stored: dict[Tensor, Value] = {}  # under the file's names; codes where it has codes
        self.read: dict[tuple[Tensor, tuple[int, ...]], Value] = {}  # in their working types, by axis order
        self.aliases: dict[Tensor, Tensor] = {}  # the results of dequantizing constants
        self._bytes = 0

    def constant(self, data: Array, name: str) -> Value:
        self._bytes += data.nbytes
        limits.check_file_size(self._bytes)
        tensor = onnx_ir.tensor(np.array(data, order="C"), name=(name := self.names.fresh(name)))
        return onnx_ir.val(name, tensor.dtype, data.shape, const_value=tensor)


@dataclass(frozen=True)
class TfliteNode:
    """It reads codes as the reals that they stand for, and rounds results to the codes that the file has."""

    operator: Operator
    graph: Translation
    made: list[onnx_ir.Node] = field(default_factory=list)

    def option(self, name: str, default: Any = None) -> Any:
        found = self.operator.options.get(name, default)
        require(found is not None, f"it lacks the option {name}")
        return found

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] is not None

    def tensor(self, position: int) -> Tensor:
        tensor = self.operator.inputs[position] if self.has(position) else None
        if tensor is None:
            raise UnsupportedError(f"its input {position} is missing")
        return self.graph.aliases.get(tensor, tensor)

    def rank(self, position: int = 0) -> int:
        return len(self.tensor(position).shape)

    def numbers(self, position: int, what: str) -> Array:
        require(self.tensor(position).data is not None, f"its {what} must be constant")
        return numbers_of(self.tensor(position))

    def integers(self, position: int, what: str) -> list[int]:
        return [int(number) for number in self.numbers(position, what).ravel()]

    def input(self, position: int, order: Sequence[int] = ()) -> Value:
        """With its axes in that order, if one is given."""
        tensor = self.tensor(position)
        require(len(order) in (0, len(tensor.shape)), f"its input {position} must have {len(order)} axes")
        if (key := (tensor, tuple(order))) not in self.graph.read:
            self.graph.read[key] = (
                self._constant(tensor, order or range(len(tensor.shape)))
                if tensor.data is not None
                else self.transpose(self.input(position), order)
                if order
                else self._variable(tensor)
            )
        return self.graph.read[key]

    @property
    def inputs(self) -> list[Value]:
        return [self.input(position) for position in range(len(self.operator.inputs))]

    def _constant(self, tensor: Tensor, order: Sequence[int]) -> Value:
        assert tensor.data is not None
        stated = tensor.quantization
        if not (stated and tensor.data.dtype.name in _CODES and stated.scale.all()):
            return self.graph.constant(numbers_of(tensor).transpose(order), tensor.name)
        codes = self.graph.constant(tensor.data.transpose(order), tensor.name)
        axis = list(order).index(stated.axis) if order else 0
        return self.emit("DequantizeLinear", codes, *self._encoding(tensor), axis=axis)

    def _variable(self, tensor: Tensor) -> Value:
        require(not tensor.is_variable, "it reads a variable that lasts from one run to the next")
        if 0 in tensor.shape and tensor not in self.graph.stored:
            return self.graph.constant(np.zeros(tensor.shape, working_type(tensor)), tensor.name)
        if is_coded(tensor) and tensor.dtype == "int32":  # ONNX's quantizers end at 16 bits
            scale, zero_point = map(float, self._encoding(tensor))
            return self.emit(
                "Mul", self.emit("Sub", self.cast(self.graph.stored[tensor], "float32"), zero_point), scale
            )
        if is_coded(tensor):
            return self.emit("DequantizeLinear", self.graph.stored[tensor], *self._encoding(tensor))
        stored = self.graph.stored[tensor]
        return self.cast(stored, working_type(tensor)) if tensor.dtype in _WIDER else stored

    def _encoding(self, tensor: Tensor) -> tuple[Array, Array]:
        stated, dtype = tensor.quantization, "int8" if tensor.dtype == "int4" else tensor.dtype
        assert stated is not None
        require(dtype in (*_CODES, "int32"), f"it is not supported for codes of {dtype}")
        require(stated.scale.size == 1 or tensor.data is not None, "its activations have several scales")
        zero_point = stated.zero_point.astype(dtype)
        require((zero_point == stated.zero_point).all(), f"a zero point lies outside {dtype}")
        return stated.scale.squeeze(), zero_point.squeeze()

    def write(self, tensor: Tensor, y: Value) -> None:
        """Make `y`, which has the working type, the value of a result."""
        if is_coded(tensor) and tensor.dtype == "int32":
            scale, zero_point = map(float, self._encoding(tensor))
            y = self.cast(
                self.emit("Add", self.emit("Round", self.emit("Div", y, scale)), zero_point), "int32"
            )
        elif is_coded(tensor):
            y = self.emit("QuantizeLinear", y, *self._encoding(tensor))
        elif y.producer() not in self.made or y in map(self.graph.stored.get, self.operator.outputs):
            y = self.emit("Identity", y)
        if not is_coded(tensor):
            self.graph.read[tensor, ()], y.dtype = y, onnx_type(working_type(tensor))
            y = self.cast(y, tensor.dtype) if tensor.dtype in _WIDER and tensor in self.graph.outputs else y
        y.name, self.graph.stored[tensor] = self.graph.name_of[tensor], y

    def emit_all(self, op_type: str, count: int, *inputs: Given, **attributes: Any) -> list[Value]:
        name, schema = f"{self.operator.label}/{op_type}", onnx.defs.get_schema(op_type, OPSET)
        require(schema.min_input <= len(inputs) <= schema.max_input, "it has the wrong number of inputs")

        def value(x: Given) -> Value | None:
            if x is None or isinstance(x, Value):
                return x
            dtype = None if isinstance(x, np.ndarray) else np.float32 if isinstance(x, float) else np.int64
            return self.graph.constant(np.asarray(x, dtype), f"{name}/constant")

        outputs = [Value(name=self.graph.names.fresh(name)) for _ in range(count)]
        self.made.append(onnx_ir.node(op_type, list(map(value, inputs)), attributes, outputs=outputs))
        return outputs

    def emit(self, op_type: str, *inputs: Given, **attributes: Any) -> Value:
        return self.emit_all(op_type, 1, *inputs, **attributes)[0]

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.emit("Transpose", x, perm=list(order))

    def cast(self, x: Value, dtype: str) -> Value:
        return self.emit("Cast", x, to=int(onnx_type(dtype)))

    def like(self, number: float) -> Array:
        """In the type of its result."""
        return np.array(number, working_type(self.operator.outputs[0]))

    def activated(self, y: Value, name: str | None = None) -> Value:
        """By default with the activation that is fused into it."""
        name = name or self.option("fused_activation_function", "NONE")
        if name in CLIPS:
            return self.emit("Clip", y, *map(self.like, CLIPS[name]))
        require(name in ("NONE", "RELU"), f"its activation {name} is not supported")
        return y if name == "NONE" else self.emit("Relu", y)


Run = Callable[[TfliteNode], Value | list[Value]]
_R = TypeVar("_R", bound=Run)


@dataclass(frozen=True)
class Translator:
    run: Run
    limits: str  # what it refuses or does otherwise than TFLite, for docs/operators.md


TRANSLATORS: dict[str, Translator] = {}


def translates(*operators: str, limits: str = "") -> Callable[[_R], _R]:
    def register(run: _R) -> _R:
        TRANSLATORS.update(dict.fromkeys(operators, Translator(run, limits)))
        return run

    return register

"""What a rule works with: one operator of the file, and the means to make values for it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from intone.core import channels, dims, tflite
from intone.core.channels import Array
from intone.core.tflite import Tensor
from intone.errors import IntoneError
from intone.ir import Interval, Operator, Origin, Value, ops
from intone.lowering.tflite.fixed_point import rounded

QUANTIZED = ("int8", "int16")
INTEGERS = (*QUANTIZED, "int32")
_CODES = ("uint8", *INTEGERS)
_MOST_FOLDED = 1 << 20  # operations of a value on constants that is worked out at once
_ACTIVATIONS = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class RefusalError(IntoneError):
    """Says why an operator cannot be compiled. The walk names the operator."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise RefusalError(reason)


def require_int32(bounds: Interval, what: str) -> None:
    require(bounds.fits("int32"), f"{what} can wrap around in TFLite Micro's 32 bits")


def limits_of(dtype: str) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


@dataclass(frozen=True)
class Coding:
    """What a tensor's codes mean. Multipliers come from the scales in float64, as in TFLite Micro."""

    dtype: str
    scale: float
    zero_point: int

    @staticmethod
    def of(tensor: Tensor) -> "Coding":
        stated = tensor.quantization
        if stated is None or stated.scale.size > 1 or not stated.scale[0] or tensor.dtype not in _CODES:
            raise RefusalError(f'"{tensor.name}" needs integer codes with one scale that is not 0')
        coding = Coding(tensor.dtype, float(stated.scale[0]), int(stated.zero_point[0]))
        low, high = coding.limits
        require(low <= coding.zero_point <= high, f'the zero point of "{tensor.name}" is no {tensor.dtype}')
        return coding

    @property
    def limits(self) -> tuple[int, int]:
        return limits_of(self.dtype)

    def clamp(self, activation: str) -> tuple[int, int]:
        """The least and the greatest code after a ReLU of that name."""
        require(activation in _ACTIVATIONS, f"the fused activation {activation} is not supported")
        low, high = (
            limit if real is None else self.code(real)
            for real, limit in zip(_ACTIVATIONS[activation], self.limits, strict=True)
        )
        return low, high

    def code(self, real: float) -> int:
        return int(
            np.clip(rounded(np.float32(real) / np.float32(self.scale)) + self.zero_point, *self.limits)
        )


@dataclass(frozen=True)
class Layer:
    operator: tflite.Operator
    values: Mapping[Tensor, Value]  # every tensor that is computed before it

    @property
    def origin(self) -> Origin:
        return Origin(self.operator.label, self.operator.name)

    @property
    def output(self) -> Tensor:
        return self.operator.outputs[0]

    @property
    def result(self) -> Coding:
        return Coding.of(self.output)

    @property
    def clamp(self) -> tuple[int, int]:
        """Of the result, after the fused activation."""
        return self.result.clamp(self.option("fused_activation_function", "NONE"))

    def refuse_activation(self) -> None:
        require(
            self.option("fused_activation_function", "NONE") == "NONE", "it cannot have a fused activation"
        )

    def option(self, name: str, default: Any = 0) -> Any:
        value = self.operator.options.get(name, default)
        is_number = isinstance(value, int | float) and math.isfinite(value)
        require(isinstance(value, str) if isinstance(default, str) else is_number, f"its {name} is malformed")
        return value

    def optional(self, index: int) -> Tensor | None:
        return self.operator.inputs[index] if index < len(self.operator.inputs) else None

    def tensor(self, index: int) -> Tensor:
        tensor = self.optional(index)
        if tensor is None:
            raise RefusalError(f"its input {index} is missing")
        return tensor

    def coding(self, index: int) -> Coding:
        return Coding.of(self.tensor(index))

    def input(self, index: int, rank: int | None = None) -> Value:
        """A scalar has the shape [1]."""
        tensor = self.tensor(index)
        require(rank in (None, len(tensor.shape)), f'"{tensor.name}" must have {rank} dimensions')
        return self.values[tensor] if tensor in self.values else self.constant(self.data(index))

    def operand(self, index: int, rank: int | None = None) -> Value:
        """An input that has the result's type."""
        dtype = self.tensor(index).dtype
        require(dtype == self.output.dtype, f"it cannot make {self.output.dtype} of {dtype}")
        return self.input(index, rank)

    def data(self, index: int) -> Array:
        tensor = self.tensor(index)
        data = ops.data_of(self.values[tensor]) if tensor in self.values else tensor.data
        if data is None or data.dtype.kind not in "iu":
            raise RefusalError(f'"{tensor.name}" must be constant integers')
        return data.reshape(tensor.shape)

    def integers(self, index: int, count: int | None = None) -> list[int]:
        tensor = self.tensor(index)
        size = dims.capacity(tensor.shape)
        require(count in (None, size), f'"{tensor.name}" must hold {count} numbers')
        return [] if size == 0 else list(map(int, self.data(index).ravel()))

    def expect(self, shape: Sequence[Any]) -> None:
        """To be called before any array is made whose size the options decide."""
        stated = self.output.shape
        require(tuple(shape) == stated, f"it gives {list(shape)}, and the file says {list(stated)}")

    def constant(self, numbers: ArrayLike, rank: int = 1) -> Value:
        return ops.constant(numbers, rank, self.origin)

    def apply(self, op: Operator, *inputs: Value | ArrayLike) -> Value:
        """Numbers become constants of the values' rank. What depends on constants alone becomes one."""
        rank = max(x.rank for x in inputs if isinstance(x, Value))
        sources = [x if isinstance(x, Value) else self.constant(x, rank) for x in inputs]
        value = Value(op, *sources, origin=self.origin)
        known = [data for data in map(ops.data_of, sources) if data is not None]
        if len(known) < len(sources) or value.cost > _MOST_FOLDED:
            return value
        wide = known if isinstance(op, ops.Movement) else [data.astype(np.int64) for data in known]
        return self.constant(op.evaluate(wide, dims.fixed(value.shape)))

    def reshaped(self, x: Value, shape: Sequence[Any]) -> Value:
        shape = tuple(shape) or (1,)
        return x if x.shape == shape else self.apply(ops.Reshape(shape), x)

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == list(range(x.rank)) else self.apply(ops.Transpose(tuple(order)), x)

    def plus(self, x: Value, numbers: ArrayLike) -> Value:
        return self.apply(ops.Add(), x, channels.compact(np.asarray(numbers))) if np.any(numbers) else x

    def clamped(self, x: Value, low: int, high: int) -> Value:
        """Also tells the proof what intervals cannot show."""
        x = self.apply(ops.Max(), x, low) if x.range.least < low else x
        return self.apply(ops.Min(), x, high) if x.range.most > high else x

    def magnitude(self, x: Value) -> Value:
        either = self.apply(ops.Max(), x, self.apply(ops.Sub(), 0, x))
        return self.clamped(either, 0, either.range.most)

    def tabulated(self, x: Value, function: Callable[[Array], Array]) -> Value:
        """A table with an entry for each code that `x` can have."""
        table = function(np.arange(x.range.least, x.range.most + 1))
        stored = table.astype(Interval(table.min(), table.max()).dtype)
        return self.apply(ops.Lookup(stored), self.plus(x, -x.range.least))


def axis_in(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"the axis {axis} is not one of its input")
    return axis % rank


Lower = Callable[[Layer], Value | Sequence[Value]]
_L = TypeVar("_L", bound=Lower)


@dataclass(frozen=True)
class Rule:
    lower: Lower
    types: tuple[str, ...]  # that its results can have
    limits: str  # for the docs


RULES: dict[str, Rule] = {}


def rule(*names: str, types: tuple[str, ...] = QUANTIZED, limits: str = "") -> Callable[[_L], _L]:
    def register(lower: _L) -> _L:
        RULES.update(dict.fromkeys(names, Rule(lower, types, limits)))
        return lower

    return register

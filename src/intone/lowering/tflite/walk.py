"""Walking a file's operators with the rules."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from intone.core.encoding import Encoding
from intone.core.tflite import Operator, Tensor
from intone.errors import IntoneError, VerificationError
from intone.ir import Origin, Value, ops
from intone.lowering.tflite.layer import RULES, Layer, RefusalError, limits_of, require
from intone.lowering.tflite.recurrent import LSTM, variables_of

MOST_ELEMENTS = 1 << 25  # of a tensor that is computed, since rules make tables of its positions
_MOST_NAMES_LISTED = 8


class RefusedError(IntoneError):
    refusals: list[tuple[Operator, str]]


def encoding_of(tensor: Tensor) -> Encoding | None:
    stated = tensor.quantization
    if stated is None or stated.scale.size > 1 or not stated.scale[0]:
        return None
    return Encoding(stated.scale, stated.zero_point)


def declared(tensor: Tensor, name: str) -> Value:
    """An input that takes every code of the tensor's type."""
    op = ops.Input(name, tensor.shape or (1,), *limits_of(tensor.dtype))
    return Value(op, origin=Origin(tensor=tensor.name, encoding=encoding_of(tensor)))


def reset_state(tensor: Tensor) -> Value:
    """What TFLite Micro's variables start from."""
    code = tensor.quantization.zero_point[0] if tensor.quantization and tensor.dtype == "int8" else 0
    return ops.constant(np.full(tensor.shape or (1,), np.clip(code, -128, 127), np.int8))


def check_operators(operators: Sequence[Operator]) -> None:
    """One error for all that have no rule, or none for their type."""
    _refuse([(operator, reason) for operator in operators if (reason := _lack(operator))])


def _lack(operator: Operator) -> str | None:
    if operator.name == "DEQUANTIZE":
        return "it is supported only where it gives an output of the model"
    if operator.name not in RULES:
        return "it is not supported"
    if not operator.outputs:
        return "it has no result"
    if operator.name != LSTM and variables_of(operator):
        return "it reads a variable"
    for tensor in (*operator.outputs, *variables_of(operator)):
        if tensor.dtype not in RULES[operator.name].types:
            return f"it is not supported for {tensor.dtype}"
        if not 1 <= math.prod(tensor.shape) <= MOST_ELEMENTS:
            return f"its result must have 1 to {MOST_ELEMENTS:,} elements"
    return None


def lower_operators(operators: Sequence[Operator], inputs: Mapping[Tensor, Value]) -> dict[Tensor, Value]:
    """The value of every tensor, in order. A refusal does not stop the walk, so one error lists them all."""
    values, refusals = dict(inputs), []
    for operator in operators:
        try:
            with np.errstate(over="ignore", invalid="ignore"):  # a tiny scale puts a clamp at infinity
                values |= _lowered(Layer(operator, values))
        except (RefusalError, VerificationError) as error:
            refusals.append((operator, str(error)))
            values |= {tensor: declared(tensor, tensor.name) for tensor in operator.outputs}
    _refuse(refusals)
    return values


def _lowered(layer: Layer) -> dict[Tensor, Value]:
    operator = layer.operator
    made = RULES[operator.name].lower(layer)
    results = [made] if isinstance(made, Value) else made
    written = [*operator.outputs, *variables_of(operator)]
    require(len(results) == len(written), f"it cannot have {len(operator.outputs)} results")
    named = {}
    for tensor, y in zip(written, results, strict=True):
        stated = tensor.shape or (1,)
        require(y.shape == stated, f"it gives {list(y.shape)}, and the file says {list(stated)}")
        require(y.range.fits(tensor.dtype), f"its result can wrap around in {tensor.dtype}")
        is_new = not y.origin.tensor
        origin = Origin(operator.label, operator.name, tensor.name, None, encoding_of(tensor))
        named[tensor] = y.annotated(origin) if is_new else y
    return named


def _refuse(refusals: list[tuple[Operator, str]]) -> None:
    kinds: dict[tuple[str, str], list[str]] = {}
    for operator, reason in refusals:
        kinds.setdefault((operator.name, reason), []).append(f'"{operator.label}"')
    lines = ["it has operators that intone cannot compile:"]
    for (name, reason), labels in kinds.items():
        more = f" and {len(labels) - _MOST_NAMES_LISTED} more" if len(labels) > _MOST_NAMES_LISTED else ""
        lines.append(f"  {name}: {reason} ({', '.join(labels[:_MOST_NAMES_LISTED])}{more})")
    if kinds:
        advice = "Convert the model without them, or give its float file and samples."
        error = RefusedError("\n".join([*lines, advice]))
        error.refusals = refusals
        raise error

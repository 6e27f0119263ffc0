"""A .tflite file that is quantized already. Nothing is chosen: its ports and its arithmetic are kept."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from intone.core.dtypes import DType
from intone.core.encoding import Encoding
from intone.core.tflite import Operator, Tensor, TfliteModel
from intone.errors import IntoneError, naming
from intone.ir import Program, passes
from intone.lowering.tflite.recurrent import variables_of
from intone.lowering.tflite.walk import (
    RefusedError,
    check_operators,
    declared,
    encoding_of,
    lower_operators,
    reset_state,
)
from intone.model import Model, Port

log = logging.getLogger(__name__)

_PORT_TYPES = ("uint8", "int8", "int16", "int32", "int64")


def refusals_of(original: TfliteModel) -> list[tuple[Operator, str]]:
    """The operators that cannot be compiled, and why."""
    try:
        _compiled(original, has_state_ports=False)
    except RefusedError as error:
        return error.refusals
    return []


def compile_tflite(path: Path, original: TfliteModel, lstm_state: str | None) -> Model:
    with naming(str(path)):
        model = _compiled(original, has_state_ports=lstm_state == "ports")
    if lstm_state is None and any(map(variables_of, original.operators)):
        log.warning(
            "TFLite Micro keeps an LSTM's state from one invocation to the next, but each run of this "
            "program starts as after Reset(). Set lstm_state to ports to carry the state, or to reset to "
            "confirm this."
        )
    return model


@dataclass(frozen=True)
class _End:
    """An input or an output. A float one leaves the conversion of its codes to the port."""

    name: str
    dtype: str
    codes: Tensor

    def port(self, batch_axis: int | None, is_input: bool) -> Port:
        encoding = encoding_of(self.codes) or Encoding(1.0)
        port = Port(self.name, cast(DType, self.dtype), self.codes.shape, batch_axis, encoding)
        return dataclasses.replace(port, ties="away") if is_input and port.is_real else port


def _ends(original: TfliteModel) -> tuple[list[_End], list[_End], list[Operator]]:
    """The inputs, the outputs, and the operators between them."""
    codes: dict[Tensor, Tensor] = {}
    inner, inputs, outputs = [], set(original.inputs), set(original.outputs)
    for operator in original.operators:
        x = operator.inputs[0] if len(operator.inputs) == len(operator.outputs) == 1 else None
        if x is not None and x.shape == (y := operator.outputs[0]).shape:
            is_first = operator.name == "QUANTIZE" and x.dtype == "float32" and x in inputs and x not in codes
            if is_first and encoding_of(y):
                codes[x] = y
                continue
            if operator.name == "DEQUANTIZE" and y.dtype == "float32" and y in outputs and encoding_of(x):
                codes[y] = x
                continue
        inner.append(operator)
    first, last = (
        [_End(tensor.name, tensor.dtype, codes.get(tensor, tensor)) for tensor in dict.fromkeys(side)]
        for side in (original.inputs, original.outputs)
    )
    return first, last, inner


def _check_ends(ends: Sequence[_End]) -> None:
    for end in ends:
        if end.codes.dtype not in _PORT_TYPES:
            raise IntoneError(
                f'"{end.name}" is {end.codes.dtype}. Convert the model with int8 or int16 inputs and outputs.'
            )
    for name, count in Counter(end.name for end in ends).items():
        if count > 1:
            raise IntoneError(
                f'two of its outputs or inputs are named "{name}". Rename one, and convert it again.'
            )


def _compiled(original: TfliteModel, has_state_ports: bool) -> Model:
    inputs, outputs, operators = _ends(original)
    check_operators(operators)
    start = {}
    for index, variables in enumerate(filter(None, map(variables_of, operators))):
        for part, tensor in zip(("hidden", "cell"), variables, strict=False):
            start[tensor] = reset_state(tensor)
            if has_state_ports:
                inputs.append(_End(f"lstm{index}_{part}", tensor.dtype, tensor))
                outputs.append(_End(f"lstm{index}_{part}_next", tensor.dtype, tensor))
    _check_ends(inputs)
    _check_ends(outputs)
    first = [declared(x.codes, x.name) for x in inputs]
    values = lower_operators(
        operators, start | {x.codes: value for x, value in zip(inputs, first, strict=True)}
    )
    for y in outputs:
        if y.codes not in values:
            raise IntoneError(f'nothing computes the output "{y.name}". Convert the model without it.')
    program = Program.computing({y.name: values[y.codes] for y in outputs}, [*first, *values.values()])
    # Each sample of a batch is one invocation.
    batch_axis = 0 if all(end.codes.shape[:1] == (1,) for end in inputs + outputs) else None
    return Model(
        passes.optimize(program),
        tuple(x.port(batch_axis, is_input=True) for x in inputs),
        tuple(y.port(batch_axis, is_input=False) for y in outputs),
    )

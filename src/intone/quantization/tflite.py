"""A .tflite file that is quantized already. Nothing is chosen: its ports and its arithmetic are kept."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from intone.core.dtypes import DType, is_real
from intone.core.encoding import Encoding
from intone.core.tflite import Operator, Tensor, TfliteModel
from intone.errors import IntoneError, naming
from intone.ir import Program, ops, passes
from intone.lowering.tflite.walk import check_operators, declared, encoding_of, lower_operators
from intone.model import Model, Port

log = logging.getLogger(__name__)

_PORT_TYPES = ("uint8", "int8", "int16", "int32", "int64")


def is_fully_quantized(original: TfliteModel) -> bool:
    """Whether it computes on codes. In float and dynamic-range files, only constants are quantized."""
    computed = {*original.inputs, *(y for operator in original.operators for y in operator.outputs)}
    return any(tensor.quantization and not is_real(tensor.dtype) for tensor in computed)


def compile_tflite(path: Path, original: TfliteModel, calibration: Any, given: Mapping[str, Any]) -> Model:
    if chosen := [name for name, value in given.items() if value is not None]:
        raise IntoneError(
            f"{path} is quantized already, and intone keeps its results. Leave out {', '.join(chosen)}, "
            "or give the float model."
        )
    if calibration is not None:
        log.warning("%s is quantized already, so the samples are not used.", path)
    with naming(str(path)):
        return _compiled(original)


def _conversions(original: TfliteModel) -> dict[Tensor, Operator]:
    """The float inputs and outputs, each with the operator that is left to its port."""
    found: dict[Tensor, Operator] = {}
    for operator in original.operators:
        x = operator.inputs[0] if len(operator.inputs) == len(operator.outputs) == 1 else None
        if x is None or x.shape != (y := operator.outputs[0]).shape:
            continue
        if operator.name == "QUANTIZE" and x.dtype == "float32" and x in original.inputs and encoding_of(y):
            found.setdefault(x, operator)
        if (
            operator.name == "DEQUANTIZE"
            and y.dtype == "float32"
            and y in original.outputs
            and encoding_of(x)
        ):
            found[y] = operator
    return found


def _compiled(original: TfliteModel) -> Model:
    conversions = _conversions(original)
    operators = [operator for operator in original.operators if operator not in conversions.values()]
    check_operators(operators)
    inputs = {x: conversions[x].outputs[0] if x in conversions else x for x in original.inputs}
    outputs = {y: cast(Tensor, conversions[y].inputs[0]) if y in conversions else y for y in original.outputs}
    for tensor, codes in (*inputs.items(), *outputs.items()):
        if codes.dtype not in _PORT_TYPES:
            raise IntoneError(
                f'"{tensor.name}" is {codes.dtype}. Convert the model with int8 or int16 inputs and outputs.'
            )
    if len({y.name for y in outputs}) < len(outputs):
        raise IntoneError("two of its outputs have the same name. Name them apart, and convert it again.")
    values = lower_operators(operators, {codes: declared(codes, x.name) for x, codes in inputs.items()})
    for y, codes in outputs.items():
        if codes not in values and codes.data is None:
            raise IntoneError(f'nothing computes the output "{y.name}". Convert the model again.')
        if codes.data is not None:
            values[codes] = ops.constant(codes.data)
    program = Program.computing({y.name: values[codes] for y, codes in outputs.items()}, values.values())
    # Each sample of a batch is one invocation.
    batch_axis = 0 if all(tensor.shape[:1] == (1,) for tensor in (*inputs, *outputs)) else None

    def port(tensor: Tensor, codes: Tensor) -> Port:
        encoding = encoding_of(codes) or Encoding(1.0)
        return Port(tensor.name, cast(DType, tensor.dtype), tensor.shape, batch_axis, encoding)

    return Model(
        passes.optimize(program),
        tuple(port(*pair) for pair in inputs.items()),
        tuple(port(*pair) for pair in outputs.items()),
    )

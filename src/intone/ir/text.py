"""A program as text that a person can check."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from intone.core import channels
from intone.core.dims import format_shape
from intone.ir.ops import Constant, Input, Scan
from intone.ir.program import Program
from intone.ir.value import Value


def type_name(dtype: np.dtype[Any]) -> str:
    return f"{dtype.kind}{8 * dtype.itemsize}"


def format_program(program: Program) -> str:
    """One line a value. Per-channel attributes show their least and greatest entry."""
    guards = [f"guard {guard.condition}  # {json.dumps(guard.text)}" for guard in program.guards]
    return "\n".join([*guards, *_lines(program.values, program.outputs)])


def _lines(values: Sequence[Value], outputs: Mapping[str, Value]) -> list[str]:
    names = {
        value: f"{'@' if isinstance(value.op, Constant) else '%'}{index}"
        for index, value in enumerate(values)
    }
    lines = []
    for value, name in names.items():
        arguments = ", ".join([*(names[source] for source in value.inputs), *_attributes(value)])
        kind = f"{type_name(value.dtype)}{format_shape(value.shape)} in {value.range}"
        comment = f"  # {json.dumps(value.origin.node)}" if value.origin.node else ""
        lines.append(f"{name}: {kind} = {value.op.name}({arguments}){comment}")
        if isinstance(value.op, Scan):
            states = {f"state {i}": value.op.body[position] for i, position in enumerate(value.op.results)}
            lines += [f"    {line}" for line in _lines(value.op.body, states)]
    results = (f"{json.dumps(name)}: {names[value]}" for name, value in outputs.items())
    return [*lines, f"return {', '.join(results)}"]


def _attributes(value: Value) -> list[str]:
    if isinstance(value.op, Constant):
        return []
    if isinstance(value.op, Scan):
        return ["reverse=True"] * value.op.reverse
    return [json.dumps(value.op.label)] if isinstance(value.op, Input) else _fields(value.op)


def _fields(record: Any) -> list[str]:
    parts = []
    for field in dataclasses.fields(record):
        item = getattr(record, field.name)
        if dataclasses.is_dataclass(item):
            parts += _fields(item)
        elif isinstance(item, np.ndarray):
            parts.append(f"{field.name}={channels.brief(item)}")
        elif item != field.default:
            parts.append(f"{field.name}={format_shape(item) if isinstance(item, tuple) else item}")
    return parts

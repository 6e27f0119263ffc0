"""What a file of an earlier version means in today's. Its program gives the same bits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from intone.errors import VerificationError
from intone.ir import Operator, Program, Value, ops
from intone.model.ports import Port

_FEW_CODES = 16  # an input with no more than these saturates by design


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had affine sizes, and kept the task among the ports. The number of the version stays."""
    if document["version"] > 1:
        return document
    document = {key: _with_expressions(part) for key, part in document.items()}
    task = document["task"] = {key: document.pop(key) for key in ("images", "classes") if key in document}
    try:
        for port in document["outputs"]:
            if embedding := port.pop("embedding", None):
                task["embedding"] = {"output": port["name"], **embedding}
            if port.pop("is_cut", False):
                task.setdefault("cut", []).append(port["name"])
    except (KeyError, TypeError, AttributeError):
        raise VerificationError("its outputs are malformed") from None
    return document


def _with_expressions(item: Any) -> Any:
    if isinstance(item, dict) and "symbol" in item:
        factor, offset = item.pop("factor", 1), item.pop("offset", 0)
        return ["+", ["*", factor, item], offset]
    if isinstance(item, dict):
        return {key: _with_expressions(part) for key, part in item.items()}
    return list(map(_with_expressions, item)) if isinstance(item, list) else item


def upgraded_operator(op: Operator, inputs: Sequence[Value], version: int) -> Operator:
    """In version 1, a slice's negative start counted from the end."""
    if version > 1 or not isinstance(op, ops.Slice) or [x.rank for x in inputs] != [len(op.starts)]:
        return op
    axes = zip(op.starts, inputs[0].shape, strict=True)
    return dataclasses.replace(
        op, starts=tuple(n + size if isinstance(n, int) and n < 0 else n for n, size in axes)
    )


def upgraded_inputs(ports: tuple[Port, ...], program: Program, version: int) -> tuple[Port, ...]:
    """Version 1 did not say what was calibrated. That is all of the codes."""
    if version > 1:
        return ports

    def upgrade(port: Port, value: Value) -> Port:
        codes = value.range.least, value.range.most
        is_calibrated = port.is_real and not port.is_mask and codes[1] - codes[0] >= _FEW_CODES
        return dataclasses.replace(port, calibrated=codes if is_calibrated else None)

    return tuple(
        upgrade(port, program.inputs[port.name]) if port.name in program.inputs else port for port in ports
    )

"""LSTM, GRU and RNN. The input's products for all steps are one Dense, and only the rest recurs."""

import math
from typing import Any, cast

import numpy as np

from intone.core.channels import Array
from intone.graph.ops.recurrent import Activation, Cell
from intone.importers.onnx.node import OnnxNode, Operand, RefusedError, constant, imports
from intone.importers.onnx.operators.gemm import product

_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_LEAST_SLOPE = 1 / 16  # so that a gate is flat where its table ends


@imports(
    "LSTM",
    "GRU",
    "RNN",
    integers="any",
    limits="Constant weights. Activations are Sigmoid, Tanh or HardSigmoid, and in RNN also Relu.",
)
def recurrent(node: OnnxNode) -> list[Operand]:
    order = (1, 0, 2) if node.get("layout", 0) else (0, 1, 2)
    x, size = node.transpose(node.input(0), order), node.constant(2, "weights").shape[2]
    (steps, rows, _), keep = x.shape, constant(np.ones((1, 1, 1), bool))
    if lengths := node.optional(4):
        keep = _within(node, node.reshape(lengths, (1, rows, 1)), steps)
    sequences, lasts = [], []
    for index, cell in enumerate(_cells(node)):
        firsts = [
            _first(node, position, index, order, size) for position in (5, 6)[: 1 + (cell.kind == "LSTM")]
        ]
        states = _recur(node, cell, index, x, keep, firsts)
        sequence = _part(node, states, 2, 0, size)
        sequence = (
            sequence if keep.data is not None and keep.data.all() else node.binary("Mul", sequence, keep)
        )
        sequences.append(node.reshape(sequence, (steps, 1, rows, size)))
        last = _part(node, states, 0, 0 if cell.reverse else steps - 1, 1)
        lasts.append([_part(node, last, 2, i * size, size) for i in range(len(firsts))])
    y = node.transpose(_joined(node, sequences, 1), (2, 0, 1, 3) if order[0] else range(4))
    return [y, *(node.transpose(_joined(node, list(own), 0), order) for own in zip(*lasts, strict=True))]


def _cells(node: OnnxNode) -> list[Cell]:
    kind, direction = node.source.op_type, node.get("direction", "forward")
    if direction not in _DIRECTIONS:
        raise RefusedError(f"its direction must be one of {', '.join(_DIRECTIONS)}")
    directions, count = _DIRECTIONS[direction], len(_ACTIVATIONS[kind])
    alphas, betas = iter(node.get("activation_alpha", [])), iter(node.get("activation_beta", []))
    allowed = {name.lower(): name for name in ("Sigmoid", "Tanh", "HardSigmoid", *["Relu"] * (kind == "RNN"))}
    functions = []
    for given in node.get("activations", _ACTIVATIONS[kind] * len(directions)):
        name = allowed.get(given.lower())
        numbers = (next(alphas, 0.2), next(betas, 0.5)) if name == "HardSigmoid" else (0.2, 0.5)
        if name is None or numbers[0] < _LEAST_SLOPE or not 0 <= numbers[1] <= 1:
            raise RefusedError(f"its activations must be among {', '.join(allowed.values())}")
        functions.append(Activation(cast(Any, name), *numbers))
    if len(functions) < count * len(directions):
        raise RefusedError(f"it needs {count} activations for each direction")
    is_variant = bool(node.get("linear_before_reset", 0) or node.get("input_forget", 0))
    return [
        Cell(
            cast(Any, kind),
            tuple(functions[i * count :][:count]),
            reverse,
            node.get("clip", math.inf),
            is_variant,
        )
        for i, reverse in enumerate(directions)
    ]


def _within(node: OnnxNode, lengths: Operand, steps: int) -> Operand:
    positions = np.arange(steps).reshape(-1, 1, 1)
    if lengths.data is None:
        return node.elementwise("Less", constant(positions), lengths)
    return constant(positions < lengths.data if lengths.data.min() < steps else np.ones((1, 1, 1), bool))


def _first(node: OnnxNode, position: int, index: int, order: tuple[int, ...], size: int) -> Operand:
    given = node.optional(position)
    return (
        _part(node, node.transpose(given, order), 0, index, 1) if given else constant(np.zeros((1, 1, size)))
    )


def _recur(
    node: OnnxNode, cell: Cell, index: int, x: Operand, keep: Operand, firsts: list[Operand]
) -> Operand:
    def numbers(position: int, what: str, count: int) -> Array:
        return (
            node.constant(position, what)[index].reshape(count)
            if node.optional(position)
            else np.zeros(count)
        )

    size, gates = firsts[0].shape[2], _GATES[cell.kind]
    own, recurring = numbers(3, "biases", 2 * gates * size).reshape(2, -1).copy()
    extra = numbers(7, "peepholes", 3 * size) if cell.kind == "LSTM" else np.zeros(size)
    if cell.kind == "GRU" and cell.is_variant:
        extra, recurring[-size:] = recurring[-size:].copy(), 0
    sums = product(node, x, constant(np.ascontiguousarray(node.constant(1, "weights")[index].T)))
    weights = np.ascontiguousarray(node.constant(2, "weights")[index].T).reshape(size, 1, gates * size)
    if sums.shape[2] != gates * size or any(first.shape[1] not in (1, x.shape[1]) for first in firsts):
        raise RefusedError("its weights or states do not match its input")
    inputs = [
        node.binary("Add", sums, constant(own + recurring)),
        keep,
        constant(weights),
        constant(extra[None, None]),
    ]
    return node.emit("Recur", inputs + firsts, (*x.shape[:2], size * len(firsts)), cell=cell, axes=(0, 2))


def _part(node: OnnxNode, x: Operand, axis: int, start: int, size: int) -> Operand:
    if x.data is not None:
        return constant(x.data.take(range(start, start + size), axis))
    if size == x.shape[axis]:
        return x
    starts, shape = [0] * x.rank, list(x.shape)
    starts[axis], shape[axis] = start, size
    return node.emit("Slice", [x], shape, starts=tuple(starts), steps=(1,) * x.rank)


def _joined(node: OnnxNode, parts: list[Operand], axis: int) -> Operand:
    shape = [size * len(parts) if i == axis else size for i, size in enumerate(parts[0].shape)]
    return node.emit("Concat", parts, shape, axis=axis) if len(parts) > 1 else parts[0]

"""LSTM, GRU and RNN. The input's products for all steps are one Dense, and only the rest recurs."""

import math

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.folding import element
from intone.graph.ops import UnsupportedError
from intone.importers.onnx.node import OnnxNode, imports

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
    if (lengths := node.optional(4)) and not _are_all(node, lengths, steps):
        keep = node.emit(
            ops.Less(),
            node.reshape(node.positions(steps), (steps, 1, 1)),
            node.reshape(lengths, (1, rows, 1)),
        )
    sequences, lasts = [], []
    for index, op in enumerate(_directions(node)):
        given = [node.optional(position) for position in ((5, 6) if node.op_type == "LSTM" else (5,))]
        zeros = constant(np.zeros((1, 1, size)))
        firsts = [
            node.slice(node.transpose(state, order), 0, index, 1) if state else zeros for state in given
        ]
        states = _recur(node, op, index, x, keep, firsts)
        sequence = node.slice(states, 2, 0, size)
        sequences.append(node.reshape(node.both(sequence, keep), (steps, 1, rows, size)))
        last = node.slice(states, 0, 0 if op.reverse else steps - 1, 1)
        lasts.append([node.slice(last, 2, i * size, size) for i in range(len(firsts))])
    y = node.transpose(node.concat(sequences, 1), (2, 0, 1, 3) if order[0] else range(4))
    return [y, *(node.transpose(node.concat(state, 0), order) for state in zip(*lasts, strict=True))]


def _are_all(node: OnnxNode, lengths: Operand, steps: dims.Dim) -> bool:
    place = dims.symbol("(row)", dims.most(lengths.shape[0]) - 1, 0)
    return (found := element(lengths.tensor, [place], node.producer)) is not None and dims.less(
        found, steps
    ) == 0


def _directions(node: OnnxNode) -> list[ops.Recurrent]:
    kind, direction = node.op_type, node.get("direction", "forward")
    if direction not in _DIRECTIONS:
        raise UnsupportedError(f"its direction must be one of {', '.join(_DIRECTIONS)}")
    directions, count = _DIRECTIONS[direction], len(_ACTIVATIONS[kind])
    alphas, betas = iter(node.get("activation_alpha", [])), iter(node.get("activation_beta", []))
    allowed = {"sigmoid": ops.Sigmoid(), "tanh": ops.Tanh()} | (
        {"relu": ops.Clip(0.0)} if kind == "RNN" else {}
    )
    functions = []
    for name in map(str.lower, node.get("activations", _ACTIVATIONS[kind] * len(directions))):
        hard = ops.HardSigmoid(next(alphas, 0.2), next(betas, 0.5)) if name == "hardsigmoid" else None
        if name not in allowed and not (hard and hard.alpha >= _LEAST_SLOPE and 0 <= hard.beta <= 1):
            raise UnsupportedError(
                "its activations must be among Sigmoid, Tanh, HardSigmoid and, in RNN, Relu"
            )
        functions.append(hard or allowed[name])
    if len(functions) < count * len(directions):
        raise UnsupportedError(f"it needs {count} activations for each direction")
    clip, is_variant = (
        node.get("clip", math.inf),
        bool(node.get("linear_before_reset", 0) or node.get("input_forget", 0)),
    )
    return [
        getattr(ops, kind)(tuple(functions[i * count :][:count]), reverse, clip, is_variant)
        for i, reverse in enumerate(directions)
    ]


def _recur(
    node: OnnxNode, op: ops.Recurrent, index: int, x: Operand, keep: Operand, firsts: list[Operand]
) -> Operand:
    def numbers(position: int, what: str, count: int) -> Array:
        return (
            node.constant(position, what)[index].reshape(count)
            if node.optional(position)
            else np.zeros(count)
        )

    (size,), gates = ops.fixed(firsts[0].shape[2:]), _GATES[node.op_type]
    direct, recurring = numbers(3, "biases", 2 * gates * size).reshape(2, -1).copy()
    extra = numbers(7, "peepholes", 3 * size) if isinstance(op, ops.LSTM) else np.zeros(size)
    if isinstance(op, ops.GRU) and op.is_variant:
        extra, recurring[-size:] = recurring[-size:].copy(), 0
    sums = node.matmul(x, constant(np.ascontiguousarray(node.constant(1, "weights")[index].T)))
    weights = np.ascontiguousarray(node.constant(2, "weights")[index].T).reshape(size, 1, gates * size)
    sums = node.add(sums, constant(direct + recurring))
    return node.emit(op, sums, keep, constant(weights), constant(extra[None, None]), *firsts)

"""Branches, loops, and the sequences that loops collect. All of them are written out."""

import itertools
from collections.abc import Sequence

import numpy as np

from intone.core.dims import Dim
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.graph.folding import sizes_of
from intone.graph.ops import UnsupportedError
from intone.importers.onnx import limits
from intone.importers.onnx.node import Item, OnnxNode, axis_in, imports
from intone.importers.onnx.operators.movement import pieces

_MOST_STEPS = 256  # each has its own copy of the weights
_LENGTH = f"it must run for a constant number of steps, from 1 to {_MOST_STEPS}"


@imports("If", moves=True, limits="Both branches run, unless constants and shapes decide it.")
def branch(node: OnnxNode) -> list[Item]:
    """If lengths decide it and the branches cannot be joined, a guard keeps to the samples' branch."""
    condition = node.reshape(node.input(0), ())
    graphs = node.get("then_branch"), node.get("else_branch")
    holds = None if condition.number is None else bool(condition.number)
    if holds is None:
        try:
            first, second = (node.scope.inline(node, graph, [], node.name, is_sure=False) for graph in graphs)
            return [_chosen(node, condition, *pair) for pair in zip(first, second, strict=True)]
        except UnsupportedError:
            if (sizes := sizes_of(condition.tensor, node.producer)) is None:
                raise
            holds = node.scope.assume(sizes.item(), node.name)
    return node.scope.inline(node, graphs[0 if holds else 1], [], node.name)


def _chosen(node: OnnxNode, condition: Operand, a: Item, b: Item) -> Operand:
    if not (isinstance(a, Operand) and isinstance(b, Operand) and a.shape == b.shape):
        raise UnsupportedError("the data decides its branch, and the branches give different shapes")
    return node.where(condition, a, b)


def _steps(node: OnnxNode, count: Dim | None) -> range:
    if not isinstance(count, int) or not 1 <= count <= _MOST_STEPS:
        raise UnsupportedError(_LENGTH)
    limits.check_nodes(count * limits.unrolled_size(node.get("body"), _MOST_STEPS))
    return range(count)


@imports("Loop", moves=True, limits=f"Unrolled: a constant length of 1 to {_MOST_STEPS}, and no early exit.")
def loop(node: OnnxNode) -> list[Item]:
    limit, condition = node.optional(0), node.optional(1)
    states, rows, goes_on = [x for x in node.inputs[2:] if x is not None], [], constant(True)
    for step in _steps(node, node.number("M", None, 0) if limit and limit.data is not None else None):
        if condition and not (condition.number and goes_on.number):
            raise UnsupportedError(_LENGTH)
        arguments = [constant(np.int64(step)), constant(True), *states]
        first, *results = node.scope.inline(node, node.get("body"), arguments, f"{node.name}/{step}")
        goes_on, states = _tensor(first), results[: len(states)]
        rows.append(results[len(states) :])
    return [*states, *(_stacked(node, column, 0) for column in zip(*rows, strict=True))]


@imports("Scan", moves=True, limits=f"Unrolled: a fixed length of 1 to {_MOST_STEPS}. It needs opset 9.")
def scan(node: OnnxNode) -> list[Item]:
    def listed(name: str, index: int) -> int:
        return int(node.get(name)[index]) if node.get(name) else 0

    if node.opset < 9:
        raise UnsupportedError("it needs opset 9")
    split = len(node.inputs) - node.get("num_scan_inputs")
    states, rows = list[Item](node.operands[:split]), []
    scanned = [
        (x, axis_in(listed("scan_input_axes", i), x.rank)) for i, x in enumerate(node.operands[split:])
    ]
    for step in (steps := _steps(node, scanned[0][0].shape[scanned[0][1]])):
        places = (steps[~step] if listed("scan_input_directions", i) else step for i in range(len(scanned)))
        slices = [
            _without_axis(node, node.slice(x, axis, at, 1), axis)
            for (x, axis), at in zip(scanned, places, strict=True)
        ]
        results = node.scope.inline(node, node.get("body"), [*states, *slices], f"{node.name}/{step}")
        states = results[:split]
        rows.append(results[split:])
    columns = (
        x[:: -1 if listed("scan_output_directions", i) else 1] for i, x in enumerate(zip(*rows, strict=True))
    )
    return [*states, *(_stacked(node, x, listed("scan_output_axes", i)) for i, x in enumerate(columns))]


def _tensor(item: Item) -> Operand:
    if isinstance(item, tuple):
        raise UnsupportedError("its body must give a tensor, not a sequence")
    return item


def _without_axis(node: OnnxNode, x: Operand, axis: int) -> Operand:
    return node.reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


def _stacked(node: OnnxNode, items: Sequence[Item], axis: int) -> Operand:
    parts = list(map(_tensor, items))
    axis = axis_in(axis, parts[0].rank + 1)
    return node.concat([node.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _sequence(node: OnnxNode) -> tuple[Operand, ...]:
    if not isinstance(found := node.inputs[0], tuple):
        raise UnsupportedError("it must read a sequence")
    return found


@imports("SequenceEmpty", "SequenceConstruct", moves=True)
def construct(node: OnnxNode) -> Item:
    return tuple(node.operands)


@imports("SequenceInsert", moves=True, limits="A constant position.")
def insert(node: OnnxNode) -> Item:
    at = node.number("position", len(parts := _sequence(node)), 2)
    return (*parts[:at], node.input(1), *parts[at:])


@imports("SequenceAt", moves=True, limits="A constant position.")
def element(node: OnnxNode) -> Item:
    return _sequence(node)[int(node.number("position", None, 1))]


@imports("SequenceLength", moves=True)
def length(node: OnnxNode) -> Item:
    return constant(np.int64(len(_sequence(node))))


@imports("ConcatFromSequence", moves=True)
def concat(node: OnnxNode) -> Item:
    parts, axis = _sequence(node), node.get("axis")
    return (
        _stacked(node, parts, axis)
        if node.get("new_axis", 0)
        else node.concat(parts, axis_in(axis, parts[0].rank))
    )


@imports("SplitToSequence", moves=True, limits="A fixed number of parts.")
def split(node: OnnxNode) -> Item:
    x, sizes = node.input(0), node.get("split", 1, 1)
    axis = axis_in(node.get("axis", 0), x.rank)
    if not isinstance(sizes, list):
        (total,) = ops.fixed([x.shape[axis]])
        limits.check_nodes(total // sizes)
        sizes = list(itertools.repeat(sizes, -(-total // sizes)))
    parts = pieces(node, x, axis, sizes)
    keeps = node.optional(1) or node.get("keepdims", 1)
    return tuple(part if keeps else _without_axis(node, part, axis) for part in parts)

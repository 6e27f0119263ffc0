"""Unrolling each Loop and Scan whose length the constants and the shapes decide."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir
from onnx_ir import Value
from onnx_ir.convenience import get_const_tensor, replace_nodes_and_values

from intone.importers.onnx import limits

MOST_STEPS = 256  # each has its own copy of the weights


def unroll_loops(model: onnx_ir.Model) -> None:
    limits.check_nodes(_unrolled_size(model.graph))
    for node in [node for node in model.graph if not node.domain and node.op_type in ("Loop", "Scan")]:
        writer = _Writer(node, model.opset_imports[""])
        if results := writer.loop() if node.op_type == "Loop" else writer.scan():
            outputs = [writer.add("Identity", result) for result in results]
            replace_nodes_and_values(model.graph, node, [node], writer.nodes, node.outputs, outputs)


def _unrolled_size(graph: onnx_ir.Graph) -> int:
    """Its nodes, as far as the lengths are known yet."""
    loops = (node for node in graph if not node.domain and node.op_type in ("Loop", "Scan"))
    return len(graph) + sum(
        (_steps(node) or 1) * max(_unrolled_size(node.attributes["body"].as_graph()), 1) for node in loops
    )


def _steps(node: onnx_ir.Node) -> int | None:
    """Of a Loop or a Scan that is short enough."""
    if node.op_type == "Loop":
        steps = _number(node.inputs[0])
    else:
        first = node.inputs[-node.attributes["num_scan_inputs"].as_int()]
        steps = first and first.shape and first.shape[(node.attributes.get_ints("scan_input_axes") or [0])[0]]
    return steps if isinstance(steps, int) and 1 <= steps <= MOST_STEPS else None


def _number(value: Value | None) -> Any:
    known = get_const_tensor(value) if value else None
    return None if known is None else known.numpy().item()


class _Writer:
    def __init__(self, node: onnx_ir.Node, opset: int) -> None:
        self._node, self._opset, self._body = node, opset, node.attributes["body"].as_graph()
        self.nodes: list[onnx_ir.Node] = []
        self._shared = {
            x: self.constant(x.const_value.numpy()) for x in self._body.initializers.values() if x.const_value
        }

    def add(self, op: str, *inputs: Value, **attributes: Any) -> Value:
        return self._named(onnx_ir.node(op, inputs, attributes), op).outputs[0]

    def constant(self, data: Any) -> Value:
        return self.add("Constant", value=onnx_ir.tensor(np.asarray(data)))

    def _named(self, node: onnx_ir.Node, name: str) -> onnx_ir.Node:
        node.name = f"{self._node.name}/{len(self.nodes)}/{name}"
        for index, value in enumerate(node.outputs):
            value.name = f"{node.name}:{index}"
        self.nodes.append(node)
        return node

    def loop(self) -> list[Value] | None:
        _, condition, *states = self._node.inputs
        goes_on = self._body.outputs[0]
        while (earlier := goes_on.producer()) and earlier.op_type == "Identity" and earlier.inputs[0]:
            goes_on = earlier.inputs[0]
        never_stops = not condition or (
            _number(condition) and (goes_on is self._body.inputs[1] or _number(goes_on))
        )
        if not (never_stops and (count := _steps(self._node))):
            return None
        own, rows = list(filter(None, states)), list[list[Value]]()
        for step in range(count):
            _, *results = self._step([self.constant(np.int64(step)), self.constant(True), *own])
            own, rows = results[: len(own)], [*rows, results[len(own) :]]
        return [*own, *(self._stacked(column, 0) for column in zip(*rows, strict=True))]

    def scan(self) -> list[Value] | None:
        def listed(name: str, index: int) -> int:
            given = self._node.attributes.get_ints(name)
            return given[index] if given else 0

        inputs, count = (
            list(filter(None, self._node.inputs)),
            self._node.attributes["num_scan_inputs"].as_int(),
        )
        own, sequences, rows = inputs[:-count], inputs[-count:], list[list[Value]]()
        if self._opset < 9 or not (length := _steps(self._node)):
            return None
        for step in range(length):
            at = [
                self.constant(np.int64(-1 - step if listed("scan_input_directions", i) else step))
                for i in range(count)
            ]
            slices = [
                self.add("Gather", x, at[i], axis=listed("scan_input_axes", i))
                for i, x in enumerate(sequences)
            ]
            results = self._step([*own, *slices])
            own, rows = results[: len(own)], [*rows, results[len(own) :]]
        columns = (
            x[:: -1 if listed("scan_output_directions", i) else 1]
            for i, x in enumerate(zip(*rows, strict=True))
        )
        return [*own, *(self._stacked(x, listed("scan_output_axes", i)) for i, x in enumerate(columns))]

    def _step(self, arguments: Sequence[Value]) -> list[Value]:
        """A copy of the body, which may read the outer graph's values too."""
        known = self._shared | dict(zip(self._body.inputs, arguments, strict=True))
        copy = self._body.clone(allow_outer_scope_values=True)
        pairs = zip(
            (*copy.inputs, *copy.initializers.values()),
            (*self._body.inputs, *self._body.initializers.values()),
            strict=True,
        )
        known = {new: known[old] for new, old in pairs}
        results, nodes = [known.get(value, value) for value in copy.outputs], list(copy)
        for node in list(copy.all_nodes()):
            for index, value in enumerate(node.inputs):
                node.replace_input_with(index, known.get(value, value) if value else None)
        copy.outputs.clear()
        copy.remove(nodes)
        for node in nodes:
            self._named(node, node.name or node.op_type)
            for value in node.outputs:
                value.shape = None  # stated for the first step, perhaps
        return results

    def _stacked(self, values: Sequence[Value], axis: int) -> Value:
        axes = [self.constant(np.array([axis]))] * (self._opset >= 13)
        rows = [self.add("Unsqueeze", x, *axes, **({} if axes else {"axes": [axis]})) for x in values]
        return self.add("Concat", *rows, axis=axis)

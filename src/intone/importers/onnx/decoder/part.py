"""What lies between two layers with weights, as a model of its own that runs on chosen numbers."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir
from onnx import helper
from onnx_ir import Node, Value, serde

from intone.core.channels import Array
from intone.importers.onnx.decoder.flow import Flow, constant, operands
from intone.importers.onnx.half_floats import half_floats, in_float32
from intone.importers.onnx.runtime import float_session


class Parts:
    """Cuts a model at its embedding and at the result of each product."""

    def __init__(self, model: onnx_ir.Model, flow: Flow) -> None:
        self.model, self.flow, self.is_half = model, flow, bool(half_floats(model))
        row: tuple[int, ...] = 1, 1, flow.embedding.shape[1]
        self.cuts = {flow.rows: row, flow.embedded: row}  # with their shapes for one token
        for x in (x for products in flow.products.values() for x in products):
            self.cuts[x.result] = (1, x.outputs) if x.node.op_type == "Gemm" else (1, 1, x.outputs)
        self._order = {node: place for place, node in enumerate(flow.nodes)}

    def __call__(self, *outputs: Value) -> "Part":
        nodes, leaves, seen, waiting = set(), [], set(outputs), list(outputs)
        while waiting:
            value = waiting.pop()
            if value in self.cuts or (node := value.producer()) is None:
                leaves.append(value)
                continue
            nodes.add(node)
            waiting += (new := [x for x in dict.fromkeys(operands(node)) if x not in seen])
            seen.update(new)
        return Part(self, sorted(nodes, key=self._order.__getitem__), leaves, outputs)


class Part:
    """It computes in float32, whatever the model does."""

    def __init__(
        self, parts: Parts, nodes: Sequence[Node], leaves: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        self._parts, self._nodes = parts, nodes
        self._inputs = [x for x in leaves if x.const_value is None]
        is_float = {*parts.cuts, *parts.flow.ports.pasts}.__contains__
        kinds = [onnx_ir.DataType.FLOAT if is_float(x) else x.dtype for x in self._inputs]
        graph = helper.make_graph(
            [serde.serialize_node(node) for node in nodes],
            "part",
            [
                helper.make_tensor_value_info(str(x.name), int(kind or 0), None)
                for x, kind in zip(self._inputs, kinds, strict=True)
            ],
            [onnx.ValueInfoProto(name=y.name) for y in outputs],
            [serde.serialize_tensor(x.const_value) for x in leaves if x.const_value is not None],
        )
        opsets = [helper.make_opsetid(*x) for x in parts.model.opset_imports.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=parts.model.ir_version)
        model = onnx_ir.to_proto(in_float32(onnx_ir.from_proto(model))) if parts.is_half else model
        self._session = float_session(model.SerializeToString(), "a part of it", threads=1, optimize=False)

    def __call__(self, given: Mapping[Value, Array], seen: int = 0) -> list[Array]:
        """For one token after `seen` others. A result or a past that is not given is zeros."""
        ports, cuts = self._parts.flow.ports, self._parts.cuts
        others = ports.feed(np.zeros(1), seen, {})

        def of(x: Value) -> Array:
            if x not in cuts and x not in ports.pasts:
                return others[str(x.name)]
            shape = cuts[x] if x in cuts else others[str(x.name)].shape
            return np.asarray(given[x], np.float32).reshape(shape) if x in given else np.zeros(shape, "f")

        return list(self._session.run(None, {str(x.name): of(x) for x in self._inputs}))

    def whole_numbers(self) -> set[int]:
        """The sizes that its nodes name."""
        numbers = {x.value for n in self._nodes for x in n.attributes.values() if isinstance(x.value, int)}
        for data in (constant(x) for node in self._nodes for x in node.inputs):
            if data is not None and data.size == 1 and data.dtype.kind == "i":
                numbers.add(data.item())
        return {abs(x) for x in numbers}


def agree(ours: Array, theirs: Array, tolerance: float) -> bool:
    if ours.size != theirs.size:
        return False
    ours, theirs = (x.ravel().astype(np.float64) for x in (ours, theirs))
    return bool(np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs))

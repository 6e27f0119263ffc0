"""How tokens flow through a decoder's graph. A value's depth counts the layers with weights before it."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir
from onnx_ir import Node, Value

from intone.core.channels import Array
from intone.graph.decoder import Linear, Norm
from intone.importers.onnx.decoder.ports import Ports, UnfitError

DEPTH_OF_A_LAYER = 4  # two in its attention, and two in its perceptron
_COPIES = "Identity", "Cast"
_MOVEMENT = *_COPIES, "Reshape", "Transpose", "Unsqueeze", "Squeeze", "Expand"
_DEFAULT_EPSILON = 1e-5


@dataclass(frozen=True, eq=False)
class Product:
    """A MatMul or a Gemm with constant weights, and its bias."""

    node: Node
    source: Value
    result: Value
    linear: Linear

    @property
    def outputs(self) -> int:
        return len(self.linear.weight)


class Flow:
    def __init__(self, graph: onnx_ir.Graph) -> None:
        self.ports = Ports(graph)
        self.nodes, outputs = _with_past(graph)
        self.embedding, self.rows = self._embedding()
        self.positions, self.embedded = _positions(self.rows)
        self.products: dict[int, list[Product]] = defaultdict(list)  # by the depth of their results
        self._depths = {self.embedded: 0}
        self._origins = {self.embedded: {self.embedded}}  # the deepest results that a value is made of
        self._stages: dict[int, list[Node]] = defaultdict(list)
        for node in self.nodes:
            self._follow(node)
        self.depth = max(self.products, default=0)
        self.logits = max(range(len(outputs)), key=lambda i: self._depths.get(outputs[i], 0))
        del outputs[self.logits]
        self.presents = dict(zip(self.ports.pasts, outputs, strict=True))

    def pasts_at(self, depth: int) -> list[Value]:
        return [past for past, present in self.presents.items() if self._depths.get(present) == depth]

    def after(self, *results: Value) -> list[Node]:
        """The nodes between results of one depth and the next weights, which read no other of that depth."""
        stage = self._stages[self._depths[results[0]]]
        return [node for node in stage if self._origins[node.outputs[0]] <= set(results)]

    def _embedding(self) -> tuple[Array, Value]:
        """The table, and the rows that are taken from it."""
        tokens = {self.ports.ids}
        for node in (x for x in self.nodes if _reads(x, tokens)):
            if node.op_type == "Gather" and (table := _matrix(node.inputs[0])) is not None:
                return table, node.outputs[0]
            tokens.update(node.outputs)
        raise UnfitError(f'no Gather looks "{self.ports.ids.name}" up in a table of constants')

    def _follow(self, node: Node) -> None:
        if node.outputs[0] in self._depths or not _reads(node, self._depths):  # a bias comes with its product
            return
        sources = [x for x in operands(node) if x in self._depths]
        depth = max(self._depths[x] for x in sources)
        if product := _product(node):
            self.products[depth + 1].append(product)
            self._depths[product.result], self._origins[product.result] = depth + 1, {product.result}
            return
        origins = {y for x in sources if self._depths[x] == depth for y in self._origins[x]}
        self._stages[depth].append(node)
        for y in node.outputs:
            self._depths[y], self._origins[y] = depth, origins


def _positions(rows: Value) -> tuple[Array | None, Value]:
    """The table whose rows are added to those of the embedding, and the sum."""
    for add, other in _addends(rows):
        while (node := other.producer()) and node.op_type in _MOVEMENT and node.inputs[0]:
            other = node.inputs[0]
        if node and node.op_type in ("Gather", "Slice") and (table := _matrix(node.inputs[0])) is not None:
            return table, add.outputs[0]
    return None, rows


def _with_past(graph: onnx_ir.Graph) -> tuple[list[Node], list[Value]]:
    """The nodes and the outputs. Optimum's merged models have a branch of their own for the first tokens."""
    last = graph.outputs[0].producer()
    if last and last.op_type == "If" and all(y.producer() is last for y in graph.outputs):
        branch = last.attributes["then_branch"].as_graph()
        outputs = [branch.outputs[last.outputs.index(y)] for y in graph.outputs]
        return [*(x for x in graph if x is not last), *branch], outputs
    return list(graph), list(graph.outputs)


def operands(node: Node) -> list[Value]:
    """With what its branches read from outside."""
    graphs = [x.as_graph() for x in node.attributes.values() if x.type == onnx_ir.AttributeType.GRAPH]
    inner = [x for graph in graphs for each in graph for x in operands(each) if x.graph is not graph]
    return [*(x for x in node.inputs if x is not None), *inner]


def _reads(node: Node, values: Container[Value]) -> bool:
    """Their elements, and not only a shape or a type."""
    read = node.inputs[:1] if node.op_type == "CastLike" else operands(node)
    return node.op_type not in ("Shape", "Size") and any(x in values for x in read)


def constant(value: Value | None) -> Array | None:
    """In the type in which it is stored."""
    is_transposed = False
    while value and (node := value.producer()) and node.op_type in (*_COPIES, "Transpose"):
        is_transposed ^= node.op_type == "Transpose"
        value = node.inputs[0]
    tensor = onnx_ir.convenience.get_const_tensor(value) if value else None
    return None if tensor is None else tensor.numpy().T if is_transposed else tensor.numpy()


def _matrix(value: Value | None) -> Array | None:
    data = constant(value)
    return data if data is not None and data.ndim == 2 and data.dtype.kind not in "biu" else None


def _addends(value: Value) -> Iterator[tuple[Node, Value]]:
    """The Add that alone reads it, and its other operand."""
    readers = [x for x in value.consumers() if _reads(x, {value})]
    if [x.op_type for x in readers] == ["Add"]:
        yield from ((readers[0], x) for x in readers[0].inputs if x and x is not value)


def _product(node: Node) -> Product | None:
    if node.op_type not in ("MatMul", "Gemm") or (weight := _matrix(node.inputs[1])) is None:
        return None
    get, source, result = node.attributes.get_float, node.inputs[0], node.outputs[0]
    if node.attributes.get_int("transA", 0) or get("alpha", 1.0) != 1 or get("beta", 1.0) != 1:
        raise UnfitError(f'the Gemm "{node.name}" has transA, alpha or beta')
    weight = np.ascontiguousarray(weight if node.attributes.get_int("transB", 0) else weight.T)
    bias = constant(node.inputs[2]) if len(node.inputs) > 2 else None
    for add, other in _addends(result) if bias is None else ():
        if (bias := constant(other)) is not None:
            result = add.outputs[0]
    assert source is not None
    bias = None if bias is None else np.resize(bias, len(weight))
    return Product(node, source, result, Linear(weight, bias))


def norm_in(nodes: Sequence[Node], channels: int) -> Norm | None:
    """From the constants that they read, whether it is one operator or written out."""
    if not any(x.op_type.startswith("Reduce") or x.op_type.endswith("Normalization") for x in nodes):
        return None
    gain, bias, epsilon = None, None, 0.0
    for node in nodes:
        if node.op_type.endswith("Normalization"):
            epsilon = node.attributes.get_float("epsilon", _DEFAULT_EPSILON)
        for data in (x for x in map(constant, node.inputs) if x is not None and x.dtype.kind not in "biu"):
            if data.size == 1 and node.op_type == "Add":
                epsilon = float(data.item())
            elif data.size == channels and gain is None and node.op_type != "Add":
                gain = data.ravel()
            elif data.size == channels:
                bias = data.ravel()
    is_centred = any(x.op_type in ("Sub", "LayerNormalization", "SkipLayerNormalization") for x in nodes)
    return Norm(np.ones(channels, np.float32) if gain is None else gain, epsilon, bias, is_centred)


def operators(nodes: Iterable[Node]) -> str:
    """For a message."""
    return ", ".join(sorted({x.op_type for x in nodes} - set(_MOVEMENT))) or "no operator"

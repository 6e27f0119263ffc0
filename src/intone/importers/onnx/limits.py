"""How large an ONNX model may be. Each check comes before the work that it bounds: see docs/limits.md."""

import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx
import onnx_ir

from intone.errors import IntoneError

MOST_FILE_BYTES = (2 << 30) - 1  # protobuf's own; larger models keep their weights in other files
MOST_CONSTANT_BYTES = 16 << 30
MOST_ELEMENTS = 1 << 30  # of a tensor, as in a program
MOST_NODES = 100_000
MOST_NESTING = 16


class LimitError(Exception):
    """Says which limit a model passes, as the rest of a sentence that starts with its name."""

    def of(self, path: Path) -> IntoneError:
        return IntoneError(f"{path} {self}. That is past intone's limits: export a smaller model, or a part.")


def check_file_size(size: int) -> None:
    if size > MOST_FILE_BYTES:
        raise LimitError(f"has {size:,} bytes, and an ONNX file can have {MOST_FILE_BYTES:,}")


def check_nodes(count: int) -> None:
    if count > MOST_NODES:
        raise LimitError(f"has over {MOST_NODES:,} nodes, once its functions and loops are written out")


def check_structure(model: onnx.ModelProto) -> None:
    """Counts the nodes as inlining would: a few functions that call each other can make billions."""
    functions = {
        (function.domain, function.name, function.overload): function for function in model.functions
    }

    @functools.cache
    def called(name: tuple[str, str, str], depth: int) -> int:
        return size(functions[name].node, depth)

    def size(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        if depth > MOST_NESTING:
            raise LimitError(f"has branches, loops or functions more than {MOST_NESTING} deep")
        check_nodes(count := len(nodes))
        for node in nodes:
            graphs = (graph for x in node.attribute for graph in (x.g, *x.graphs) if graph.node)
            inner = sum(size(graph.node, depth + 1) for graph in graphs)
            name = node.domain, node.op_type, node.overload
            # A function can use a graph that it is given in each of its nodes.
            check_nodes(
                count := count + (called(name, depth + 1) * (1 + inner) if name in functions else inner)
            )
        return count

    check_nodes(sum(len(function.node) for function in model.functions))
    size(model.graph.node, 0)


def check_shape(name: object, shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        raise LimitError(f'has the tensor "{name}" of {list(shape)}, with over {MOST_ELEMENTS:,} elements')


def check_constants(tensors: Iterable[onnx_ir.TensorProtocol]) -> None:
    total = 0
    for tensor in tensors:
        check_shape(tensor.name, [abs(size) for size in tensor.shape.numpy()])
        if (total := total + abs(tensor.nbytes)) > MOST_CONSTANT_BYTES:
            raise LimitError(f"has over {MOST_CONSTANT_BYTES:,} bytes of constants")


def unrolled_size(graph: onnx_ir.Graph, most_steps: int) -> int:
    """Its nodes with each loop written out, as far as the lengths are stated."""

    def size(node: onnx_ir.Node) -> int:
        if node.op_type != "Loop" or "body" not in node.attributes:
            return 1
        count = onnx_ir.convenience.get_const_tensor(node.inputs[0]) if node.inputs[0] else None
        steps = 1 if count is None else min(int(count.numpy().max()), most_steps)
        return steps * unrolled_size(node.attributes["body"].as_graph(), most_steps)

    return max(sum(map(size, graph)), 1)


class Growth:
    """Counts the elements that folding makes out of nothing, as ConstantOfShape, Expand and Tile do."""

    def __init__(self) -> None:
        self._elements = 0

    def add(self, before: int, after: int) -> None:
        self._elements += max(0, after - before)
        if self._elements > MOST_ELEMENTS:
            raise LimitError(f"computes constants of over {MOST_ELEMENTS:,} elements")

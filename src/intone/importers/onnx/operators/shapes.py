"""Operators that read a shape, or make a tensor from one."""

from intone.core import dims
from intone.graph.builder import Operand, constant
from intone.graph.ops import UnsupportedError, require_less
from intone.importers.onnx.node import OnnxNode, imports

SIZES = "Constants and shapes must decide its sizes."


@imports("Shape", moves=True)
def shape(node: OnnxNode) -> Operand:
    return node.sizes(node.input(0).shape[node.get("start", 0) : node.get("end")])


@imports("Size", moves=True)
def size(node: OnnxNode) -> Operand:
    return node.reshape(node.sizes([dims.size(node.input(0).shape)]), ())


def extents(node: OnnxNode, name: str, position: int) -> list[dims.Dim]:
    """Sizes that are to be those of a tensor."""
    sizes: list[dims.Dim] = node.get(name, None, position)
    for dim in sizes:
        if not isinstance(dim, int):
            require_less(0, dim, "its result would be empty")
        elif dim < 0 and node.op_type in ("Tile", "Expand"):
            raise UnsupportedError("it has a negative size")
    return sizes


@imports("ConstantOfShape", moves=True, limits=SIZES)
def filled(node: OnnxNode) -> Operand:
    value = node.get("value")
    return node.expand(
        constant(0.0 if value is None else value.numpy().reshape(())), extents(node, "shape", 0)
    )


@imports("Range", integers="any", limits=SIZES)
def arange(node: OnnxNode) -> Operand:
    start, limit, step = (node.number(name, None, i) for i, name in enumerate(("start", "limit", "delta")))
    if any(isinstance(x, float) and x % 1 for x in (start, limit, step)) or isinstance(step, dims.Expr):
        raise UnsupportedError("it must count in whole numbers, with a constant step")
    first, end = (x if isinstance(x, dims.Expr) else int(x) for x in (start, limit))
    stride = int(step)
    count = dims.maximum(((end - first if stride > 0 else first - end) + abs(stride) - 1) // abs(stride), 0)
    if not isinstance(count, int):
        require_less(0, count, "its result would be empty")
    steps = node.positions(count) if step == 1 else node.multiply(node.positions(count), stride)
    return steps if start == 0 else node.add(steps, node.sizes([first]))

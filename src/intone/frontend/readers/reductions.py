"""Pools and reductions."""

from collections.abc import Iterable

from intone.frontend.readers.window import read_window
from intone.frontend.reading import Operand, Reading, axis_in, reads

_WHOLE = {"MaxPool": "ReduceMax", "AveragePool": "ReduceMean"}


@reads("MaxPool", integers="any")
@reads("AveragePool")
def pool(node: Reading) -> Operand:
    x, op, kernel = node.input(0), node.source.op_type, tuple(node.get("kernel_shape"))
    window, positions = read_window(node, x, kernel)
    if kernel == x.shape[2:] and not any(window["pads"]):
        return _reduce(node, _WHOLE[op], x, range(2, x.rank))
    flags = ("ceil_mode", "count_include_pad") if op == "AveragePool" else ("ceil_mode",)
    window |= {flag: node.get(flag, 0) for flag in flags}
    return node.emit(op, [x], (*x.shape[:2], *positions), kernel_shape=kernel, **window)


@reads("GlobalMaxPool", integers="any")
@reads("GlobalAveragePool")
def global_pool(node: Reading) -> Operand:
    x = node.input(0)
    return _reduce(node, _WHOLE[node.source.op_type.removeprefix("Global")], x, range(2, x.rank))


@reads("ReduceSum", "ReduceMax", "ReduceMin", integers="wide")
@reads("ReduceMean", "ReduceL2", "ReduceSumSquare")
def reduce(node: Reading) -> Operand:
    x, op = node.input(0), node.source.op_type
    default = () if node.get("noop_with_empty_axes", 0) else range(x.rank)
    axes = {axis_in(axis, x.rank) for axis in node.get("axes", None, 1) or default}
    if op in ("ReduceL2", "ReduceSumSquare"):
        y = _reduce(node, "ReduceSum", node.binary("Mul", x, x), axes)
        y = node.emit("Sqrt", [y], y.shape) if op == "ReduceL2" else y
    else:
        y = _reduce(node, op, x, axes)
    return (
        y if node.get("keepdims", 1) else node.reshape(y, [n for a, n in enumerate(x.shape) if a not in axes])
    )


def _reduce(node: Reading, op: str, x: Operand, axes: Iterable[int]) -> Operand:
    axes = tuple(sorted(axes))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return node.emit(op, [x], shape, axes=axes) if axes else x

"""A canonical node as an ONNX model again, so that a float runtime can run it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from intone.graph.graph import Node, Step

_OPSET, _IR_VERSION = 21, 10
_LOWEST = float(np.finfo(np.float32).min)
_LEAST_EPSILON = 1e-35  # a vector of zeros stays zeros


def node_model(node: Node) -> bytes:
    """Its inputs, constants too, are named "0", "1" and so on, so that equal layers give equal models."""
    names = [str(position) for position in range(len(node.inputs))]
    attributes = dict(node.attributes)
    parameters = [numpy_helper.from_array(x, f"p{i}") for i, x in enumerate(_parameters(node, attributes))]
    nodes = list(_spelled_out(node)) or [
        helper.make_node(node.op, names + [p.name for p in parameters], ["y"], **attributes)
    ]
    inputs = [
        helper.make_tensor_value_info(
            name,
            TensorProto.INT64 if node.op == "Gather" and name == "1" else TensorProto.FLOAT,
            [None] * tensor.rank,
        )
        for name, tensor in zip(names, node.inputs, strict=True)
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "node", inputs, [output], parameters)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    return bytes(model.SerializeToString())


def _node(result: str, op: str, *inputs: str, **attributes: Any) -> NodeProto:
    return helper.make_node(op, inputs, [result], **attributes)


def _spelled_out(node: Node) -> Iterator[NodeProto]:
    """The operators that ONNX lacks or types otherwise. Ids and truth values are floats here."""
    attributes = node.attributes
    match node.op:
        case "Function":
            yield from _function(attributes["steps"])
        case "Dense":
            yield from (_node("xw", "MatMul", "0", "1"), _node("y", "Add", "xw", "2"))
        case "Embedding":
            yield from (_node("ids", "Cast", "0", to=TensorProto.INT64), _node("y", "Gather", "1", "ids"))
        case "Equal" | "Less":
            yield from (_node("holds", node.op, "0", "1"), _node("y", "Cast", "holds", to=TensorProto.FLOAT))
        case "Where":
            yield from (_node("if", "Cast", "0", to=TensorProto.BOOL), _node("y", "Where", "if", "1", "2"))
        case "Power":
            yield from _function([Step("Pow", (0, attributes["exponent"]))])
        case "Quotient" | "Remainder":
            yield from _whole_division(node)
        case "Pick":
            yield from _pick(node)
        case "Resample":
            yield from _resample(node)
        case "Interleave":
            yield from _interleave(node)
        case "Suppress":
            yield from _suppress(node)
        case "Softmax":
            yield from _softmax("y", attributes["axis"])
        case "Attend":
            yield from (*_softmax("weights", -1), _node("y", "MatMul", "weights", "2"))
        case "Normalize":
            yield _node("mean", "ReduceMean", "0", "p0")
            yield _node("d", "Sub", "0", "mean") if attributes["centred"] else _node("d", "Identity", "0")
            yield from (_node("square", "Mul", "d", "d"), _node("variance", "ReduceMean", "square", "p0"))
            yield _node("epsilon", "Constant", value_float=max(attributes["epsilon"], _LEAST_EPSILON))
            yield from (_node("guarded", "Add", "variance", "epsilon"), _node("root", "Sqrt", "guarded"))
            yield _node("y", "Div", "d", "root")


def _constant(result: str, numbers: ArrayLike, dtype: str = "int64") -> NodeProto:
    return _node(result, "Constant", value=numpy_helper.from_array(np.array(numbers, dtype)))


def _whole_division(node: Node) -> Iterator[NodeProto]:
    """A divisor of 0 gives the quotient 0."""
    yield from (_node(name, "Cast", x, to=TensorProto.INT64) for name, x in (("a", "0"), ("b", "1")))
    yield from (_constant("one", 1), _node("divides", "Cast", "b", to=TensorProto.BOOL))
    yield from (_node("divisor", "Where", "divides", "b", "one"), _constant("zero", 0))
    yield _node("rest", "Mod", "a", "divisor", fmod=int(node.attributes["truncates"]))
    yield from (_node("even", "Sub", "a", "rest"), _node("ratio", "Div", "even", "divisor"))
    yield _node("whole", "Where", "divides", *(("ratio", "zero") if node.op == "Quotient" else ("rest", "a")))
    yield _node("y", "Cast", "whole", to=TensorProto.FLOAT)


def _pick(node: Node) -> Iterator[NodeProto]:
    axis, shape = node.attributes["axis"], node.output.shape
    size = node.inputs[0].shape[axis]
    yield from (_constant("least", -size, "float32"), _constant("most", size - 1, "float32"))
    yield from (
        _node("inside", "Clip", "1", "least", "most"),
        _node("ids", "Cast", "inside", to=TensorProto.INT64),
    )
    yield from (_constant("shape", shape), _constant("whole", (*shape[:axis], size, *shape[axis + 1 :])))
    yield from (_node("picks", "Expand", "ids", "shape"), _node("x", "Expand", "0", "whole"))
    yield _node("y", "GatherElements", "x", "picks", axis=axis)


def _resample(node: Node) -> Iterator[NodeProto]:
    axis, taps = (
        node.attributes["axis"],
        list(zip(node.attributes["indices"], node.attributes["weights"], strict=True)),
    )
    for tap, (indices, weights) in enumerate(taps):
        yield _constant(f"i{tap}", indices)
        yield _constant(f"w{tap}", np.reshape(weights, (-1, *[1] * (node.output.rank - 1 - axis))), "float32")
        yield _node(f"x{tap}", "Gather", "0", f"i{tap}", axis=axis)
        yield _node(f"term{tap}", "Mul", f"x{tap}", f"w{tap}")
    yield _node("y", "Sum", *(f"term{tap}" for tap in range(len(taps))))


def _interleave(node: Node) -> Iterator[NodeProto]:
    (rows, _, *space), blocks, count = node.inputs[0].shape, node.attributes["blocks"], node.output.shape[1]
    rank, first = len(space), node.attributes["phases_first"]
    pairs = (axis for i in range(rank) for axis in (2 + rank + i, 2 - first + i))
    yield _constant("split", (rows, *((*blocks, count) if first else (count, *blocks)), *space))
    yield _node("phases", "Reshape", "0", "split")
    yield _node("paired", "Transpose", "phases", perm=(0, 1 + rank * first, *pairs))
    yield _constant("merged", (rows, count, *np.multiply(space, blocks)))
    yield _node("whole", "Reshape", "paired", "merged")
    starts = np.array((0, 0, *node.attributes["starts"]))
    yield from (_constant("starts", starts), _constant("ends", starts + node.output.shape))
    yield _node("y", "Slice", "whole", "starts", "ends")


def _suppress(node: Node) -> Iterator[NodeProto]:
    own, rows = node.attributes, node.output.shape[0]
    limits = {"count": "int64", "overlap": "float32", "floor": "float32"}
    yield from (_constant(name, [own[name]], dtype) for name, dtype in limits.items())
    yield _node("picks", "NonMaxSuppression", "0", "1", *limits, center_point_box=int(own["is_centred"]))
    yield from (_constant("column", [0, 0, 0, 1]), _constant("one", 1), _constant("spare", [0, 0, rows, 0]))
    yield from (_node("marked", "Pad", "picks", "column", "one"), _node("long", "Pad", "marked", "spare"))
    yield from (
        _constant("first", [0]),
        _constant("last", [rows]),
        _node("rows", "Slice", "long", "first", "last"),
    )
    yield _node("y", "Cast", "rows", to=TensorProto.FLOAT)


def _softmax(result: str, axis: int) -> Iterator[NodeProto]:
    yield from (
        _node("keep", "Cast", "1", to=TensorProto.BOOL),
        _node("lowest", "Constant", value_float=_LOWEST),
    )
    yield from (
        _node("masked", "Where", "keep", "0", "lowest"),
        _node("shares", "Softmax", "masked", axis=axis),
    )
    yield _node(result, "Mul", "shares", "1")


def _function(steps: Sequence[Step]) -> Iterator[NodeProto]:
    for number, step in enumerate(steps, 1):
        names = [str(x) if isinstance(x, int) else f"{number}.{i}" for i, x in enumerate(step.arguments)]
        for name, argument in zip(names, step.arguments, strict=True):
            if isinstance(argument, float):
                yield helper.make_node("Constant", [], [name], value_float=argument)
        yield helper.make_node(
            step.op, names, ["y" if number == len(steps) else str(number)], **step.attributes
        )


def _parameters(node: Node, attributes: dict[str, Any]) -> list[np.ndarray[Any, Any]]:
    """What ONNX takes as inputs, which is taken out of `attributes`."""
    shape = np.array(node.output.shape, np.int64)
    match node.op:
        case "Reshape" | "Expand":
            return [shape]
        case "Clip":
            return [np.array(attributes.pop(name), np.float32) for name in ("min", "max")]
        case "Pad":
            return [np.array(attributes.pop("pads"), np.int64), np.array(attributes.pop("value"), np.float32)]
        case "Slice":
            starts, steps = (np.array(attributes.pop(name), np.int64) for name in ("starts", "steps"))
            starts %= node.inputs[0].shape
            ends = starts + steps * shape
            return [starts, np.where(ends < 0, np.iinfo(np.int64).min, ends), np.arange(len(shape)), steps]
    return [np.array(attributes.pop("axes"), np.int64)] if "axes" in attributes else []

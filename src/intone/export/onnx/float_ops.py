"""The float operators in ONNX. Ids and truth values are floats in the graph, so those are cast."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from intone.core import dims
from intone.core.dims import Shape
from intone.core.window import Window
from intone.export.onnx.writer import Writer
from intone.graph import ops


def _sliding(writer: Writer, name: str, window: Window, x: str, *others: str, **more: Any) -> str:
    """Padding that the lengths decide is a node of its own."""
    pads = window.before + window.after
    if not dims.is_fixed(pads):
        value = writer.constant(-np.inf if name == "MaxPool" else 0, np.float32)
        x = writer.node("Pad", x, writer.sizes((0, 0, *window.before, 0, 0, *window.after)), value)
        pads = (0,) * len(pads)
    sizes = {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}
    return writer.node(name, x, *others, pads=pads, **sizes, **more)


def _average(writer: Writer, op: ops.AveragePool, x: str, shape: Shape) -> str:
    """With all of the padding counted, and then corrected by the share of each window that does count."""
    mean = _sliding(writer, "AveragePool", op.window, x, count_include_pad=1)
    if op.counted == op.window.before + op.window.after:
        return mean
    sizes = (size + sum(margins) for size, margins in zip(shape[2:], op.margins, strict=True))
    ones = writer.node("Expand", writer.constant(1, np.float32), writer.sizes((1, 1, *sizes)))
    pads, rank = tuple(map(operator.sub, op.window.before + op.window.after, op.counted)), len(shape) - 2
    rest = dataclasses.replace(op.window, before=pads[:rank], after=pads[rank:])
    shares = _sliding(writer, "AveragePool", rest, ones, count_include_pad=1)
    return writer.node(
        "Div", mean, writer.node("Max", shares, writer.constant(1 / op.window.taps, np.float32))
    )


def _scaled(writer: Writer, op: ops.Scaled, x: str, shape: Shape) -> str:
    node, number = writer.node, writer.constant
    step, start, denominator, last = (writer.sizes((n,)) for n in (*op.line, shape[op.axis] - 1))
    positions = node("Range", number(0), node("Squeeze", writer.sizes(op.size)), number(1))
    places = node("Div", node("Add", node("Mul", positions, step), start), denominator)

    def picked(indices: str) -> str:
        return node("Gather", x, node("Min", node("Max", indices, number(0)), last), axis=op.axis)

    if not isinstance(op, ops.Interpolate):
        return picked(places)
    count, terms = number(len(op.weights[0])), []
    for offset, row in enumerate(op.weights, op.first):
        table = number(np.reshape(row, (-1, *[1] * (len(shape) - 1 - op.axis))), np.float32)
        seen = picked(node("Add", node("Div", places, count), number(offset)))
        terms.append(node("Mul", seen, node("Gather", table, node("Mod", places, count))))
    return node("Sum", *terms)


def write(writer: Writer, op: ops.Op, inputs: Sequence[str], shapes: Sequence[Shape]) -> str:
    """An operator that is not listed here has ONNX's name and attributes."""
    node, x, name = writer.node, inputs[0] if inputs else "", type(op).__name__

    def real(numbers: Any) -> str:
        return writer.constant(numbers, np.float32)

    def floats(result: str) -> str:
        return writer.cast(result, np.float32)

    def ids(position: int) -> str:
        return writer.cast(inputs[position], np.int64)

    match op:
        case ops.Chain():
            results = [x]
            for step, arguments in op.steps:
                names = [results[n] if isinstance(n, int) else real(n) for n in arguments]
                results.append(write(writer, step, names, []))
            return results[-1]
        case ops.Power() | ops.WholePower():
            return node("Pow", x, real(op.exponent))
        case ops.Clip():
            return node("Relu", x) if op.is_relu else node("Clip", x, real(op.low), real(op.high))
        case ops.Comparison():
            return floats(node(name, *inputs))
        case ops.Where() | ops.Hide():
            rest = [real(-np.inf if op.is_below else np.inf)] if isinstance(op, ops.Hide) else []
            return node("Where", writer.cast(x, bool), *inputs[1:], *rest)
        case ops.Quotient() | ops.Remainder():
            a, divides = ids(0), writer.cast(inputs[1], bool)
            b = node("Where", divides, ids(1), writer.constant(1))
            left = node("Mod", a, b, fmod=int(op.truncates))
            if isinstance(op, ops.Remainder):
                return floats(node("Where", divides, left, a))
            return floats(node("Where", divides, node("Div", node("Sub", a, left), b), writer.constant(0)))
        case ops.Dense():
            return node("Add", node("MatMul", *inputs[:2]), inputs[2])
        case ops.Conv():
            return _sliding(writer, name, op.window, *inputs, group=op.groups)
        case ops.MaxPool():
            return _sliding(writer, name, op.window, x)
        case ops.AveragePool():
            return _average(writer, op, x, shapes[0])
        case ops.Scaled():
            return _scaled(writer, op, x, shapes[0])
        case ops.Embedding():
            return node("Gather", inputs[1], ids(0))
        case ops.Gather():
            return node("Gather", x, ids(1), axis=op.axis)
        case ops.Pick():
            shape, size = op.shape(*shapes), shapes[0][op.axis]
            inside = node("Min", node("Max", ids(1), writer.sizes((-size,))), writer.sizes((size - 1,)))
            whole = node("Expand", x, writer.sizes((*shape[: op.axis], size, *shape[op.axis + 1 :])))
            return node("GatherElements", whole, node("Expand", inside, writer.sizes(shape)), axis=op.axis)
        case ops.Reshape() | ops.Expand():
            return node(name, x, writer.sizes(op.dims))
        case ops.Sizes():
            return floats(node("Reshape", writer.sizes(op.values), writer.sizes(op.dims)))
        case ops.Transpose():
            return node("Transpose", x, perm=op.order)
        case ops.Slice():
            return writer.slice(x, op.starts, op.dims, op.strides)
        case ops.Pad():
            return node("Pad", x, writer.sizes(op.before + op.after), real(op.value))
        case ops.Interleave():
            for movement in op.movements(shapes[0]):
                x = write(writer, movement, [x], [])
            return x
        case ops.Resample():
            taps = (
                (node("Gather", x, writer.constant(i), axis=op.axis), w)
                for i, w in op.taps([*map(dims.most, shapes[0])])
            )
            return node("Sum", *(node("Mul", picked, real(weights)) for picked, weights in taps))
        case ops.TopK():
            count = writer.constant([op.count])
            return floats(writer.results("TopK", 2, x, count, largest=int(op.largest))[1])
        case ops.Reduce():
            return node(name, x, writer.constant(op.over))
        case ops.Normalize():
            axes = writer.constant(op.over)
            x = node("Sub", x, node("ReduceMean", x, axes)) if op.centred else x
            variance = node("ReduceMean", node("Mul", x, x), axes)
            return node(
                "Div", x, node("Sqrt", node("Add", variance, real(max(op.epsilon, ops.LEAST_EPSILON))))
            )
        case ops.Softmax():
            if len(inputs) == 1:
                return node("Softmax", x, axis=op.axis)
            masked = node("Where", writer.cast(inputs[1], bool), x, real(np.finfo(np.float32).min))
            return node("Mul", node("Softmax", masked, axis=op.axis), inputs[1])
        case ops.Attend():
            return node("MatMul", write(writer, ops.Softmax(-1), inputs[:2], []), inputs[2])
    return node(name, *inputs, **dataclasses.asdict(op))

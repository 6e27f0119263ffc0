"""The float operators in ONNX. Ids and truth values are floats in the graph, so those are cast."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from intone.core.dims import Shape
from intone.core.window import Window
from intone.export.onnx.writer import Writer
from intone.graph import ops


def window_attributes(window: Window) -> dict[str, Any]:
    sizes = {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}
    return sizes | {"pads": (*window.before, *window.after)}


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
            return node("Conv", *inputs, group=op.groups, **window_attributes(op.window))
        case ops.MaxPool():
            return node("MaxPool", x, **window_attributes(op.window))
        case ops.AveragePool():
            mean = node("AveragePool", x, count_include_pad=1, **window_attributes(op.window))
            factors = op.window.taps / op.divisors(ops.fixed(shapes[0][2:]))
            return mean if (factors == 1).all() else node("Mul", mean, real(factors))
        case ops.Embedding():
            return node("Gather", inputs[1], ids(0))
        case ops.Gather():
            return node("Gather", x, ids(1), axis=op.axis)
        case ops.Pick():
            shape, (size,) = op.shape(*shapes), ops.fixed([shapes[0][op.axis]])
            inside = writer.cast(node("Clip", inputs[1], real(-size), real(size - 1)), np.int64)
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
            return node("Pad", x, writer.constant(op.before + op.after), real(op.value))
        case ops.Interleave():
            for movement in op.movements(shapes[0]):
                x = write(writer, movement, [x], [])
            return x
        case ops.Resample():
            taps = (
                (node("Gather", x, writer.constant(i), axis=op.axis), w) for i, w in op.taps(len(shapes[0]))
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

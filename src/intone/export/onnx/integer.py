"""A program as standard ONNX with no floating point, from codes to codes, with the same bits."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from intone.core.channels import Array
from intone.core.dims import Shape
from intone.errors import IntoneError
from intone.export.c.interface import buffers
from intone.export.onnx.arithmetic import INT32, INT64, Arithmetic, Codes, lanes
from intone.export.onnx.selection import nms, top_k
from intone.export.onnx.writer import Writer
from intone.export.written import Figures, Written
from intone.ir import Interval, Program, Value, ops
from intone.ir.interval import exact
from intone.model import Model

_DESCRIPTION = "One sample, from codes to codes. The metadata has the encodings and the inputs' ranges."
_BINARY = {ops.Add: "Add", ops.Sub: "Sub", ops.Mul: "Mul", ops.Min: "Min", ops.Max: "Max"}
_POOLING = {"sum": "Add", "min": "Min", "max": "Max"}
_EXACT_IN_FLOAT64 = 1 << 53


def write_integer_onnx(model: Model, path: Path, measure: Callable[[], Figures]) -> Written:
    program = model.program
    writer = Writer([*program.inputs, *program.outputs])
    inputs = [Codes(writer.input(name, x.dtype, x.shape), x.dtype) for name, x in program.inputs.items()]
    translator = Translator(writer)
    for (name, value), y in zip(program.outputs.items(), translator.program(program, inputs), strict=True):
        writer.output(name, translator.at(y, value.dtype).name, value.dtype, value.shape)
    encodings = {
        kind: {
            x.name: {
                "min": x.value.range.least,
                "max": x.value.range.most,
                "axis": x.encoding.axis,
                "scale": x.encoding.scale.ravel().tolist(),
                "zero_point": x.encoding.zero_point.ravel().tolist(),
            }
            for x in side
        }
        for kind, side in zip(("inputs", "outputs"), buffers(model), strict=True)
    }
    writer.save(path, _DESCRIPTION, {"intone.encodings": json.dumps(encodings)}, measure())
    return Written([str(path)])


class Translator(Arithmetic):
    def program(self, program: Program, inputs: Sequence[Codes]) -> list[Codes]:
        """Its outputs."""
        known = dict(zip(program.inputs.values(), inputs, strict=True))

        def get(value: Value) -> Codes:
            data = ops.data_of(value)
            return known[value] if data is None else self.numbers(data, value.dtype)

        for value in program.values:
            if not value.inputs:
                continue
            self.writer.label = value.origin.node
            weights = ops.data_of(value.inputs[-1]) if isinstance(value.op, ops.Conv | ops.MatMul) else None
            if weights is not None and (isinstance(value.op, ops.Conv) or weights.ndim == 2):
                y = self._weighted(value, get(value.inputs[0]), weights)
            elif isinstance(value.op, ops.Elementwise):
                y = self._elementwise(value, list(map(get, value.inputs)))
            else:
                y = self._other(value, list(map(get, value.inputs)))
            known[value] = self.at(y, INT32) if y.dtype == INT64 and value.range.fits(INT32) else y
        return list(map(get, program.outputs.values()))

    def _elementwise(self, value: Value, inputs: Sequence[Codes]) -> Codes:
        op, ranges = value.op, [x.range for x in value.inputs]
        if isinstance(op, ops.Requantize):
            return self._requantize(op, inputs[0], ranges[0])
        a, *rest = (self.at(x, lanes(value.range, *ranges)) for x in inputs)
        match op:
            case ops.Add() | ops.Sub() | ops.Mul() | ops.Min() | ops.Max():
                return self.apply(_BINARY[type(op)], a, rest[0])
            case ops.Div():
                return self.floor_div(a, rest[0], ranges[0].least)
            case ops.Shift(direction):
                a = a if ranges[1].most < 31 else self.at(a, INT64)
                power = self.take(1 << np.arange(ranges[1].most + 1), rest[0], a.dtype)
                if direction == "left":
                    return self.apply("Mul", a, power)
                return self.floor_div(a, power, ranges[0].least)
            case ops.Compare(relation):
                return self.at(self.holds(relation.capitalize(), a, rest[0]), INT32)
            case ops.Select():
                return self.where(self.holds("Equal", a, 0), rest[1], rest[0])
            case ops.Isqrt():
                return self.isqrt(a, ranges[0].most)
            case ops.BitLength():
                return self.bit_length(a, ranges[0].most)
            case ops.Threshold():
                return self._threshold(op, a, ranges[0])
            case ops.Lookup():
                return self._lookup(op, a)
        raise _no_form(value)

    def _requantize(self, op: ops.Requantize, x: Codes, before: Interval) -> Codes:
        stages = op.stage_bounds(before)
        x, power = self.clamp(x, before, op.lo, op.hi), 1 << op.shift
        constants = (op.origin, op.multiplier, op.offset, op.zero_point, power)
        dtype = lanes(before, *stages.values(), *map(Interval.of, constants))
        x = self.at(x, INT64 if x.dtype == INT64 else dtype)
        x = self.apply("Sub", x, op.origin) if op.origin.any() else x
        x = self.plus(self.times(x, op.multiplier), op.offset)
        if op.shift.any():
            nudged = self.plus(x, (power >> 1) - np.minimum(op.shift, 1) if op.ties == "even" else power >> 1)
            if op.ties == "away":
                is_negative = self.at(self.holds("Less", x, 0), x.dtype)
                nudged = self.apply("Sub", nudged, self.times(is_negative, np.minimum(op.shift, 1)))
            if op.ties == "even":
                odd = self.apply(
                    "Mod", self.floor_div(x, power, stages["scaled"].least), np.minimum(power, 2)
                )
                nudged = self.apply("Add", nudged, odd)
            x = self.floor_div(nudged, power, stages["nudged"].least)
        return self.clamp(self.plus(x, op.zero_point), stages["rounded"], op.y_min, op.y_max)

    def _threshold(self, op: ops.Threshold, x: Codes, before: Interval) -> Codes:
        x = self.at(x, lanes(before, Interval(op.limits.min(), op.limits.max())))
        reached = (self.at(self.holds("GreaterOrEqual", x, limit), INT32) for limit in op.limits)
        count = self.times(functools.reduce(functools.partial(self.apply, "Add"), reached), op.direction)
        ends = Interval(int(op.start.min()) - len(op.limits), int(op.start.max()) + len(op.limits))
        return self.plus(self.at(count, lanes(ends)), op.start)

    def _lookup(self, op: ops.Lookup, x: Codes) -> Codes:
        spacing, entries = 1 << op.fraction_bits, Interval(op.table.min(), op.table.max())
        if spacing == 1:
            return self.take(op.table, x, lanes(entries))
        dtype, index = lanes(entries, Interval(0, op.rise())), self.apply("Div", x, spacing)
        step = self.take(np.diff(op.table.astype(np.int64)), index, dtype)
        rise = self.plus(self.apply("Mul", step, self.apply("Mod", x, spacing)), spacing // 2)
        return self.apply("Add", self.take(op.table, index, dtype), self.floor_div(rise, spacing, -1))

    def _other(self, value: Value, inputs: Sequence[Codes]) -> Codes:
        op, writer, source = value.op, self.writer, value.inputs[0]

        def same(kind: str, x: Codes, *parameters: str, **attributes: object) -> Codes:
            return Codes(writer.node(kind, x.name, *parameters, **attributes), x.dtype)

        match op:
            case ops.Gather(axis):  # a table stays narrow
                indices, size = self.at(inputs[1], INT32).name, source.shape[axis]
                if not isinstance(size, int):
                    indices = writer.node("Min", indices, writer.cast(writer.sizes((size - 1,)), INT32))
                return same("Gather", inputs[0], indices, axis=axis)
            case ops.Reshape(shape):
                return same("Reshape", inputs[0], writer.sizes(shape))
            case ops.Transpose(order):
                return same("Transpose", inputs[0], perm=order)
            case ops.Scan():
                return self._scan(op, value, inputs)
            case ops.TopK(count):
                return top_k(self, self.at(inputs[0], lanes(source.range)), count)
            case ops.Nms():
                return nms(self, op, value, inputs[0], self.at(inputs[1], lanes(value.inputs[1].range)))
        x, *rest = (self.at(y, lanes(value.range, *(v.range for v in value.inputs))) for y in inputs)
        match op:
            case ops.Slice(starts, sizes, strides):
                return Codes(writer.slice(x.name, starts, sizes, strides), x.dtype)
            case ops.Broadcast(shape):
                return same("Expand", x, writer.sizes(shape))
            case ops.Concat(axis):
                return same("Concat", x, *(part.name for part in rest), axis=axis)
            case ops.Pad(before, after, fill):
                return self._padded(x, source, before, after, fill)
            case ops.MatMul():
                return same("MatMul", x, rest[0].name)
            case ops.Pool():
                return self._pool(op, x, value)
            case ops.Reduce(kind, axes):
                if kind != "sum" or value.range.magnitude < _EXACT_IN_FLOAT64:
                    return same(f"Reduce{kind.capitalize()}", x, writer.constant(axes))
                for axis in axes:
                    sums = same("CumSum", x, writer.constant(axis))
                    x = same("Gather", sums, writer.constant([-1]), axis=axis)
                return x
        raise _no_form(value)

    def _scan(self, op: ops.Scan, value: Value, inputs: Sequence[Codes]) -> Codes:
        """ONNX's items lack the first axis, which has the size 1 in a body."""
        body = Program(op.body, {str(index): op.body[position] for index, position in enumerate(op.results)})
        node, first, dtype = self.writer.node, self.writer.constant([0]), lanes(value.range)
        count = len(op.results)

        def step(*given: Codes) -> list[Codes]:
            items = [Codes(node("Unsqueeze", x.name, first), x.dtype) for x in given[count:]]
            states = [self.at(y, dtype) for y in self.program(body, [*items, *given[:count]])]
            return [
                *states,
                Codes(node("Squeeze", node("Concat", *(y.name for y in states), axis=-1), first), dtype),
            ]

        return self.scan(step, [self.at(x, dtype) for x in inputs[-count:]], inputs[:-count], op.reverse)[0]

    def _padded(self, x: Codes, source: Value, before: Shape, after: Shape, fill: Array) -> Codes:
        """ONNX pads with one number. For one in each channel, a padded mask picks between the two."""
        amounts = self.writer.sizes(before + after)
        if fill.size == 1:
            return Codes(
                self.writer.node("Pad", x.name, amounts, self.writer.constant(fill.item(), x.dtype)), x.dtype
            )
        ones = self.writer.node("Expand", self.writer.constant(1, INT32), self.writer.sizes(source.shape))
        is_border = self.holds("Equal", Codes(self.writer.node("Pad", ones, amounts), INT32), 0)
        padded = Codes(self.writer.node("Pad", x.name, amounts), x.dtype)
        return self.where(is_border, self.numbers(fill, x.dtype), padded)

    def _under(self, op: ops.Conv | ops.Pool, x: Codes, source: Value) -> Codes:
        """The input of a window, with its padding."""
        if not op.window.is_padded:
            return x
        x = self.at(x, lanes(op.window.seen(source, op.pad_value), source.range))
        return self._padded(x, source, (0, *op.window.before, 0), (0, *op.window.after, 0), op.pad_value)

    def _pool(self, op: ops.Pool, x: Codes, value: Value) -> Codes:
        """One axis after the other."""
        window, x = op.window, self.at(self._under(op, x, value.inputs[0]), x.dtype)
        axes = zip(value.shape[1:-1], window.kernel, window.strides, window.dilations, strict=True)
        for axis, (count, size, stride, gap) in enumerate(axes, 1):
            cuts = (
                zip((at, at + (count - 1) * stride + 1, axis, stride)) for at in range(0, size * gap, gap)
            )
            taps = [
                Codes(self.writer.node("Slice", x.name, *map(self.writer.sizes, cut)), x.dtype)
                for cut in cuts
            ]
            x = functools.reduce(functools.partial(self.apply, _POOLING[op.kind]), taps)
        return x

    def _weighted(self, value: Value, x: Codes, weights: Array) -> Codes:
        op, source, node = value.op, value.inputs[0], self.writer.node
        summed = weights.reshape(len(weights), -1) if isinstance(op, ops.Conv) else weights.T
        sums = (exact(summed) if summed.itemsize == 8 else summed.astype(np.int64)).sum(1).astype(object)
        if not isinstance(op, ops.Conv):
            return self.product(x, source.range, weights, sums, functools.partial(node, "MatMulInteger"))
        there, window = ops.Transpose((0, value.rank - 1, *range(1, value.rank - 1))), op.window

        def convolve(codes: str, *rest: str) -> str:
            sliding = {"strides": window.strides, "dilations": window.dilations, "group": op.groups}
            sums = node("ConvInteger", node("Transpose", codes, perm=there.order), *rest, **sliding)
            return node("Transpose", sums, perm=there.inverse)

        seen, x = window.seen(source, op.pad_value), self._under(op, x, source)
        return self.product(x, seen, weights.transpose(there.order), sums, convolve)


def _no_form(value: Value) -> IntoneError:
    return IntoneError(
        f'node "{value.origin.node}" needs the operator {value.op.name}, which has no form in integer ONNX. '
        "Export to C or WebAssembly instead."
    )

"""The elementwise part of a kernel, as statements on vectors.

The statements see `row`, `c` (the first channel of the vector), `n` (how many of its lanes count)
and the anchor's result `acc`. Proven ranges choose between 32-bit and 64-bit lanes, and drop each
step that cannot change a value.
"""

import numpy as np

from intone.codegen import vectors
from intone.codegen.bit_planes import Plane
from intone.codegen.fusion import Group, picks_rows
from intone.codegen.high_product import HighProduct
from intone.codegen.operands import Operand, Operands, wrapped
from intone.codegen.scalars import CHANNEL, ROW, Size
from intone.codegen.targets import Target
from intone.codegen.uniform_thresholds import as_requantize
from intone.codegen.vectors import Assign, Call, Variable, Vector, call, converted, width_of
from intone.core import channels, dims
from intone.core.channels import Array
from intone.ir import Interval, Shape, Value, ops
from intone.ir.interval import exact


class Epilogue:
    def __init__(self, group: Group, operands: Operands, acc_width: int = 32) -> None:
        self.acc = Variable("acc", acc_width)
        self.statements: list[vectors.Statement] = []
        self.has_lookup = self.has_long_product = False  # the steps that are slow enough to interleave
        self._shape, self._operands = group.shape, operands
        is_dense = (
            group.anchor is not None and group.anchor.op.is_product and dims.capacity(group.shape[:-1]) == 1
        )
        self._shares_code = operands.is_compact and is_dense
        self._registers: dict[Value, Vector] = {group.anchor: self.acc} if group.anchor else {}
        for value in group.epilogue:
            self._registers[value] = self._narrowed(self._compute(value), value.range)
        self.statements += map(self._store, group.stored)

    @property
    def cycles(self) -> float:
        """For one vector, roughly."""
        return len(self.statements) / 2

    def interleaves(self, target: Target) -> bool:
        """After a product. Compact code has few registers, and takes that only to hide a lookup."""
        return target.lanes > 1 and (self.has_lookup or not target.memory.is_compact)

    def after(self, acc: vectors.Argument) -> list[vectors.Statement]:
        return [Assign(self.acc, acc), *self.statements]

    def _let(self, x: Vector | None, width: int = 0) -> Variable:
        variable = Variable(f"t{len(self.statements)}", x.width if x else width)
        self.statements.append(Assign(variable, x))
        return variable

    def _apply(self, function: str, width: int, *arguments: vectors.Argument) -> Vector:
        return self._let(call(function, width, *arguments))

    def _narrowed(self, x: Vector, bounds: Interval) -> Vector:
        return self._let(converted(x, 32)) if x.width > width_of(bounds) else x

    def _multiply(self, width: int, a: Vector, b: Vector) -> Vector:
        """A wide product stays an expression, because a shift that follows does better from its factors."""
        self.has_long_product |= width == 64
        product = call("mul", width, a, b)
        return product if width == 64 and a.width == b.width == 32 else self._let(product)

    def _add(self, width: int, a: Vector, b: Vector) -> Vector:
        total = call("add", width, a, b)
        return total if width == 64 and _is_product(a) else self._let(total)

    def _shift_right(self, width: int, x: Vector, by: Vector, amounts: Interval, result: Interval) -> Vector:
        """Few processors shift 64-bit lanes with their sign. A result of 32 bits needs none of its copies."""
        if width == 32 or not result.fits("int32"):
            return self._apply("shr", width, x, by)
        first = by
        if amounts.most > 32:
            first = _splat(32) if amounts.least >= 32 else self._apply("min", 32, by, _splat(32))
        match call("add", 64, x, _splat(0, 64)) if _is_product(x) else x:
            case Call("add64", (Call("mul64", (Call("widen", (a,)), Call("widen", (b,)))), addend)):
                x = self._let(Call("mul_add_shr32", (a, b, addend, converted(first, 32)), 32))
            case _:
                x = self._let(Call("shr_narrow", (converted(x, 64), converted(first, 64)), 32))
        if first is by:
            return x
        rest = call("sub", 32, by, first) if amounts.least < 32 else call("and", 32, by, _splat(31))
        return self._apply("shr", 32, x, self._let(rest))

    def _row_start(self, operand: Operand, shape: Shape) -> Size:
        return self._operands.row_start(operand, shape, self._shape[:-1])

    def _load(self, operand: Operand, shape: Shape, start: Size | None = None) -> Vector:
        """From a tensor that broadcasts to the kernel's shape."""
        start = self._row_start(operand, shape) if start is None else start
        if shape[-1] == 1:
            return call("splat", operand.width, operand.element(start))
        return vectors.load(operand, start + CHANNEL)

    def _store(self, value: Value) -> Call:
        out, x = self._operands.write(value), converted(self._registers[value], width_of(value.range))
        if isinstance(value.op, Plane):
            start = ROW * self._operands.size(value.shape[-1:])
            return Call("store_bits", (out.address(start), CHANNEL, x, "n"))
        offset = self._row_start(out, value.shape) + (0 if value.shape[-1] == 1 else CHANNEL)
        return Call(f"store_{out.suffix}", (out.address(offset), x, out.lanes))

    def _numbers(self, name: str, array: Array) -> Vector:
        """A constant. A single number becomes part of the code."""
        array = channels.compact(array)
        width = width_of(Interval(int(array.min()), int(array.max())))
        if array.size == 1:
            return _splat(int(array[0]), width)
        if len(channels.long_axes(array)) > 1:
            return self._load(self._operands.constant(name, array), array.shape)
        return self._load(self._operands.numbers(name, array, width), array.shape)

    def _factor(self, name: str, array: Array) -> Vector:
        """In compact code a dense layer reads even a single one, so that layers can share their kernel."""
        if not (self._shares_code and array.size == 1 and Interval.of(array).fits("int32")):
            return self._numbers(name, array)
        return call("splat", 32, self._operands.constant(name, array.astype(np.int32)).element(0))

    def _get(self, value: Value) -> Vector:
        if value not in self._registers:
            data = ops.data_of(value)
            if data is not None:
                return self._numbers("k", data.astype(value.dtype))
            self._registers[value] = self._let(self._load(self._operands.read(value), value.shape))
        return self._registers[value]

    def _compute(self, value: Value) -> Vector:
        op, ranges = value.op, [source.range for source in value.inputs]
        if picks_rows(value):
            table, indices = map(self._operands.read, value.inputs)
            return self._load(table, value.shape, indices.index(ROW) * self._operands.size(value.shape[-1:]))
        inputs, width = [self._get(source) for source in value.inputs], width_of(value.range, *ranges)
        match op:
            case ops.Requantize():
                return self._requantize(op, inputs[0], ranges[0])
            case ops.Lookup():
                return self._lookup(op, inputs[0], ranges[0])
            case Plane(coding, index) if coding.span == 2:
                return self._apply("less", 32, _splat(coding.least + index), inputs[0])
            case Plane(coding, index):  # only the lowest bit is stored
                steps = self._apply("sub", 32, inputs[0], _splat(coding.least))
                return self._apply("shr", 32, steps, _splat(index))
            case ops.Threshold():
                return self._threshold(op, inputs[0], ranges[0], value.range)
            case ops.Div() | ops.Isqrt() | ops.BitLength():  # lane by lane
                return self._apply(op.name, width, *inputs, "n")
            case ops.Compare(relation):
                return self._apply(relation, width, *inputs)
            case ops.Shift(direction):
                width = width if ranges[1].most < 32 else 64
                # Lanes past `n` hold anything, and C leaves a shift by too much undefined.
                amount = self._apply("and", 32, inputs[1], _splat(width - 1))
                if direction == "left":
                    return self._apply("shl", width, inputs[0], amount)
                return self._shift_right(width, inputs[0], amount, ranges[1], value.range)
            case ops.Mul():  # these three wrap, so only the result has to fit
                return self._multiply(width_of(value.range), *inputs)
            case ops.Add():
                return self._add(width_of(value.range), *inputs)
            case ops.Sub():
                width = width_of(value.range)
        return self._apply(op.name, width, *inputs)

    def _clamp(self, x: Vector, before: Interval, low: Array, high: Array) -> Vector:
        before = before.on(channels.axis_of(low, high)) if low.size + high.size > 2 else before
        ends = [np.minimum(np.maximum(end, exact(low)), exact(high)) for end in (before.low, before.high)]
        both = Interval.spanning(before.low, before.high, *ends)
        for function, limit, binds in (("max", low, before.low < low), ("min", high, before.high > high)):
            if binds.any():
                numbers = self._numbers(function, np.clip(limit, both.least, both.most))
                x = self._apply(function, width_of(both), x, numbers)
        return self._narrowed(x, Interval(*ends))

    def _requantize(self, op: ops.Requantize, x: Vector, before: Interval) -> Vector:
        """At most: clamp, multiply, add, shift, add, clamp. The other constants fold into the first add."""
        k = {name: exact(array) for name, array in op.constants.items()}
        stages = op.stage_bounds(before)
        nudged, rounded = stages["nudged"], stages["rounded"]
        width = width_of(stages["scaled"], nudged, rounded) if op.shift.max() < 32 else 64
        x = self._clamp(x, before, op.lo, op.hi)
        if width == 64 and (high := op.multiplier.max() > 1 and HighProduct.of(op, stages["difference"])):
            if op.origin.any():
                x = self._apply("sub", 32, x, self._numbers("origin", wrapped(op.origin, 32)))
            if high.left.any():
                x = self._apply("shl", 32, x, self._factor("left", high.left))
            self.has_long_product = True
            x = self._apply("mul_high", 32, x, self._factor("multiplier", op.multiplier))
            return self._requantize(high.rest, x, high.range)

        lifted = k["zero_point"] << k["shift"]
        lifts = op.ties != "even" and Interval(nudged.low + lifted, nudged.high + lifted).fits(f"int{width}")
        early, late = (k["zero_point"], exact(0)) if lifts else (exact(0), k["zero_point"])
        addend, shift = k["offset"] - k["origin"] * k["multiplier"], _splat(0)
        if op.shift.any():
            shift = self._factor("shift", op.shift)
        if (op.multiplier != 1).any():
            x = self._multiply(width, x, self._factor("multiplier", wrapped(op.multiplier, width)))
        if op.ties == "up":
            x = self._add_rounding(width, x, addend, early, op.shift, shift)
        else:
            if addend.any():
                x = self._add(width, x, self._numbers("addend", wrapped(addend, width)))
            x = self._add_rounding(
                width, self._broken_tie(op, width, x, shift), exact(0), early, op.shift, shift
            )
        if op.shift.any():
            unmoved = Interval(rounded.low - late, rounded.high - late)
            x = self._shift_right(width, x, shift, Interval.of(op.shift), unmoved)
        if late.any():
            last = width_of(rounded)
            x = self._apply("add", last, x, self._numbers("zero_point", wrapped(late, last)))
        return self._clamp(x, rounded, op.y_min, op.y_max)

    def _broken_tie(self, op: ops.Requantize, width: int, x: Vector, shift: Vector) -> Vector:
        """Less one where a tie must go down, so that all can then round up."""
        if not op.shift.any():
            return x
        if op.ties == "away":
            down = self._apply("shr", width, x, _splat(width - 1, width))
        else:
            is_odd = self._apply("and", width, self._apply("shr", width, x, shift), _splat(1, width))
            down = self._apply("sub", width, is_odd, _splat(1, width))
        if not op.shift.all():
            down = self._apply("and", width, down, self._numbers("rounds", -np.minimum(op.shift, 1)))
        return self._apply("add", width, x, down)

    def _add_rounding(
        self, width: int, x: Vector, addend: Array, zero_point: Array, bits: Array, shift: Vector
    ) -> Vector:
        """Adds a half and the zero point as they are before the shift. Compact code works those out."""
        doubled = 2 * zero_point + 1 << exact(bits)
        total = addend + (doubled >> 1)
        is_simple = zero_point.size == 1 and not addend.any() and Interval.of(doubled).fits("int32")
        if self._operands.is_compact and is_simple and not _is_splat(shift):
            both = self._apply("shl", 32, _splat(int(2 * zero_point.item() + 1)), shift)
            return self._add(width, x, self._apply("shr", 32, both, _splat(1)))
        return self._add(width, x, self._numbers("addend", wrapped(total, width))) if total.any() else x

    def _threshold(self, op: ops.Threshold, x: Vector, before: Interval, result: Interval) -> Vector:
        """Unless the limits are evenly spaced, this counts those above `x`, with one comparison each."""
        if line := as_requantize(op, before):
            count, width = self._requantize(line, x, before), width_of(result)
            if op.direction.min() < 0:
                count = self._apply("mul", width, count, self._numbers("direction", op.direction))
            if op.start.any():
                count = self._apply("add", width, count, self._numbers("start", wrapped(op.start, width)))
            return count
        limits = np.clip(exact(op.limits), before.least, before.most + 1)
        width = width_of(Interval(before.least, max(before.most, int(limits.max()))))
        above = self._apply("less", width, x, self._numbers("limit", limits[0]))
        for limit in limits[1:]:
            is_below = self._apply("less", width, x, self._numbers("limit", limit))
            above = self._apply("add", width, above, is_below)
        width, top = width_of(result), exact(op.start) + exact(op.direction) * len(limits)
        if op.direction.min() < 0:
            above = self._apply("mul", width, above, self._numbers("direction", op.direction))
        return self._apply("sub", width, self._numbers("top", wrapped(top, width)), above)

    def _lookup(self, op: ops.Lookup, x: Vector, before: Interval) -> Vector:
        bits, entries = op.fraction_bits, Interval(op.table.min(), op.table.max())
        width = width_of(before, entries, Interval(0, op.rise() if bits else 0))
        self.has_lookup = True
        if not bits and width == 32 and self._operands.is_compact and entries.dtype.itemsize < 4:
            table = self._operands.numbers("table", op.table, width)
            return self._let(Call(f"lookup_{table.suffix}", (table.name, x, "n"), 32))
        table = self._operands.constant("table", op.table.astype(f"int{width}"))
        if not bits:
            return self._apply("lookup", width, table.name, x, "n")
        index = self._apply("shr", width, x, _splat(bits, width))
        fraction = self._apply("and", width, x, _splat((1 << bits) - 1, width))
        step = self._let(None, width)
        here = self._apply("lookup_step", width, table.name, index, vectors.Reference(step), "n")
        rise = self._apply("mul", width, step, fraction)
        rise = self._apply("add", width, rise, _splat(1 << bits - 1, width))
        return self._apply("add", width, here, self._apply("shr", width, rise, _splat(bits, width)))


def _is_product(x: Vector) -> bool:
    return isinstance(x, Call) and x.function == "mul64"


def _is_splat(x: Vector) -> bool:
    return isinstance(x, Call) and isinstance(x.arguments[0], int)


def _splat(number: int, width: int = 32) -> Vector:
    return call("splat", width, number)

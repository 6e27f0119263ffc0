"""The elementwise part of a kernel, as statements on vectors.

The statements see `row`, `c` (the first channel of the vector), `n` (how many of its lanes count)
and the anchor's result `acc`. Proven ranges choose between 32-bit and 64-bit lanes, and drop each
step that cannot change a value.
"""

from dataclasses import dataclass

import numpy as np

from intone.codegen.bit_planes import Plane
from intone.codegen.fusion import Group, picks_rows
from intone.codegen.operands import Operand, Operands, literal, wrapped
from intone.codegen.uniform_thresholds import as_requantize
from intone.core import channels
from intone.core.channels import Array
from intone.ir import Interval, Shape, Value, ops
from intone.ir.interval import exact
from intone.ir.ops.rescaling import rounding_nudge


def width_of(*ranges: Interval) -> int:
    return 32 if all(interval.fits("int32") for interval in ranges) else 64


@dataclass(frozen=True)
class Vector:
    text: str
    width: int
    terms: tuple[str, ...] = ()  # where it is the product of two 32-bit vectors, perhaps plus a third

    def at(self, width: int) -> str:
        if width == self.width:
            return self.text
        return f"{'widen' if width == 64 else 'narrow'}({self.text})"


def epilogue_statements(group: Group, operands: Operands, acc_width: int = 32) -> list[str]:
    epilogue = _Epilogue(group.shape, operands)
    if group.anchor:
        epilogue.registers[group.anchor] = Vector("acc", acc_width)
    for value in group.epilogue:
        epilogue.registers[value] = epilogue.narrowed(epilogue.compute(value), value.range)
    for value in group.stored:
        out, vector = operands.write(value), epilogue.registers[value]
        place, text = epilogue.place(out, value.shape), vector.at(width_of(value.range))
        if isinstance(value.op, Plane):
            epilogue.lines.append(f"store_bits({out} + row * {value.shape[-1]}, c, {text}, n);")
            continue
        epilogue.lines.append(f"store_{out.suffix}({out} + {place}, {text}, {_lanes(out)});")
    return epilogue.lines


def _lanes(operand: Operand) -> str:
    """Rows in the scratch are whole vectors long."""
    return "LANES" if operand.stride > 1 else "n"


class _Epilogue:
    def __init__(self, shape: Shape, operands: Operands) -> None:
        self.shape, self.operands = shape, operands
        self.registers: dict[Value, Vector] = {}
        self.lines: list[str] = []

    def let(self, width: int, text: str) -> Vector:
        name = f"t{len(self.lines)}"
        self.lines.append(f"const v{width} {name} = {text};")
        return Vector(name, width)

    def call(self, function: str, width: int, *arguments: Vector | str) -> Vector:
        texts = (x if isinstance(x, str) else x.at(width) for x in arguments)
        return self.let(width, f"{function}{width}({', '.join(texts)})")

    def multiplied(self, width: int, a: Vector, b: Vector) -> Vector:
        """A wide product stays an expression, because a shift that follows does better from its terms."""
        if width == 64 and a.width == b.width == 32:
            return Vector(f"mul64({a.at(64)}, {b.at(64)})", 64, (a.text, b.text))
        return self.call("mul", width, a, b)

    def added(self, width: int, a: Vector, b: Vector) -> Vector:
        if width == 64 and len(a.terms) == 2:
            return Vector(f"add64({a.text}, {b.at(64)})", 64, (*a.terms, b.at(64)))
        return self.call("add", width, a, b)

    def narrowed(self, x: Vector, own: Interval) -> Vector:
        return self.let(32, x.at(32)) if x.width > width_of(own) else x

    def shifted_right(
        self, width: int, x: Vector, amount: Vector, amounts: Interval, result: Interval
    ) -> Vector:
        """Few processors shift 64-bit lanes with their sign. A result of 32 bits needs none of its copies."""
        if width == 32 or not result.fits("int32"):
            return self.call("shr", width, x, amount)
        first = amount
        if amounts.most > 32:
            half = Vector("splat32(32)", 32)
            first = half if amounts.least >= 32 else self.call("min", 32, amount, half)
        if x.terms:
            x = self.call("mul_add_shr", 32, *(*x.terms, "splat64(0)")[:3], first)
        else:
            x = self.let(32, f"shr_narrow({x.at(64)}, {first.at(64)})")
        if first is amount:
            return x
        rest = (
            self.call("sub", 32, amount, first)
            if amounts.least < 32
            else self.call("and", 32, amount, "splat32(31)")
        )
        return self.call("shr", 32, x, rest)

    def place(self, operand: Operand, shape: Shape) -> str:
        """The offset of this vector in a tensor that broadcasts to the kernel's shape."""
        start = self.operands.row_of(operand, shape, self.shape[:-1])
        if shape[-1] == 1:
            return start
        return "c" if start == "0" else f"{start} + c"

    def load(self, operand: Operand, shape: Shape, place: str | None = None) -> Vector:
        width, place = 64 if operand.dtype == np.int64 else 32, place or self.place(operand, shape)
        if shape[-1] == 1:
            return Vector(f"splat{width}({operand}[{place}])", width)
        return Vector(f"load_{operand.suffix}({operand} + {place}, {_lanes(operand)})", width)

    def numbers(self, name: str, array: Array) -> Vector:
        """A constant. A per-channel one is stored at the lanes' width, where loading it is free."""
        array = channels.compact(array)
        width = width_of(Interval(int(array.min()), int(array.max())))
        if array.size == 1:
            return Vector(f"splat{width}({literal(int(array[0]))})", width)
        stored = array.astype(f"int{width}") if len(channels.long_axes(array)) == 1 else array
        return self.load(self.operands.constant(name, stored), array.shape)

    def get(self, value: Value) -> Vector:
        if value not in self.registers:
            data = ops.data_of(value)
            if data is not None:
                return self.numbers("k", data.astype(value.dtype))
            loaded = self.load(self.operands.read(value), value.shape)
            self.registers[value] = self.let(loaded.width, loaded.text)
        return self.registers[value]

    def compute(self, value: Value) -> Vector:
        op, ranges = value.op, [source.range for source in value.inputs]
        if picks_rows(value):
            table, indices = (self.operands.read(x) for x in value.inputs)
            start = f"(idx){indices}[row] * {self.operands.size(value.shape[-1:])}"
            return self.load(table, value.shape, start if value.shape[-1] == 1 else f"{start} + c")
        inputs, width = [self.get(source) for source in value.inputs], width_of(value.range, *ranges)
        match op:
            case ops.Requantize():
                return self.requantize(op, inputs[0], ranges[0])
            case ops.Lookup():
                return self.lookup(op, inputs[0], ranges[0])
            case Plane(coding, index) if coding.span == 2:
                return self.call("less", 32, f"splat32({coding.least + index})", inputs[0])
            case Plane(coding, index):  # only the lowest bit is stored
                steps = self.call("sub", 32, inputs[0], f"splat32({coding.least})")
                return self.call("shr", 32, steps, f"splat32({index})")
            case ops.Threshold():
                return self.threshold(op, inputs[0], ranges[0], value.range)
            case ops.Div() | ops.Isqrt() | ops.BitLength():  # lane by lane
                return self.call(op.name, width, *inputs, "n")
            case ops.Compare(relation):
                return self.call(relation, width, *inputs)
            case ops.Shift(direction):
                width = width if ranges[1].most < 32 else 64
                # Lanes past `n` hold anything, and C leaves a shift by too much undefined.
                amount = self.call("and", 32, inputs[1], f"splat32({width - 1})")
                if direction == "left":
                    return self.call("shl", width, inputs[0], amount)
                return self.shifted_right(width, inputs[0], amount, ranges[1], value.range)
            case ops.Mul():  # these three wrap, so only the result has to fit
                return self.multiplied(width_of(value.range), *inputs)
            case ops.Add():
                return self.added(width_of(value.range), *inputs)
            case ops.Sub():
                return self.call(op.name, width_of(value.range), *inputs)
        return self.call(op.name, width, *inputs)

    def clamp(self, x: Vector, before: Interval, low: Array, high: Array) -> Vector:
        before = before.on(channels.axis_of(low, high)) if low.size + high.size > 2 else before
        ends = [np.minimum(np.maximum(end, exact(low)), exact(high)) for end in (before.low, before.high)]
        both = Interval.spanning(before.low, before.high, *ends)
        for function, limit, binds in (("max", low, before.low < low), ("min", high, before.high > high)):
            if binds.any():
                numbers = self.numbers(function, np.clip(limit, both.least, both.most))
                x = self.call(function, width_of(both), x, numbers)
        return self.narrowed(x, Interval(*ends))

    def requantize(self, op: ops.Requantize, x: Vector, before: Interval) -> Vector:
        """At most: clamp, multiply, add, shift, add, clamp. The other constants fold into the first add."""
        k = {name: exact(array) for name, array in op.constants.items()}
        stages = op.stage_bounds(before)
        nudged, rounded = stages["nudged"], stages["rounded"]
        width = width_of(stages["scaled"], nudged, rounded) if op.shift.max() < 32 else 64
        addend, zero_point = k["offset"] - k["origin"] * k["multiplier"], k["zero_point"]
        if op.ties == "up":
            addend = addend + rounding_nudge(addend, k["shift"], "up")
            lifted = zero_point << k["shift"]
            if Interval(nudged.low + lifted, nudged.high + lifted).fits(f"int{width}"):
                addend, zero_point = addend + lifted, exact(0)

        x = self.clamp(x, before, op.lo, op.hi)
        if (op.multiplier != 1).any():
            x = self.multiplied(width, x, self.numbers("multiplier", wrapped(op.multiplier, width)))
        if addend.any():
            x = self.added(width, x, self.numbers("addend", wrapped(addend, width)))
        if op.shift.any():
            shift = self.numbers("shift", op.shift)
            if op.ties == "even":
                rounds = np.minimum(op.shift, 1)
                odd = self.call("and", width, self.call("shr", width, x, shift), self.numbers("odd", rounds))
                x = self.call("add", width, x, self.numbers("half", ((1 << op.shift) >> 1) - rounds))
                x = self.call("add", width, x, odd)
            unmoved = Interval(rounded.low - zero_point, rounded.high - zero_point)
            x = self.shifted_right(width, x, shift, Interval.of(op.shift), unmoved)
        if zero_point.any():
            last = width_of(rounded)
            x = self.call("add", last, x, self.numbers("zero_point", wrapped(zero_point, last)))
        return self.clamp(x, rounded, op.y_min, op.y_max)

    def threshold(self, op: ops.Threshold, x: Vector, before: Interval, result: Interval) -> Vector:
        """Unless the limits are evenly spaced, this counts those above `x`, with one comparison each."""
        if line := as_requantize(op, before):
            count, width = self.requantize(line, x, before), width_of(result)
            if op.direction.min() < 0:
                count = self.call("mul", width, count, self.numbers("direction", op.direction))
            return (
                self.call("add", width, count, self.numbers("start", wrapped(op.start, width)))
                if op.start.any()
                else count
            )
        limits = np.clip(exact(op.limits), before.least, before.most + 1)
        width = width_of(Interval(before.least, max(before.most, int(limits.max()))))
        above = self.call("less", width, x, self.numbers("limit", limits[0]))
        for limit in limits[1:]:
            above = self.call("add", width, above, self.call("less", width, x, self.numbers("limit", limit)))
        width, top = width_of(result), exact(op.start) + exact(op.direction) * len(limits)
        if op.direction.min() < 0:
            above = self.call("mul", width, above, self.numbers("direction", op.direction))
        return self.call("sub", width, self.numbers("top", wrapped(top, width)), above)

    def lookup(self, op: ops.Lookup, x: Vector, before: Interval) -> Vector:
        bits, entries = op.fraction_bits, Interval(op.table.min(), op.table.max())
        width = width_of(before, entries, Interval(0, op.rise() if bits else 0))
        table = self.operands.constant("table", op.table.astype(f"int{width}"))
        if not bits:
            return self.call("lookup", width, table.name, x, "n")
        index = self.call("shr", width, x, f"splat{width}({bits})")
        fraction = self.call("and", width, x, f"splat{width}({(1 << bits) - 1})")
        step = f"step{len(self.lines)}"
        self.lines.append(f"v{width} {step};")
        here = self.call("lookup_step", width, table.name, index, f"&{step}", "n")
        rise = self.call("mul", width, step, fraction)
        rise = self.call("add", width, rise, f"splat{width}({1 << (bits - 1)})")
        return self.call("add", width, here, self.call("shr", width, rise, f"splat{width}({bits})"))

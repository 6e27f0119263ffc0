"""What rules work with: codes that carry their encoding, and the means to make more."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.encoding import Encoding, binary_scale
from intone.errors import IntoneError
from intone.graph import Graph, Tensor
from intone.ir import Dim, Operator, Origin, Shape, Value, ops
from intone.lowering.rescale import Rescaling
from intone.quantization.plan import Plan, QParams, RequantizeMode

_FINE_BITS = 22  # to which narrow codes are refined before anything is rounded to their scale
_PREQUANTIZED_BITS = 28  # the same, between a model's own quantizers: finer than float32
_FACTOR_BITS = 15  # of the explicit factor that stands in for a multiplier in the mode "shift"
_ON_SIZES: dict[str, Operator] = {
    "+": ops.Add(),
    "-": ops.Sub(),
    "*": ops.Mul(),
    "//": ops.Div(),
    "min": ops.Min(),
    "max": ops.Max(),
    "<": ops.Compare("less"),
    "==": ops.Compare("equal"),
}


@dataclass(frozen=True)
class Quantized:
    """A real tensor, in the layout of the float graph."""

    codes: Value
    encoding: Encoding

    @property
    def scale(self) -> Array:
        return self.encoding.scale

    @property
    def zero_point(self) -> Array:
        return self.encoding.zero_point

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(dims.most, self.codes.shape))

    @property
    def is_narrow(self) -> bool:
        return self.codes.dtype.itemsize <= 2

    def ends(self) -> tuple[Array, Array]:
        """The least and the greatest code that the proof allows, for each channel of the encoding."""
        proven = self.codes.range.on(self.encoding.axis)
        return proven.low, proven.high

    def extent(self) -> Array:
        """The largest real magnitude that the proof allows, for each channel of the encoding."""
        ends = (np.abs(end.astype(np.float64) - self.zero_point) for end in self.ends())
        return np.asarray(np.maximum(*ends) * self.scale)


@dataclass(frozen=True)
class Builder:
    """Makes the values of one node."""

    plan: Plan
    origin: Origin
    mode: RequantizeMode
    lowered: Mapping[Tensor, Quantized] = field(default_factory=dict)  # every tensor before the node
    is_prequantized: bool = False  # it lies between a model's own quantizers, whose codes must not change

    @property
    def graph(self) -> Graph:
        return self.plan.graph

    def apply(self, op: Operator, *inputs: Value) -> Value:
        return Value(op, *inputs, origin=self.origin)

    def integers(self, numbers: ArrayLike, rank: int = 1) -> Value:
        """A constant, from numbers that are rounded to the nearest."""
        array = np.asarray(numbers)
        if array.dtype.kind == "f":
            if not np.abs(array).max() < 2.0**62:
                raise IntoneError(
                    f'node "{self.origin.node}" has a constant too large beside its other numbers.'
                )
            array = np.rint(array).astype(np.int64)
        return ops.constant(array, rank, self.origin)

    def arithmetic(self, op: Operator, x: Value, numbers: ArrayLike) -> Value:
        return self.apply(op, x, self.beside(numbers, x.shape))

    def beside(self, numbers: ArrayLike, shape: Shape) -> Value:
        """A constant that broadcasts to a shape."""
        return self.cut(self.integers(channels.compact(np.asarray(numbers)), len(shape)), shape)

    def cut(self, constant: Value, shape: Shape) -> Value:
        """A constant that was made at the bounds of a shape, at its length on each axis that it has."""
        sizes = tuple(1 if size == 1 else dim for size, dim in zip(constant.shape, shape, strict=True))
        whole = ops.Slice((0,) * len(sizes), sizes, (1,) * len(sizes))
        return constant if dims.is_fixed(sizes) else self.apply(whole, constant)

    def clamp(self, x: Value, low: int, high: int) -> Value:
        """Also tells the proof what intervals cannot show."""
        x = self.arithmetic(ops.Max(), x, low) if x.range.least < low else x
        return self.arithmetic(ops.Min(), x, high) if x.range.most > high else x

    def whole(self, x: Quantized) -> Value:
        """The numbers themselves, of a tensor that holds whole ones."""
        if (x.scale == 1).all() and not x.zero_point.any():
            return x.codes
        if (known := ops.data_of(x.codes)) is not None:
            return self.integers((known - x.zero_point) * x.scale)
        ends = [(end.astype(np.float64) - x.zero_point) * x.scale for end in x.ends()]
        low, high = round(ends[0].min()), round(ends[1].max())
        return self.round(x, QParams(Encoding(1.0), low, high, "wide")).codes

    def constant(self, tensor: Tensor) -> Quantized:
        """Real numbers at one scale, a power of two, so that whole numbers stay exact."""
        reals = tensor.constant.astype(np.float64)
        scale = binary_scale(reals, self.plan.constant_bits - 1)
        limit = 2 ** (self.plan.constant_bits - 1) - 1
        if 1 < scale <= 2**self.plan.constant_bits and not (reals % 1).any():
            scale, limit = 1.0, 2**31
        codes = self.integers(np.clip(reals / scale, -limit, limit))
        codes = self.cut(codes, tensor.shape)
        return Quantized(self.filled(codes, tensor.shape), Encoding(scale))

    def filled(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.apply(ops.Broadcast(shape), x)

    def size(self, dim: Dim, rank: int = 1) -> Value:
        """As a value. A length is a sum of ones, so programs need no operator for it."""
        if isinstance(dim, int):
            return self.integers(dim, rank)

        def leaf(part: int | dims.Symbol) -> Value:
            if isinstance(part, int):
                return self.integers(part)
            ones = self.filled(self.integers(1), (dims.symbol(part.name, part.bound, part.least),))
            return self.clamp(self.apply(ops.Reduce("sum", (0,)), ones), part.least, part.bound)

        def apply(function: str, a: Value, b: Value) -> Value:
            return self.apply(
                _ON_SIZES[function], a, self.clamp(b, 1, b.range.most) if function == "//" else b
            )

        return self.along(self.clamp(dims.fold(dim, leaf, apply), *dims.bounds(dim)), 0, rank)

    def line(self, count: Dim, step: Dim, start: Dim, denominator: Dim = 1) -> Value:
        """`(i * step + start) // denominator`, for each `i` below the count."""
        if isinstance(step, int) and isinstance(start, int) and isinstance(denominator, int):
            return self.cut(
                self.integers((np.arange(dims.most(count)) * step + start) // denominator), (count,)
            )
        positions = self.cut(self.integers(np.arange(dims.most(count))), (count,))
        total = self.apply(ops.Add(), self.apply(ops.Mul(), positions, self.size(step)), self.size(start))
        return total if denominator == 1 else self.apply(ops.Div(), total, self.size(denominator))

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        shape = (*[1] * axis, *vector.shape, *[1] * (rank - 1 - axis))
        return self.apply(ops.Reshape(shape), vector) if rank > 1 else vector

    def round(self, x: Quantized, rounding: QParams) -> Quantized:
        """Every requantize is made here, but for those that follow a model's own rule of rounding."""
        target, low, high = rounding.encoding, rounding.low, rounding.high
        fits = low <= x.codes.range.least and x.codes.range.most <= high
        if x.encoding.crosses(target):
            x = self.one_scale(x)
        elif fits and x.encoding.is_close(target):
            return Quantized(x.codes, target)
        if rounding.mode == "shift":
            x = self._within_a_shift_of(x, target)
        rescaling = Rescaling.between(x.codes.range, x.encoding, target, low, high)
        if (excess := rescaling.excess_bits()).any():
            x = self._coarser(x, excess)
            rescaling = Rescaling.between(x.codes.range, x.encoding, target, low, high)
        op = rescaling.by_shift() if rounding.mode == "shift" else None
        if rounding.mode == "narrow":
            op = rescaling.narrow(x.codes.range) or rescaling.upper_half()
        return Quantized(self.apply(op or rescaling.wide(), x.codes), target)

    def _within_a_shift_of(self, x: Quantized, target: Encoding) -> Quantized:
        """The same reals at a scale that is the target's divided by a power of two.

        A factor that is no power of two, such as an average's, is a product of its own, as a weight's is.
        """
        exponent = np.log2(x.scale / target.scale)
        if np.abs(exponent - np.rint(exponent)).max() > 1e-9:
            unit = 2.0 ** (np.floor(exponent) - _FACTOR_BITS)
            factor = np.rint(x.scale / target.scale / unit)
            product = self.arithmetic(ops.Mul(), x.codes, factor)
            x, exponent = (
                Quantized(product, Encoding(target.scale * unit, x.zero_point * factor)),
                np.log2(unit),
            )
        return self._finer(x, np.maximum(np.rint(exponent), 0))

    def _finer(self, x: Quantized, bits: Array) -> Quantized:
        if not bits.any():
            return x
        codes = self.arithmetic(ops.Shift("left"), x.codes, bits)
        return Quantized(codes, Encoding(x.scale / 2.0**bits, x.zero_point * 2.0**bits))

    def _coarser(self, x: Quantized, bits: Array) -> Quantized:
        """Shifting rounds down, by half a code on average."""
        codes, unit = self.arithmetic(ops.Shift("right"), x.codes, bits), 2.0**bits
        return Quantized(codes, Encoding(x.scale * unit, (x.zero_point - (unit - 1) / 2) / unit))

    def refined(self, x: Quantized) -> Quantized:
        """The same reals with codes so fine that a constant can be rounded to them."""
        fine = _PREQUANTIZED_BITS if self.is_prequantized else _FINE_BITS * x.is_narrow
        return self._finer(x, np.array([max(fine - x.codes.range.magnitude.bit_length(), 0)]))

    def with_whole_zero(self, x: Quantized) -> Quantized:
        """The same reals in an encoding whose zero point can be rounded without harm."""
        for bits in range(2):  # a half is the zero point of +1 and -1
            if np.abs((zero := x.zero_point * 2**bits) - np.rint(zero)).max() < 1e-6:
                return self._finer(x, np.array([bits]))
        return self.refined(x)

    def centred(self, x: Quantized) -> Quantized:
        """With the zero point 0, ready to be multiplied."""
        x = self.with_whole_zero(x)
        codes = self.arithmetic(ops.Sub(), x.codes, x.zero_point) if np.rint(x.zero_point).any() else x.codes
        return Quantized(codes, Encoding(x.scale))

    def one_scale(self, x: Quantized, bits: int = 32) -> Quantized:
        """One scale and the zero point 0: as fine as the finest channel, if the widest then fits."""
        limit = 2 ** (bits - 1) - 1
        plain = x.encoding.axis is None and not x.zero_point.any()
        if plain and x.codes.range.magnitude <= limit:
            return x
        whole = x.encoding.axis is None and not (x.zero_point % 1).any()
        finest = x.scale.min() / (1 if whole or not x.is_narrow else 256)
        if (x.scale == 1).any():  # whole numbers among reals, such as a box's class, stay whole
            finest = 2.0 ** np.floor(np.log2(finest))
        scale = finest * 2.0 ** max(0, np.ceil(np.log2(max(x.extent().max() / finest, 1) / (limit // 2))))
        return self.round(x, QParams(Encoding(scale), -limit, limit, self.mode))

    def uniform_along(self, x: Quantized, axes: tuple[int, ...] | range) -> Quantized:
        """With an encoding that does not change along these axes."""
        return self.one_scale(x) if x.encoding.axis is not None and x.encoding.axis in axes else x

    def move(self, op: ops.Movement, x: Quantized, *indices: Value) -> Quantized:
        def follow(operand: Quantized) -> Encoding | None:
            return operand.encoding.moved(lambda array: op.forward(array, [operand.codes, *indices]))

        x = x if follow(x) else self.one_scale(x)
        return Quantized(self.apply(op, x.codes, *indices), follow(x) or x.encoding)

    def channels_last(self, x: Value, inside: Callable[[Value], Value]) -> Value:
        """Apply an operator that wants its channels last. The layout pass cancels the transposes."""
        there = ops.Transpose((0, *range(2, x.rank), 1))
        return self.apply(ops.Transpose(there.inverse), inside(self.apply(there, x)))

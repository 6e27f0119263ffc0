"""Exact integer arithmetic in the ONNX operators that runtimes get right.

ONNX's Div truncates, and it has no signed shift. ONNX Runtime sums int64 reductions in floating point,
and its products of uint8 by int8 saturate on AVX2; those of uint8 by uint8 do not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from intone.codegen.operands import wrapped
from intone.core.channels import Array
from intone.errors import IntoneError
from intone.export.onnx.writer import Writer
from intone.ir import Interval
from intone.ir.interval import exact

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
_BYTE = 8
_MIDDLE = 128  # the zero point of weights, which are stored unsigned


def lanes(*ranges: Interval) -> np.dtype[Any]:
    """The type to compute in. Runtimes have few kernels for narrower ones."""
    return INT32 if all(bounds.fits(INT32) for bounds in ranges) else INT64


@dataclass(frozen=True)
class Codes:
    name: str
    dtype: np.dtype[Any]


class Arithmetic:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    def at(self, x: Codes, dtype: DTypeLike) -> Codes:
        return x if x.dtype == dtype else Codes(self.writer.cast(x.name, dtype), np.dtype(dtype))

    def numbers(self, data: ArrayLike, dtype: DTypeLike) -> Codes:
        return Codes(self.writer.constant(data, dtype), np.dtype(dtype))

    def _beside(self, a: Codes, b: Codes | ArrayLike) -> Codes:
        return self.at(b, a.dtype) if isinstance(b, Codes) else self.numbers(b, a.dtype)

    def apply(self, op: str, a: Codes, b: Codes | ArrayLike) -> Codes:
        """In the type of `a`."""
        b = self._beside(a, b)
        if op in ("Min", "Max") and a.dtype == INT64:  # ONNX Runtime compares some of these wrongly
            return self.where(self.holds("Less", a, b), *((a, b) if op == "Min" else (b, a)))
        return Codes(self.writer.node(op, a.name, b.name), a.dtype)

    def plus(self, a: Codes, numbers: Array | int) -> Codes:
        return self.apply("Add", a, numbers) if np.any(numbers) else a

    def times(self, a: Codes, numbers: Array | int) -> Codes:
        return self.apply("Mul", a, numbers) if np.any(numbers != 1) else a

    def holds(self, relation: str, a: Codes, b: Codes | ArrayLike) -> Codes:
        return Codes(self.writer.node(relation, a.name, self._beside(a, b).name), np.dtype(bool))

    def where(self, condition: Codes, a: Codes, b: Codes | ArrayLike) -> Codes:
        return Codes(self.writer.node("Where", condition.name, a.name, self._beside(a, b).name), a.dtype)

    def take(self, table: Array, index: Codes, dtype: DTypeLike) -> Codes:
        return Codes(
            self.writer.node("Gather", self.writer.constant(table, dtype), index.name), np.dtype(dtype)
        )

    def floor_div(self, a: Codes, b: Codes | ArrayLike, least: int) -> Codes:
        """By a positive number. `least` is the least that `a` can be."""
        quotient = self.apply("Div", a, b)
        if least >= 0:
            return quotient
        return self.apply("Sub", quotient, self.holds("Less", a, self.apply("Mul", quotient, b)))

    def clamp(self, x: Codes, bounds: Interval, low: Array, high: Array) -> Codes:
        ends = [np.minimum(np.maximum(end, low), high) for end in (bounds.least, bounds.most)]
        both = Interval.spanning(bounds.whole().low, bounds.whole().high, *ends).whole()
        x = self.at(x, lanes(both))
        for op, limit, binds in (("Max", low, low > bounds.least), ("Min", high, high < bounds.most)):
            if binds.any():
                x = self.apply(op, x, np.clip(limit, both.least, both.most))
        return x

    def isqrt(self, x: Codes, most: int) -> Codes:
        """Bit by bit, from the highest. `t <= x / t` cannot overflow, as `t * t <= x` could."""
        root = self.times(x, 0)
        for bit in reversed(range((most.bit_length() + 1) // 2)):
            trial = self.plus(root, 1 << bit)
            root = self.where(self.holds("Less", self.apply("Div", x, trial), trial), root, trial)
        return root

    def bit_length(self, x: Codes, most: int) -> Codes:
        count = self.times(x, 0)
        for step in (32, 16, 8, 4, 2, 1):
            if most >> step:
                is_short = self.holds("Less", x, 1 << step)
                count = self.where(is_short, count, self.plus(count, step))
                x = self.where(is_short, x, self.apply("Div", x, 1 << step))
        return self.apply("Add", count, x)

    def scan(
        self,
        step: Callable[..., list[Codes]],
        states: Sequence[Codes],
        sequences: Sequence[Codes],
        reverse: bool = False,
    ) -> list[Codes]:
        """`step` takes the states and an item of each sequence. It gives the next states, and then the items
        of the sequences that this returns."""
        given, results = [Codes(self.writer.fresh(), x.dtype) for x in (*states, *sequences)], list[Codes]()

        def build() -> list[tuple[str, DTypeLike]]:
            results.extend(step(*given))
            return [(y.name, y.dtype) for y in results]

        body = self.writer.body({x.name: x.dtype for x in given}, build)
        names = self.writer.results(
            "Scan",
            len(results),
            *(x.name for x in (*states, *sequences)),
            body=body,
            num_scan_inputs=len(sequences),
            scan_input_directions=[int(reverse)] * len(sequences),
            scan_output_directions=[int(reverse)] * (len(results) - len(states)),
        )
        return [Codes(name, y.dtype) for name, y in zip(names, results, strict=True)][len(states) :]

    def product(
        self, x: Codes, seen: Interval, weights: Array, sums: Array, multiply: Callable[..., str]
    ) -> Codes:
        """Any product with constant weights, from products of bytes: digit by digit, as on paper.

        `sums` has the sum of each output's weights, laid out for the result. `multiply` takes the names of
        the codes, of the weights, and of the two zero points.
        """
        length = weights.size // sums.size
        bits = min(_BYTE, (np.iinfo(INT32).max // (255 * length) + 1).bit_length() - 1)
        if bits < 1:
            raise IntoneError(f"a sum of {length:,} products is too long for ONNX's integer operators.")
        zero_points = [self.writer.constant(number, np.uint8) for number in (0, _MIDDLE)]
        pieces = [
            (multiply(digit.name, self.writer.constant(part, np.uint8), *zero_points), at + place)
            for at, digit in self._digits(x, seen, bits)
            for place, part in _weight_digits(weights)
            if at + place < 64
        ]
        reach = max(seen.magnitude, seen.most - seen.least) * length * Interval.of(weights).magnitude
        dtype = INT32 if len(pieces) == 1 and reach < 2**30 else INT64
        # Sums of digits may pass 64 bits on the way to a result that the proof shows to fit.
        powers = wrapped(exact([1 << shift for _, shift in pieces]), 64)
        scaled = [self.times(self.at(Codes(y, INT32), dtype), powers[i]) for i, (y, _) in enumerate(pieces)]
        total = self.plus(scaled[0], wrapped(sums * seen.least, 64))
        for piece in scaled[1:]:
            total = self.apply("Add", total, piece)
        return total

    def _digits(self, x: Codes, seen: Interval, bits: int) -> Iterator[tuple[int, Codes]]:
        """Those of `x` less its least value, with their places in bits."""
        span = seen.most - seen.least
        if span >> 63:
            raise IntoneError(f"a product of codes in {seen} is too wide for ONNX's integer operators.")
        if seen.least or span >> bits:
            x = self.plus(
                self.at(x, lanes(seen, Interval(-seen.least, -seen.least), Interval(0, span))), -seen.least
            )
        for place in range(0, max(span.bit_length(), 1), bits):
            if span >> place >> bits:
                yield place, self.at(self.apply("Mod", x, 1 << bits), np.uint8)
                x = self.apply("Div", x, 1 << bits)
            else:
                yield place, self.at(x, np.uint8)


def _weight_digits(weights: Array) -> Iterator[tuple[int, Array]]:
    """Digits from -128 to 127, stored with 128 added."""
    rest, place = weights.astype(np.int64), 0
    while place == 0 or rest.any():
        digit = rest.astype(np.int8)
        yield place, digit.view(np.uint8) ^ _MIDDLE
        rest, place = (rest >> _BYTE) + (digit < 0), place + _BYTE

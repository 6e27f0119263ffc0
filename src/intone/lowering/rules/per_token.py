"""Products with a scale for each row, which is found at run time."""

from dataclasses import dataclass

from intone.core.channels import Array
from intone.ir import Value, ops
from intone.lowering.builder import Builder
from intone.quantization.plan import PerTokenScale

_RECIPROCAL_BITS = 30
_SUM_BITS = 30  # of a rescaled sum, which leaves 32-bit lanes room for a skip connection
_KEPT_BITS = 2  # of a weight: shifting a sum by the others adds far less noise than its terms have


@dataclass(frozen=True)
class Rows:
    """`x` is nearest to `(codes - zero) * step`, where the step and the zero point belong to a row."""

    codes: Value
    zero: Value
    step: Value

    @staticmethod
    def of(build: Builder, x: Value, scale: PerTokenScale) -> "Rows":
        axes, levels, limit = (x.rank - 1,), scale.levels, x.range.magnitude
        low, high = (build.apply(ops.Reduce(kind, axes), x) for kind in ("min", "max"))
        below = build.clamp(build.arithmetic(ops.Mul(), low, -1), 0, limit)
        above = build.clamp(high, 0, limit)
        if scale.symmetric:
            below = above = build.apply(ops.Max(), below, above)
        span = build.arithmetic(ops.Add(), build.apply(ops.Add(), below, above), levels - 1)
        step = build.clamp(build.arithmetic(ops.Div(), span, levels), 1, 2 * limit + 1)
        reciprocal = build.apply(ops.Div(), build.integers(1 << _RECIPROCAL_BITS, x.rank), step)

        def in_steps(value: Value) -> Value:
            return _shifted(build, build.apply(ops.Mul(), value, reciprocal), _RECIPROCAL_BITS)

        zero = (
            build.integers(levels // 2, x.rank)
            if scale.symmetric
            else build.clamp(in_steps(below), 0, levels)
        )
        return Rows(build.clamp(build.apply(ops.Add(), in_steps(x), zero), 0, levels), zero, step)

    def restored(self, build: Builder, sums: Value, totals: Array, weight_bits: int) -> tuple[Value, int]:
        """From the sums of these codes to those of `x`, less so many bits. `totals` sums the weights."""
        centred = build.apply(
            ops.Sub(), sums, build.apply(ops.Mul(), self.zero, build.beside(totals, sums.shape))
        )
        needed = (centred.range.magnitude * self.step.range.most).bit_length() - _SUM_BITS
        bits = max(0, min(needed, weight_bits - _KEPT_BITS))
        return build.apply(ops.Mul(), _shifted(build, centred, bits), self.step), bits


def _shifted(build: Builder, x: Value, bits: int) -> Value:
    """To the nearest."""
    if not bits:
        return x
    return build.arithmetic(ops.Shift("right"), build.arithmetic(ops.Add(), x, 1 << (bits - 1)), bits)

"""How integer codes stand for real numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from intone.core import channels
from intone.core.channels import Array, Reals

InputTies = Literal["even", "away"]  # ONNX's, and TFLite's
_UNDER_HALF = np.nextafter(np.float32(0.5), np.float32(0))  # a whole half would round the float below it up
MASKING = 1000.0  # a constant that lowers a logit by this much or more is a mask


@dataclass(frozen=True, eq=False, init=False)
class Encoding:
    """`real = scale * (code - zero_point)`, for a whole tensor or along one axis.

    Both are per-channel arrays. Scales are positive, and a zero point may be fractional.
    """

    scale: Reals
    zero_point: Reals

    def __init__(self, scale: ArrayLike, zero_point: ArrayLike = 0.0) -> None:
        object.__setattr__(self, "scale", channels.compact(np.array(scale, np.float64)))
        object.__setattr__(self, "zero_point", channels.compact(np.array(zero_point, np.float64)))

    @property
    def axis(self) -> int | None:
        return channels.axis_of(self.scale, self.zero_point)

    def __str__(self) -> str:
        return f"scale {channels.brief(self.scale)}, zero point {channels.brief(self.zero_point)}"

    def describes(self, shape: tuple[object, ...]) -> bool:
        """Whether this is a well-formed encoding of a tensor of this shape."""
        arrays = (self.scale, self.zero_point)
        is_finite = all(np.isfinite(array).all() for array in arrays)
        return channels.all_fit(arrays, shape) and is_finite and bool((self.scale > 0).all())

    def crosses(self, other: "Encoding") -> bool:
        """Whether the two vary along different axes, so that nothing per channel can combine them."""
        return len({self.axis, other.axis} - {None}) > 1

    def is_close(self, other: "Encoding") -> bool:
        """Whether a code means the same in both, but for float64's rounding."""
        same_scale = np.allclose(self.scale, other.scale, 1e-12, 0)
        return same_scale and np.allclose(self.zero_point, other.zero_point, 1e-12, 1e-6)

    def moved(self, move: Callable[[Array], Array | None]) -> "Encoding | None":
        """The encoding after a movement of the tensor, or None if it no longer lies along one axis."""
        scale, zero_point = move(self.scale), move(self.zero_point)
        if scale is None or zero_point is None or len(channels.long_axes(scale, zero_point)) > 1:
            return None
        return Encoding(scale, zero_point)

    def split_zero_point(self) -> tuple[Array, Array]:
        """What `encode` adds before it rounds and after: a whole zero point comes after, as in ONNX."""
        whole = self.zero_point == np.rint(self.zero_point)
        before, after = np.where(whole, 0, self.zero_point), np.where(whole, self.zero_point, 0)
        return before.astype(np.float32), after.astype(np.float32)

    def encode(self, reals: Array, low: int, high: int, ties: InputTies = "even") -> Array:
        """Divide, round and saturate, in float32. The codes come back as floats."""
        before, after = self.split_zero_point()
        with np.errstate(over="ignore"):
            codes = np.asarray(reals, np.float32) / self.scale.astype(np.float32)
        if before.any():
            codes += before
        if ties == "away":
            codes = np.trunc(codes + np.copysign(_UNDER_HALF, codes))
        np.rint(codes, out=codes)
        codes += after
        return np.clip(codes, low, high, out=codes)

    def decode(self, codes: Array) -> Array:
        """Computed in float64 and rounded once, to float32."""
        with np.errstate(over="ignore"):
            return np.asarray((codes - self.zero_point) * self.scale, np.float32)

    def plus(self, reals: Array) -> "Encoding | None":
        """The same codes read as `real + reals`, if that stays along one axis."""
        reals = channels.compact(reals)
        if len(channels.long_axes(self.scale, self.zero_point, reals)) > 1:
            return None
        return Encoding(self.scale, self.zero_point - reals / self.scale)

    def times(self, reals: Array) -> "Encoding | None":
        """The same codes read as `real * reals`, if that stays along one axis and positive."""
        reals = channels.compact(reals)
        if len(channels.long_axes(self.scale, self.zero_point, reals)) > 1 or reals.min() <= 0:
            return None
        return Encoding(self.scale * reals, self.zero_point)


def binary_scale(reals: ArrayLike, bits: int) -> float:
    """The least power of two at which each of these reals is under `2**bits` codes from zero."""
    return np.float64(2.0) ** (int(np.frexp(np.abs(reals).max())[1]) - bits)

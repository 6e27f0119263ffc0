"""The sliding window that convolutions and pools share, in float and in integers."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Lengths, Shape


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each axis of space. `before` and `after` are amounts of padding."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def is_padded(self) -> bool:
        return any(self.before + self.after)

    @property
    def reach(self) -> tuple[int, ...]:
        """From the first tap to the last, both included."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilations, strict=True))

    def counts(self, space: Sequence[Dim]) -> Shape:
        """How many positions it takes along each axis."""
        axes = zip(space, self.before, self.after, self.reach, self.strides, strict=True)
        return tuple((n + a + b - reach) // stride + 1 for n, a, b, reach, stride in axes)

    def at(self, lengths: Lengths) -> Self:
        before, after = (dims.resolve(amounts, lengths) for amounts in (self.before, self.after))
        return dataclasses.replace(self, before=before, after=after)

    def overhang(self, space: Sequence[Dim]) -> Shape:
        """How far the last position reaches past the end of each axis."""
        axes = zip(space, self.before, self.reach, self.strides, self.counts(space), strict=True)
        return tuple((count - 1) * stride + reach - a - n for n, a, reach, stride, count in axes)

    def trimmed(self, space: Sequence[Dim]) -> Self:
        """Without the padding that no position reaches, along the axes of a fixed size."""
        pairs = zip(self.overhang(space), self.after, strict=True)
        after = (max(needed, 0) if isinstance(needed, int) else given for needed, given in pairs)
        return dataclasses.replace(self, after=tuple(after))

    def coordinates(self, space: Sequence[int]) -> list[Array]:
        """For each axis, [positions, taps]: the input's coordinate under each tap."""
        axes = zip(
            dims.fixed(self.counts(space)),
            self.kernel,
            self.strides,
            self.dilations,
            dims.fixed(self.before),
            strict=True,
        )
        return [np.arange(n)[:, None] * step + np.arange(k) * gap - a for n, k, step, gap, a in axes]

    def slices(self, space: Sequence[int]) -> Iterator[tuple[tuple[int, ...], list[slice]]]:
        """For each tap, its place in the kernel and what it sees of the padded input."""
        counts = dims.fixed(self.counts(space))
        for tap in itertools.product(*map(range, self.kernel)):
            axes = zip(np.multiply(tap, self.dilations), counts, self.strides, strict=True)
            yield tap, [slice(at, at + (n - 1) * stride + 1, stride) for at, n, stride in axes]

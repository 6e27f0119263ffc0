"""From one grid to another: interpolation, and the last step of a transposed convolution."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.graph.ops.base import AxisMap, Op, Pullback, Sized
from intone.graph.ops.movement import Gather, Movement, Reshape, Slice, Transpose, scattering


@dataclass(frozen=True)
class AlongAxis(Op):
    """It gives one axis another size."""

    axis: int
    size: Shape  # that one size

    def shape(self, *shapes: Shape) -> Shape:
        return Gather(self.axis).shape(shapes[0], self.size)

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap(Gather(self.axis).axes(*shapes).inputs[:1])


class Blend(AlongAxis):
    """Each result is a weighted sum along one axis."""

    @abstractmethod
    def tables(self, size: int) -> tuple[Array, Array]:
        """Its indices and its weights as [taps, results], for an input of this size."""

    def taps(self, shape: Sequence[int]) -> list[tuple[Array, Array]]:
        """The indices, and the weights as they broadcast against the result."""
        indices, weights = self.tables(shape[self.axis])
        spread = weights.astype(np.float32).reshape(*weights.shape, *[1] * (len(shape) - 1 - self.axis))
        return list(zip(indices, spread, strict=True))

    def evaluate(self, *chunks: Array) -> Array:
        (x,) = chunks
        return np.asarray(sum(x.take(picks, self.axis + 1) * w for picks, w in self.taps(x.shape[1:])))

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        (x,) = exact
        taps = [(scattering(Gather(self.axis), [x, picks[None]]), w) for picks, w in self.taps(x.shape[1:])]
        return lambda gradient: [
            np.sum([x for pull, weights in taps for x in pull(gradient * weights) if x is not None], 0)
        ]


@dataclass(frozen=True)
class Resample(Blend):
    """Between two fixed sizes."""

    indices: tuple[tuple[int, ...], ...]
    weights: tuple[tuple[float, ...], ...]

    def tables(self, size: int) -> tuple[Array, Array]:
        return np.array(self.indices), np.array(self.weights)


@dataclass(frozen=True)
class Scaled(AlongAxis):
    """Between any sizes. The input's first and last elements go on beyond its ends."""

    line: Shape  # result `i` lies at the place `(i * step + start) // denominator`

    @property
    def places(self) -> Array:
        step, start, denominator = dims.fixed(self.line)
        return np.asarray((np.arange(*dims.fixed(self.size)) * step + start) // denominator)


class Nearest(Scaled, Movement):
    def evaluate(self, *chunks: Array) -> Array:
        return np.asarray(chunks[0].take(self.places, self.axis + 1, mode="clip"))


@dataclass(frozen=True)
class Interpolate(Scaled, Blend):
    """Its places count phases, so many to an element. They are never negative."""

    first: int  # the first tap, beside the element that a place lies in
    weights: tuple[tuple[float, ...], ...]  # [taps][phases]

    def tables(self, size: int) -> tuple[Array, Array]:
        elements, phases = np.divmod(self.places, len(self.weights[0]))
        indices = elements + self.first + np.arange(len(self.weights))[:, None]
        return np.clip(indices, 0, size - 1), np.array(self.weights)[:, phases]


@dataclass(frozen=True)
class Interleave(Sized):
    """From [rows, phases * channels, *space] to one channel on a finer grid.

    Channel (p, c) at the position q goes to channel c at `q * blocks + p - starts`, along each axis of space.
    What falls outside the result is dropped. The channels count (c, p) unless `phases_first`.
    """

    blocks: tuple[int, ...]
    starts: tuple[int, ...]
    phases_first: bool

    def shape(self, *shapes: Shape) -> Shape:
        return self.dims

    def axes(self, *shapes: Shape) -> AxisMap:
        return AxisMap([[0, *[None] * (len(self.dims) - 1)]])

    def must_be_fixed(self, *shapes: Shape) -> Iterable[Dim]:
        return shapes[0][1:2]

    def movements(self, shape: Shape) -> tuple[Reshape, Transpose, Reshape, Slice]:
        """That do the same to an input of this shape."""
        (rows, _, *space), count, first = shape, self.dims[1], self.phases_first
        pairs = (axis for i in range(len(space)) for axis in (2 + len(space) + i, 2 - first + i))
        return (
            Reshape((rows, *((*self.blocks, count) if first else (count, *self.blocks)), *space)),
            Transpose((0, 1 + len(space) if first else 1, *pairs)),
            Reshape((rows, count, *(n * block for n, block in zip(space, self.blocks, strict=True)))),
            Slice(self.dims, (0, 0, *self.starts), (1,) * len(shape)),
        )

    def evaluate(self, *chunks: Array) -> Array:
        (x,) = chunks
        for movement in self.movements(x.shape[1:]):
            x = movement.evaluate(x)
        return x

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        return scattering(self, exact)

    def for_each_phase(self, array: Array) -> Array:
        """A per-channel array of the result, laid out for the input."""
        if array.size == 1:
            return array
        repeat = np.tile if self.phases_first else np.repeat
        return channels.along(repeat(array.ravel(), math.prod(self.blocks)), 1, len(self.dims))

    def by_phase(self, array: Array) -> Array:
        """A per-channel array of the input, as [phases, channels of the result]."""
        count = dims.most(self.dims[1])
        flat = channels.spread(array, count * math.prod(self.blocks))
        return flat.reshape(-1, count) if self.phases_first else flat.reshape(count, -1).T

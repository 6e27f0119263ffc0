"""What every float operator says about itself: its shape, its axes, its result, and how errors pass it.

Operators work on chunks: arrays with one more axis in front, which counts samples and is 1 for a constant.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Dim, Lengths, Shape

Pullback = Callable[[Array], Sequence[Array | None]]  # from the result's gradient to each input's


class UnsupportedError(Exception):
    """Says why a node cannot be compiled, as a sentence about "it"."""


class SizeError(UnsupportedError):
    """A node works only at lengths where `condition` holds. If two sizes must agree, `gap` is 0 there."""

    def __init__(self, problem: str, condition: Dim, gap: Dim | None = None) -> None:
        super().__init__(problem)
        self.condition, self.gap = condition, gap


def require_equal(a: Sequence[Dim], b: Sequence[Dim], problem: str) -> None:
    if len(a) != len(b):
        raise UnsupportedError(problem)
    for first, second in zip(a, b, strict=True):
        if first != second:
            raise SizeError(problem, dims.equal(first, second), first - second)


def require_less(a: Dim, b: Dim, problem: str) -> None:
    if (condition := dims.less(a, b)) != 1:
        raise SizeError(problem, condition)


def fixed(sizes: Sequence[Dim]) -> tuple[int, ...]:
    if not dims.is_fixed(sizes):
        raise UnsupportedError("it needs a fixed size")
    return dims.fixed(sizes)


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = [
        [dim for dim in column if dim != 1] or [1]
        for column in zip(*((1,) * (rank - len(x)) + x for x in shapes), strict=True)
    ]
    for column in columns:
        if len(set(column)) > 1:
            listed = " and ".join(map(dims.format_shape, shapes))
            require_equal(column[1:], column[:-1], f"the shapes {listed} do not broadcast")
    return tuple(column[0] for column in columns)


@dataclass(frozen=True)
class AxisMap:
    """A label for each axis of each input. Axes with one label count the same positions, unless they are 1.

    The result's axes have the labels 0, 1 and so on. A negative label is summed over. None is like no other.
    """

    inputs: Sequence[Sequence[int | None]]
    mixed: Collection[int] = ()  # the result's axes along which it reads other positions too

    def kept(self, position: int, axis: int) -> int | None:
        """The result's axis, if each place along it depends on that place alone of this input's axis."""
        label = self.inputs[position][axis]
        return None if label is None or label < 0 or label in self.mixed else label


def same_axes(shapes: Sequence[Shape], mixed: Collection[int] = ()) -> AxisMap:
    return AxisMap([range(len(shape)) for shape in shapes], mixed)


@dataclass(frozen=True)
class Op(ABC):
    """A function on reals with one result. Its fields are its attributes, and axes are never negative."""

    keeps_small: ClassVar[bool] = False  # a small result comes from small inputs, or from their difference
    keeps_whole: ClassVar[bool] = False  # whole inputs give a whole result
    has_jumps: ClassVar[bool] = False  # its result is whole, and the least error can change it

    @abstractmethod
    def shape(self, *shapes: Shape) -> Shape:
        """Raises `SizeError` where the inputs' shapes may not suit it."""

    @abstractmethod
    def axes(self, *shapes: Shape) -> AxisMap: ...

    @abstractmethod
    def evaluate(self, *chunks: Array) -> Array: ...

    def pullback(self, exact: Sequence[Array], noisy: Sequence[Array]) -> Pullback:
        """The transpose of a linear map that takes the inputs' errors to the result's.

        This one knows only how much of the error passed, and takes that to hold for every direction.
        """
        rng, change = np.random.default_rng(0), self.evaluate(*noisy) - self.evaluate(*exact)
        errors = [None if a is b else b - a for a, b in zip(exact, noisy, strict=True)]
        length = np.sqrt(sum(per_sample(error * error) for error in errors if error is not None))

        def pull(gradient: Array) -> list[Array | None]:
            gain = per_sample(gradient * change) / np.where(length, length, np.inf)
            return [
                x if x is None else (rng.choice(np.array([-1, 1], np.float32), x.shape).T * gain).T
                for x in errors
            ]

        return pull

    def is_whole(self, inputs: Sequence[bool]) -> bool:
        """Whether its result is a whole number, given which of its inputs are."""
        return self.has_jumps or (self.keeps_whole and all(inputs))

    def must_be_fixed(self, *shapes: Shape) -> Iterable[Dim]:
        """The sizes that no program can leave open."""
        return ()

    @property
    def sizes(self) -> list[Dim]:
        """The expressions among its attributes."""
        tuples = (x for x in vars(self).values() if isinstance(x, tuple))
        return [dim for x in tuples for dim in x if isinstance(dim, dims.Expr)]

    def at(self, lengths: Lengths) -> Self:
        """With numbers for those."""
        open_ones = {k: x for k, x in vars(self).items() if isinstance(x, tuple) and not dims.is_fixed(x)}
        changes: dict[str, Any] = {name: dims.resolve(x, lengths) for name, x in open_ones.items()}
        return dataclasses.replace(self, **changes) if changes else self


@dataclass(frozen=True)
class Sized(Op):
    """Its result's shape is an attribute."""

    dims: Shape

    def resized(self, shape: Shape) -> Self:
        return dataclasses.replace(self, dims=shape)


def per_sample(chunk: Array) -> Array:
    return np.asarray(chunk.reshape(len(chunk), -1).sum(1))


def summed_to(gradient: Array, chunk: Array) -> Array:
    """The gradient of a chunk that was broadcast."""
    axes = tuple(axis for axis in range(1, chunk.ndim) if chunk.shape[axis] < gradient.shape[axis])
    return gradient.sum(axes, keepdims=True) if axes else gradient


def in_chunk(axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)

"""A model's inputs and outputs, and the checks on the arrays that callers pass for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.core.dtypes import DType, is_numeric, is_real, teach_numpy
from intone.core.encoding import Encoding, InputTies
from intone.core.guards import Guard, check_guards
from intone.errors import IntoneError
from intone.model.summary import Codes


@dataclass(frozen=True)
class Embedding:
    """How an output that the original model lacks is made from its first one."""

    pooling: Literal["mean", "cls"] | None
    normalize: bool


@dataclass(frozen=True)
class Trim:
    """The codes of an output have room for the most results. Another output counts those that there are."""

    axis: int
    count: str


@dataclass(frozen=True)
class Masked:
    """An output's least or greatest code stands for a mask's number, such as minus infinity."""

    code: int
    real: float


@dataclass(frozen=True, eq=False)
class Port:
    """An input or an output, as the original model has it.

    One with an integer dtype is its own code. Its encoding only says what the original means by that code.
    """

    name: str
    dtype: DType
    shape: Shape  # of one sample
    batch_axis: int | None  # along which samples are concatenated
    encoding: Encoding
    code_axes: tuple[int, ...] | None = None  # the codes are the tensor transposed so; None: as it is
    is_mask: bool = False  # a real input that is added to logits, where any huge negative number masks
    trim: Trim | None = None
    is_count: bool = False  # an output that the original lacks, which says where others end
    calibrated: tuple[int, int] | None = None  # of an input: the least and greatest code that it was made for
    masked: Masked | None = None
    ties: InputTies = "even"  # how a real input is rounded
    embedding: Embedding | None = None
    is_cut: bool = False  # an output that lies inside the original

    def __post_init__(self) -> None:
        teach_numpy(self.dtype)

    @property
    def is_real(self) -> bool:
        return is_real(self.dtype)

    @property
    def meaning(self) -> Encoding | None:
        """Of integers that are the original's codes for reals."""
        is_plain = self.is_real or ((self.encoding.scale == 1).all() and not self.encoding.zero_point.any())
        return None if is_plain else self.encoding

    def with_masks(self, reals: Array) -> Array:
        """Decoded reals, with the mask's number for its code."""
        if self.masked is None:
            return reals
        stand_in = self.encoding.decode(np.array(self.masked.code)).astype(reals.dtype).item()
        return np.where(reals == stand_in, reals.dtype.type(self.masked.real), reals)

    def unmasked(self, reals: Array) -> Array:
        """With 0 where a mask's number would drown the others."""
        return np.where(np.abs(reals) >= abs(self.masked.real) / 2, 0, reals) if self.masked else reals

    def as_codes(self) -> "Port":
        """The same port in the layout of its codes."""
        order = self.code_axes
        if order is None:
            return self
        encoding = self.encoding.moved(lambda array: array if array.size == 1 else array.transpose(order))
        assert encoding is not None
        batch_axis = None if self.batch_axis is None else order.index(self.batch_axis)
        shape = tuple(self.shape[axis] for axis in order)
        return Port(self.name, self.dtype, shape, batch_axis, encoding, ties=self.ties)

    def coerce(self, given: Any, integers: bool) -> Array:
        try:
            array = np.asarray(given)
        except (ValueError, TypeError, RuntimeError) as error:
            raise IntoneError(f'input "{self.name}" is not an array: {error}') from None
        if not (array.dtype.kind in "biu" if integers else is_numeric(array.dtype)):
            wanted = "integers" if integers else "numbers"
            advice = " Get codes from model.encode()." if integers and self.is_real else ""
            raise IntoneError(f'input "{self.name}" must hold {wanted}, not {array.dtype}.{advice}')
        return array

    def sample(self, batch: Array, index: int) -> Array:
        """A view of one sample."""
        if self.batch_axis is None:
            return batch
        size = dims.most(self.shape[self.batch_axis])
        return batch[*[slice(None)] * self.batch_axis, index * size : (index + 1) * size]

    def repeated(self, sample: Array, count: int) -> Array:
        """A batch of that one sample."""
        return sample if self.batch_axis is None else np.concatenate([sample] * count, self.batch_axis)

    def checked_output(self, given: Any) -> Array:
        array = np.asarray(given)
        fits = array.ndim == len(self.shape) and all(
            axis == self.batch_axis or dims.least(dim) <= size <= dims.most(dim)
            for axis, (dim, size) in enumerate(zip(self.shape, array.shape, strict=True))
        )
        if array.dtype.kind not in "iu" or not fits:
            raise IntoneError(
                f'output "{self.name}" has codes of {self.describe()} integers, '
                f"not {list(array.shape)} of {array.dtype}. Pass what run_integer() returned."
            )
        return array

    def describe(self) -> str:
        sizes = [str(dims.length_of(dim) or dim) for dim in self.shape]
        if self.batch_axis is not None:
            sizes[self.batch_axis] = (
                "batch" if sizes[self.batch_axis] == "1" else f"{sizes[self.batch_axis]}*batch"
            )
        return f"[{', '.join(sizes)}]"


def meant(outputs: Sequence[Port], arrays: Mapping[str, Array]) -> dict[str, Array]:
    """With reals for the outputs that the original gives as codes."""
    reals = {y.name: y.encoding.decode(arrays[y.name]) for y in outputs if y.meaning}
    return {**arrays, **{name: x.reshape(arrays[name].shape) for name, x in reals.items()}}


def batch_axes(ports: Sequence[Port]) -> dict[str, int | None]:
    return {port.name: port.batch_axis for port in ports}


@dataclass(frozen=True)
class Batch:
    """What the shapes of one call's inputs say: how many samples, and how long each open dimension."""

    count: int
    lengths: Mapping[str, int]

    @staticmethod
    def of(ports: Sequence[Port], shapes: Sequence[tuple[int, ...]], guards: Sequence[Guard] = ()) -> "Batch":
        counts: list[int] = []
        lengths: dict[str, int] = {}
        for port, shape in zip(ports, shapes, strict=True):
            for axis, (dim, size) in enumerate(zip(port.shape, shape, strict=False)):
                if axis == port.batch_axis:
                    counts.append(size // dims.most(dim))
                elif (symbol := dims.length_of(dim)) and len(shape) == len(port.shape):
                    dims.check_length(f'input "{port.name}"', symbol, size)
                    lengths.setdefault(symbol.name, size)
        known = (
            guard for guard in guards if all(x.name in lengths for x in dims.symbols_in([guard.condition]))
        )
        check_guards(known, lengths)
        batch = Batch(counts[0] if counts else 1, lengths)
        for port, shape in zip(ports, shapes, strict=True):
            bound = all(symbol.name in lengths for symbol in dims.symbols_in(port.shape))
            if not bound or batch.shape(port) != shape:
                agree = ", with the same sizes as the other inputs" if len(ports) > 1 else ""
                is_bare = port.batch_axis is not None and len(shape) == len(port.shape) - 1
                advice = (
                    f" Add the batch axis, with numpy.expand_dims(x, {port.batch_axis})." if is_bare else ""
                )
                raise IntoneError(
                    f'input "{port.name}" has the shape {list(shape)}, '
                    f"but the model takes {port.describe()}{agree}.{advice}"
                )
        return batch

    def shape(self, port: Port) -> tuple[int, ...]:
        sizes = dims.resolve(port.shape, self.lengths)
        return tuple(
            size * self.count if axis == port.batch_axis else size for axis, size in enumerate(sizes)
        )


def select(ports: Sequence[Port], given: Any, kind: str = "input") -> list[Any]:
    """The caller's arrays in the order of the ports. A single one may come bare."""
    names = [port.name for port in ports]
    listed = ", ".join(f'"{name}"' for name in names)
    if not isinstance(given, Mapping):
        if len(ports) == 1:
            return [given]
        raise IntoneError(f"pass a dict with the {kind}s {listed}.")
    for name in given:
        if name not in names:
            raise IntoneError(f'the model has no {kind} "{name}". Its {kind}s are {listed}.')
    for name in names:
        if name not in given:
            raise IntoneError(f'the {kind} "{name}" is missing. The model has {listed}.')
    return [given[name] for name in names]


def out_of_range(name: str, codes: Codes) -> IntoneError:
    return IntoneError(
        f'input "{name}" has a value outside [{codes.least}, {codes.most}], the range that the proof covers. '
        "Check how it is prepared, or quantize with a wider range in the option inputs."
    )


def has_nan(name: str) -> IntoneError:
    return IntoneError(f'input "{name}" holds NaN, which has no code. Replace it with a number.')


def checked_codes(name: str, array: Array, codes: Codes) -> Array:
    """Integers in the type that the program reads."""
    if array.size and (int(array.min()) < codes.least or int(array.max()) > codes.most):
        raise out_of_range(name, codes)
    return np.array(array, codes.dtype, order="C")

"""Cutting what users give into single samples of the model's shapes, and checking them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.dims import Shape
from intone.core.dtypes import is_numeric, is_real
from intone.core.encoding import MASKING, Encoding
from intone.data.images import Placement
from intone.data.sources import Item
from intone.errors import IntoneError


@dataclass(frozen=True)
class Slot:
    """An input, as one sample fills it."""

    name: str
    dtype: str
    shape: Shape
    batch_axis: int | None
    is_mask: bool = (
        False  # it is added to logits, and may hold -inf, which means the same as any huge negative number
    )
    meaning: Encoding | None = None  # of integers that stand for reals


@dataclass(frozen=True)
class Sample:
    name: str
    arrays: dict[str, Array]
    label: int | None
    lengths: Mapping[str, int]  # of each open dimension
    placement: Placement | None = None  # of a picture's file


def split(items: Iterable[Item], slots: Sequence[Slot]) -> Iterator[Sample]:
    for item in items:
        lengths = _lengths(item, slots)
        pieces = [_pieces(item, slot, lengths) for slot in slots]
        # One array for an input without a batch axis serves every sample.
        shared = [
            size == 1 and slot.batch_axis is None for (size, _), slot in zip(pieces, slots, strict=True)
        ]
        counts = {size for (size, _), same in zip(pieces, shared, strict=True) if not same} or {1}
        if len(counts) > 1:
            sizes = ", ".join(
                f'{size} for "{slot.name}"' for (size, _), slot in zip(pieces, slots, strict=True)
            )
            raise IntoneError(f"{item.name} has different numbers of samples for its inputs: {sizes}.")
        (count,) = counts
        columns = [
            itertools.cycle(rows) if same else rows for (_, rows), same in zip(pieces, shared, strict=True)
        ]
        for index, (label, *arrays) in enumerate(zip(_labels(item, count), *columns, strict=False)):
            name = item.name if count == 1 else f"{item.name}[{index}]"
            checked = {
                slot.name: _checked(name, slot, _encoded(item, slot, array)).reshape(
                    dims.resolve(slot.shape, lengths)
                )
                for slot, array in zip(slots, arrays, strict=True)
            }
            yield Sample(name, checked, label, lengths, item.placement)


def _lengths(item: Item, slots: Sequence[Slot]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for slot in slots:
        have, want = tuple(item.arrays[slot.name].shape), list(slot.shape)
        if slot.batch_axis is not None and len(have) < len(want):
            del want[slot.batch_axis]
        for dim, size in zip(reversed(want), reversed(have), strict=False):
            if symbol := dims.length_of(dim):
                dims.check_length(f'{item.name}: input "{slot.name}"', symbol, size)
                _check_step(f'{item.name}: input "{slot.name}"', dim, symbol, size)
                if lengths.setdefault(symbol.name, size) != size:
                    raise IntoneError(
                        f'{item.name}: input "{slot.name}" has the length {size} along "{symbol.name}", and '
                        f"another has {lengths[symbol.name]}. Give them one length."
                    )
    return {x.name: x.bound for slot in slots for x in dims.symbols_in(slot.shape)} | lengths


def _check_step(what: str, dim: dims.Dim, along: dims.Symbol, length: int) -> None:
    """An axis that must be a multiple is that multiple in the shape."""
    if (below := dims.evaluate(dim, {along.name: length})) != length:
        longer = dims.evaluate(dim, {along.name: np.arange(length, along.bound + 1)})
        raise IntoneError(
            f'{what} has the length {length} along "{along.name}", which the model cannot take. '
            f"Crop it to {below}, or pad it to {longer[longer > length][0]}."
        )


def _pieces(item: Item, slot: Slot, lengths: Mapping[str, int]) -> tuple[int, Iterable[Any]]:
    """An array may be one sample, a batch or a stack of samples, with or without their batch axis."""
    array, want, axis = item.arrays[slot.name], dims.resolve(slot.shape, lengths), slot.batch_axis
    have, size = tuple(array.shape), math.prod(want)
    bare = want if axis is None or want[axis] > 1 else want[:axis] + want[axis + 1 :]
    if have in (want, bare) or (item.is_flat and have == (size,)):
        return 1, [array]
    if axis and len(have) == len(want) and have[:axis] + have[axis + 1 :] == bare:
        return have[axis], np.moveaxis(np.asarray(array), axis, 0)
    if have and have[1:] in (want, bare):
        return have[0], array
    if item.is_flat:
        raise IntoneError(
            f"{item.name} has {have[0]} numbers, but a sample of the shape {list(want)} has {size}. "
            'Keep only the inputs, and class numbers in a column named "label".'
        )
    batched = ["batch" if position == axis else str(dim) for position, dim in enumerate(slot.shape)]
    raise IntoneError(
        f'{item.name}: input "{slot.name}" has the shape {list(have)}, but the model takes '
        f"[{', '.join(batched)}]. All samples need the same size; where the model leaves it open, "
        "the option shapes chooses it."
    )


def _labels(item: Item, count: int) -> Iterable[int | None]:
    if item.labels is None or isinstance(item.labels, int):
        return itertools.repeat(item.labels, count)
    fits = math.prod(np.shape(item.labels)) == count  # known before a stored array is read
    labels = np.asarray(item.labels if fits else ())
    if not fits or labels.dtype.kind not in "biuf" or not np.isfinite(labels).all() or (labels % 1).any():
        raise IntoneError(
            f"{item.name}: the labels must hold one class number for each of its {count} samples."
        )
    return map(int, labels.ravel())


def _encoded(item: Item, slot: Slot, array: Any) -> Any:
    """Pictures and recordings are read as reals. Arrays hold the codes themselves."""
    if slot.meaning is None or not (item.placement or item.sample_rate):
        return array
    limits = np.iinfo(slot.dtype)
    return slot.meaning.encode(array, limits.min, limits.max)


def _checked(name: str, slot: Slot, given: Any) -> Array:
    array, where = np.asarray(given), f'{name}: input "{slot.name}"'
    if not is_numeric(array.dtype):
        raise IntoneError(f"{where} must hold numbers, not {array.dtype}.")
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.asarray(np.maximum(array, -2 * MASKING)) if slot.is_mask else array
        cast = array.astype(slot.dtype, order="C")
        finite = np.isfinite(array).all() and np.isfinite(cast.astype(np.float32, copy=False)).all()
    if not finite:
        raise IntoneError(f"{where} holds NaN or infinity, as {slot.dtype}. Repair or remove that sample.")
    if not is_real(slot.dtype) and not np.array_equal(cast.ravel(), array.ravel()):
        raise IntoneError(f"{where} must hold integers that fit {slot.dtype}.")
    return cast

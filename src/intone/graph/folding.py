"""What is known of a result before any sample is seen: a constant, or sizes that follow from the lengths."""

import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from intone.core import channels, dims
from intone.core.channels import Array
from intone.core.dims import Dim, Shape
from intone.graph import ops
from intone.graph.graph import Tensor

Producer = Callable[[Tensor, Any], Any]  # the node that gives a tensor, if its operator is of a kind

UNBOUNDED = 2**29  # the batch's bound. It is under the numbers that exporters write for "to the end".
_MOST_SIZES = 64  # in one tensor
_MOST_DENOMINATOR = 1024


def is_unbounded(dim: Dim) -> bool:
    return any(symbol.bound == UNBOUNDED for symbol in dims.symbols_in([dim]))


def empty(shape: Shape) -> Tensor:
    return Tensor(shape, data=np.zeros([dim if isinstance(dim, int) else 1 for dim in shape], np.float32))


def fold(op: ops.Op, inputs: Sequence[Tensor], shape: Shape, producer: Producer) -> Tensor | ops.Sizes | None:
    if 0 in shape:
        return empty(shape)
    if inputs and all(x.data is not None for x in inputs):
        with np.errstate(all="ignore"):
            return _constant(op, inputs, shape)
    if not inputs or not dims.is_fixed(shape) or dims.capacity(shape) > _MOST_SIZES:
        return None
    values = _sizes(op, inputs, producer)
    if values is None or None in (flat := tuple(values.ravel())):
        return None
    return (
        Tensor.of(np.array(flat, np.int64).reshape(values.shape))
        if dims.is_fixed(flat)
        else ops.Sizes(shape, flat)
    )


def _constant(op: ops.Op, inputs: Sequence[Tensor], shape: Shape) -> Tensor | None:
    """An operator that keeps each open axis gives the start of its result for the start of its inputs."""
    axes, first = op.axes(*(x.shape for x in inputs)), inputs[0]
    is_moved = not dims.is_fixed([*shape, *first.shape]) and len(inputs) == 1
    if is_moved and isinstance(op, ops.Movement) and (data := _moved(op, first, shape)) is not None:
        return Tensor(shape, data=data)
    places = [
        (i, axis)
        for i, x in enumerate(inputs)
        for axis, dim in enumerate(x.shape)
        if not isinstance(dim, int)
    ]
    sizes: dict[int | None, int] = {}
    for i, axis in places:
        sizes[axes.kept(i, axis)] = max(sizes.get(axes.kept(i, axis), 1), inputs[i].constant.shape[axis])
    local = tuple(sizes.get(axis, dim) for axis, dim in enumerate(shape))
    op = op.resized(local) if isinstance(op, ops.Sized) else op
    if None in sizes or op.sizes or not dims.is_fixed(local):
        return None

    def filled(i: int, data: Array) -> Array:
        full = [sizes[axes.kept(i, axis)] if (i, axis) in places else n for axis, n in enumerate(data.shape)]
        return np.broadcast_to(data.astype(np.int64) if data.dtype.kind != "f" and not moves else data, full)[
            None
        ]

    moves = isinstance(op, ops.Movement | ops.Concat)
    arrays = [filled(i, x.constant) for i, x in enumerate(inputs)]
    data = op.evaluate(*arrays)[0]
    data = (
        data.astype(np.float32, copy=False)
        if data.dtype.kind == "f"
        else data.view(np.uint8)
        if data.dtype == bool
        else data
    )
    moved = inputs[:1] if isinstance(op, ops.Movement) else inputs
    grids = [filled(i, x.grid) for i, x in enumerate(moved) if moves and x.grid is not None]
    return Tensor(
        shape,
        data=data,
        grid=op.evaluate(*grids, *arrays[len(moved) :])[0] if len(grids) == len(moved) else None,
    )


def _moved(op: ops.Movement, x: Tensor, shape: Shape) -> Array | None:
    """Any movement will do along the axes where nothing changes, and so will a slice from a fixed start."""
    data, axes = channels.compact(x.constant), op.axes(x.shape)
    varying = channels.long_axes(data)
    kept = [axes.kept(0, axis) for axis in varying]
    if isinstance(op, ops.Slice) and all(
        isinstance(op.starts[i], int) and op.strides[i] > 0 for i in varying
    ):
        for axis in varying:
            picks = dims.most(op.starts[axis]) + op.strides[axis] * np.arange(dims.most(shape[axis]))
            data = data.take(picks, axis, mode="clip")
        kept = list(varying)
    if None in kept:
        return None
    lengths = dict(zip(kept, (data.shape[axis] for axis in varying), strict=True))
    data = data.reshape(list(lengths.values())).transpose(np.argsort(kept))  # type: ignore[arg-type]
    data = data.reshape([lengths.get(axis, 1) for axis in range(len(shape))])
    return np.broadcast_to(
        data, [dim if isinstance(dim, int) else n for dim, n in zip(shape, data.shape, strict=True)]
    )


def sizes_of(tensor: Tensor, producer: Producer) -> Array | None:
    """Its elements as an array of sizes, if they are few and whole, and the lengths decide them."""
    if node := producer(tensor, ops.Sizes):
        return np.array(node.op.values, object).reshape(dims.fixed(tensor.shape))
    data = tensor.data
    if data is None or not dims.is_fixed(tensor.shape) or data.size > _MOST_SIZES:
        return None
    is_whole = data.dtype.kind != "f" or (np.isfinite(data) & (data == np.rint(data))).all()
    return np.asarray(np.frompyfunc(int, 1, 1)(data)) if is_whole else None


def _sizes(op: ops.Op, inputs: Sequence[Tensor], producer: Producer) -> Array | None:
    if isinstance(op, ops.Floor) and (ratio := _ratio(inputs[0], producer)):
        return np.asarray(ratio[0] // ratio[1])
    arrays = [found for x in inputs if (found := sizes_of(x, producer)) is not None]
    if len(arrays) < len(inputs) or op.sizes:
        return None
    if isinstance(op, ops.Elementwise):
        return np.asarray(np.frompyfunc(op.formula, len(arrays), 1)(*arrays))
    return op.evaluate(*(x[None] for x in arrays))[0] if isinstance(op, ops.Movement | ops.Concat) else None


def _ratio(tensor: Tensor, producer: Producer) -> tuple[Array, int] | None:
    """Sizes over one denominator. Exporters scale a size in float, and round it down."""
    if (sizes := sizes_of(tensor, producer)) is not None:
        return sizes, 1
    node = producer(tensor, (ops.Add, ops.Mul, ops.Clip))
    if not node or node.inputs[0].shape != tensor.shape or not (found := _ratio(node.inputs[0], producer)):
        return None
    sizes, denominator = found
    if isinstance(node.op, ops.Clip):
        return (
            (np.asarray(np.frompyfunc(dims.maximum, 2, 1)(sizes, 0)), denominator)
            if node.op.is_relu
            else None
        )
    if (data := node.inputs[1].data) is None or not np.isfinite(data).all():
        return None
    fractions = np.frompyfunc(lambda x: Fraction(x).limit_denominator(_MOST_DENOMINATOR), 1, 1)(
        data.astype(object)
    )
    for fraction, number in zip(fractions.ravel(), data.ravel().tolist(), strict=True):
        # Float32 is sure to round as fractions do only for an exact factor, or for a division.
        if fraction != number and not (abs(fraction.numerator) == 1 and np.float32(fraction) == number):
            return None
    common = int(np.lcm.reduce([fraction.denominator for fraction in fractions.ravel()]))
    numbers = np.frompyfunc(int, 1, 1)(fractions * common)
    return (
        sizes * numbers if isinstance(node.op, ops.Mul) else sizes * common + numbers * denominator
    ), denominator * common


def element(tensor: Tensor, place: Sequence[Dim], producer: Producer) -> Dim | None:
    """As an expression in the lengths and in its own coordinates, which may be symbols too."""
    place = [0 if dim == 1 else at for dim, at in zip(tensor.shape, place, strict=True)]
    if tensor.data is not None:
        return _affine(tensor.data, place)
    node = producer(tensor, ops.Op)
    match op := node and node.op:
        case ops.Iota():
            return place[0]
        case ops.Sizes() if dims.is_fixed(place):
            return op.values[int(np.ravel_multi_index(dims.fixed(place), dims.fixed(op.dims)))]
        case ops.Elementwise():
            found = (element(x, place, producer) for x in node.inputs)
            known = list(itertools.takewhile(lambda x: x is not None, found))
            return op.formula(*known) if len(known) == len(node.inputs) else None  # type: ignore[arg-type]
        case ops.Concat(axis) if isinstance(at := place[axis], int):
            for x in node.inputs:
                if at < dims.least(x.shape[axis]):
                    return element(x, [*place[:axis], at, *place[axis + 1 :]], producer)
                if (at := at - dims.most(x.shape[axis])) < 0 or not isinstance(x.shape[axis], int):
                    break
        case ops.Slice():
            moved = [
                start + at * stride for start, at, stride in zip(op.starts, place, op.strides, strict=True)
            ]
            return element(node.inputs[0], moved, producer)
        case ops.Reshape() | ops.Expand() | ops.Transpose():
            (x,), (labels,) = node.inputs, node.axes.inputs
            if all(dim == 1 or label is not None for dim, label in zip(x.shape, labels, strict=True)):
                return element(x, [place[label or 0] for label in labels], producer)
    return None


def _affine(data: Array, place: Sequence[Dim]) -> Dim | None:
    """If every element is the same linear function of its coordinates."""
    data = data[
        tuple(
            slice(at, at + 1) if isinstance(at, int) and n > 1 else slice(None)
            for at, n in zip(place, data.shape, strict=True)
        )
    ]
    if data.dtype.kind == "f" and not (np.isfinite(data) & (data == np.rint(data))).all():
        return None
    total: Dim = int(data.flat[0])
    for axis in channels.long_axes(data):
        steps = np.diff(data.astype(np.int64), axis=axis)
        if steps.min() != steps.max():
            return None
        total = total + place[axis] * int(steps.max())
    return total

"""Operators that move codes. None of them rescales."""

import itertools
import logging
import math
from collections.abc import Sequence

import numpy as np

from intone.core import dims
from intone.ir import Value, ops
from intone.lowering.tflite.layer import Layer, axis_in, require, rule

log = logging.getLogger(__name__)

_ANY = ("uint8", "int8", "int16", "int32", "int64")


def _sizes(x: Value) -> tuple[int, ...]:
    return dims.fixed(x.shape)


def cropped(layer: Layer, x: Value, starts: Sequence[int], sizes: Sequence[int]) -> Value:
    op = ops.Slice(tuple(starts), tuple(sizes), (1,) * x.rank)
    return x if op.sizes == x.shape and not any(starts) else layer.apply(op, x)


def part_of(layer: Layer, x: Value, axis: int, start: int, size: int) -> Value:
    starts, sizes = [0] * x.rank, list(_sizes(x))
    starts[axis], sizes[axis] = start, size
    return cropped(layer, x, starts, sizes)


def interleaved(layer: Layer, x: Value, block: Sequence[int]) -> Value:
    """Channels `[*block, depth]` become a block of positions."""
    count, height, width, channels = _sizes(x)
    depth = channels // math.prod(block)
    blocks = layer.transposed(layer.reshaped(x, (count, height, width, *block, depth)), (0, 1, 3, 2, 4, 5))
    return layer.reshaped(blocks, (count, height * block[0], width * block[1], depth))


@rule("RESHAPE", "SQUEEZE", "EXPAND_DIMS", types=_ANY)
def reshape(layer: Layer) -> Value:
    return layer.reshaped(layer.operand(0), layer.output.shape)


@rule("SHAPE", types=("int32", "int64"), limits="The sizes that the file states.")
def shape(layer: Layer) -> Value:
    require(layer.tensor(0).shape, "its input is a scalar")
    return layer.constant(layer.tensor(0).shape)


@rule("TRANSPOSE", types=_ANY)
def transpose(layer: Layer) -> Value:
    x = layer.operand(0)
    return layer.transposed(x, [axis_in(axis, x.rank) for axis in layer.integers(1, x.rank)])


@rule("BROADCAST_TO", types=_ANY)
def broadcast(layer: Layer) -> Value:
    x, wanted = layer.operand(0), layer.output.shape or (1,)
    return layer.apply(ops.Broadcast(wanted), layer.reshaped(x, (1,) * (len(wanted) - x.rank) + x.shape))


def _all_operands(layer: Layer) -> list[Value]:
    return [layer.operand(index) for index in range(max(len(layer.operator.inputs), 1))]


@rule("CONCATENATION", types=_ANY)
def concatenate(layer: Layer) -> Value:
    layer.refuse_activation()
    parts = _all_operands(layer)
    return layer.apply(ops.Concat(axis_in(layer.option("axis"), parts[0].rank)), *parts)


@rule("PACK", types=_ANY)
def pack(layer: Layer) -> Value:
    sizes = layer.tensor(0).shape
    axis = axis_in(layer.option("axis"), len(sizes) + 1)
    parts = (layer.reshaped(x, (*sizes[:axis], 1, *sizes[axis:])) for x in _all_operands(layer))
    return layer.apply(ops.Concat(axis), *parts)


def _split(layer: Layer, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    require(sum(sizes) == x.shape[axis], "its parts do not add up to its input")
    starts = itertools.accumulate(sizes, initial=0)
    return [part_of(layer, x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@rule("SPLIT", types=_ANY)
def split(layer: Layer) -> list[Value]:
    x, count = layer.operand(1), len(layer.operator.outputs)
    axis = axis_in(layer.integers(0, 1)[0], x.rank)
    return _split(layer, x, axis, [_sizes(x)[axis] // count] * count)


@rule("SPLIT_V", types=_ANY)
def split_unevenly(layer: Layer) -> list[Value]:
    x, sizes = layer.operand(0), layer.integers(1, len(layer.operator.outputs))
    axis = axis_in(layer.integers(2, 1)[0], x.rank)
    rest = _sizes(x)[axis] - sum(sizes) - 1
    return _split(layer, x, axis, [rest if size == -1 else size for size in sizes])


@rule("UNPACK", types=_ANY)
def unpack(layer: Layer) -> list[Value]:
    x = layer.operand(0)
    axis = axis_in(layer.option("axis"), x.rank)
    parts = _split(layer, x, axis, [1] * len(layer.operator.outputs))
    return [layer.reshaped(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]


@rule("SLICE", types=_ANY)
def cut(layer: Layer) -> Value:
    x = layer.operand(0)
    starts, sizes = layer.integers(1, x.rank), layer.integers(2, x.rank)
    axes = zip(_sizes(x), starts, sizes, strict=True)
    return cropped(layer, x, starts, [whole - start if size == -1 else size for whole, start, size in axes])


def _picked(layer: Layer, x: Value, picks: Sequence[range]) -> Value:
    strides = tuple(pick.step if len(pick) > 1 else 1 for pick in picks)
    return layer.apply(ops.Slice(tuple(pick.start for pick in picks), tuple(map(len, picks)), strides), x)


@rule("STRIDED_SLICE", types=_ANY, limits="No ellipsis and no new axis, which TFLite Micro lacks too.")
def strided_slice(layer: Layer) -> Value:
    x, starts = layer.operand(0), layer.integers(1)
    stops, strides = layer.integers(2, len(starts)), layer.integers(3, len(starts))
    for option in ("ellipsis_mask", "new_axis_mask", "offset"):
        require(not layer.option(option), f"its option {option} is not supported")
    require(len(starts) == x.rank and all(strides), "it needs a stride other than 0 for each axis")
    picks, kept = [], []
    for axis, size in enumerate(_sizes(x)):
        from_start, to_end, shrinks = (
            layer.option(f"{name}_mask") >> axis & 1 for name in ("begin", "end", "shrink_axis")
        )
        pick = range(size)[
            None if from_start else starts[axis] : None if to_end else stops[axis] : strides[axis]
        ]
        picks.append(range(pick.start, pick.start + 1) if shrinks else pick)
        kept += [] if shrinks else [len(pick)]
    return layer.reshaped(_picked(layer, x, picks), kept)


@rule("REVERSE_V2", types=_ANY)
def reverse(layer: Layer) -> Value:
    x = layer.operand(0)
    axes = {axis_in(axis, x.rank) for axis in layer.integers(1)}
    return _picked(layer, x, [range(n)[:: -1 if axis in axes else 1] for axis, n in enumerate(_sizes(x))])


def _padded(layer: Layer, x: Value, amounts: Sequence[int], code: int) -> Value:
    op = ops.Pad(tuple(amounts[::2]), tuple(amounts[1::2]), np.array([code]))
    return layer.apply(op, x) if any(amounts) else x


@rule("PAD", "PADV2")
def pad(layer: Layer) -> Value:
    x = layer.operand(0)
    zero = layer.result.zero_point if layer.output.dtype == "int8" else 0
    code = layer.integers(2, 1)[0] if layer.optional(2) else zero
    return _padded(layer, x, layer.integers(1, 2 * x.rank), code)


@rule("MIRROR_PAD")
def mirror_pad(layer: Layer) -> Value:
    x, reflects = layer.operand(0), layer.option("mode", "REFLECT") == "REFLECT"
    amounts = layer.integers(1, 2 * x.rank)
    axes = list(zip(_sizes(x), amounts[::2], amounts[1::2], strict=True))
    layer.expect([sum(axis) for axis in axes])
    for axis, (size, *both) in enumerate(axes):
        require(min(both) >= 0 and max(both) <= size - reflects, "it pads by more than its input has")
        picks = np.pad(np.arange(size), both, "reflect" if reflects else "symmetric")
        x = layer.apply(ops.Gather(axis), x, layer.constant(picks)) if any(both) else x
    return x


@rule("GATHER", types=_ANY, limits="No batch_dims. An index past either end picks that end.")
def gather(layer: Layer) -> Value:
    x, indices = layer.operand(0), layer.tensor(1)
    require(indices.dtype in ("int32", "int64"), "its indices must be int32 or int64")
    require(not layer.option("batch_dims"), "its option batch_dims is not supported")
    axis = axis_in(layer.option("axis"), x.rank)
    y = layer.apply(ops.Gather(axis), x, layer.clamped(layer.input(1), 0, _sizes(x)[axis] - 1))
    return layer.reshaped(y, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _block_size(layer: Layer) -> int:
    require(layer.option("block_size") >= 1, "its blocks are empty")
    return int(layer.option("block_size"))


@rule("DEPTH_TO_SPACE")
def depth_to_space(layer: Layer) -> Value:
    return interleaved(layer, layer.operand(0, rank=4), [_block_size(layer)] * 2)


@rule("SPACE_TO_DEPTH")
def space_to_depth(layer: Layer) -> Value:
    x, block = layer.operand(0, rank=4), _block_size(layer)
    count, height, width, depth = _sizes(x)
    blocks = layer.reshaped(x, (count, height // block, block, width // block, block, depth))
    y = layer.transposed(blocks, (0, 1, 3, 2, 4, 5))
    return layer.reshaped(y, (count, height // block, width // block, block * block * depth))


def _blocks(layer: Layer) -> tuple[Value, list[int], list[int]]:
    """The input, the block along each axis of space, and the amounts at both ends of every axis."""
    x = layer.operand(0)
    require(x.rank in (3, 4), "its input must have 3 or 4 dimensions")
    block, amounts = layer.integers(1, x.rank - 2), layer.integers(2, 2 * (x.rank - 2))
    require(min(block) >= 1, "its blocks are empty")
    return x, block, [0, 0, *amounts, 0, 0]


def _batch_order(count: int) -> ops.Transpose:
    """From [batch, steps, block, ..., depth] to [*block, batch, *steps, depth]."""
    return ops.Transpose((*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1))


@rule("SPACE_TO_BATCH_ND", limits="As in TFLite Micro, it pads with the code 0, and not with the zero point.")
def space_to_batch(layer: Layer) -> Value:
    x, block, amounts = _blocks(layer)
    if any(amounts) and layer.result.zero_point:
        log.warning(
            'TFLite Micro never sets the padding of SPACE_TO_BATCH_ND ("%s"), so in a cleared arena it is '
            "the code 0 and not real zero. The program does the same, which can cost accuracy.",
            layer.operator.label,
        )
    x = _padded(layer, x, amounts, 0)
    count, *space, depth = _sizes(x)
    steps = [size // step for size, step in zip(space, block, strict=True)]
    blocks = layer.reshaped(x, (count, *itertools.chain(*zip(steps, block, strict=True)), depth))
    y = layer.apply(_batch_order(len(block)), blocks)
    return layer.reshaped(y, (count * math.prod(block), *steps, depth))


@rule("BATCH_TO_SPACE_ND")
def batch_to_space(layer: Layer) -> Value:
    x, block, amounts = _blocks(layer)
    rows, *steps, depth = _sizes(x)
    count = rows // math.prod(block)
    y = layer.transposed(layer.reshaped(x, (*block, count, *steps, depth)), _batch_order(len(block)).inverse)
    whole = (count, *(size * step for size, step in zip(steps, block, strict=True)), depth)
    sizes = [size - a - b for size, a, b in zip(whole, amounts[::2], amounts[1::2], strict=True)]
    return cropped(layer, layer.reshaped(y, whole), amounts[::2], sizes)

"""From windows back to the picture: MaxPool's indices, MaxUnpool and Col2Im."""

import math
from collections.abc import Sequence

import numpy as np

from intone.core import dims
from intone.core.channels import Array
from intone.core.window import Window
from intone.graph import ops
from intone.graph.builder import Operand, constant
from intone.importers.onnx.node import OnnxNode, imports
from intone.importers.onnx.operators.gathers import check_positions, flat_index, gathered
from intone.importers.onnx.operators.reductions import pool, pool_window
from intone.importers.onnx.operators.scatters import scattered
from intone.importers.onnx.operators.window import stated_window


def _pixels(by_axis: Sequence[Array], space: Sequence[int], order: str = "C") -> Array:
    """[positions, taps]: each pixel's number, from such a table of coordinates for each axis."""
    rank = len(space)
    spread = [
        np.expand_dims(at, [other for other in range(2 * rank) if other % rank != axis])
        for axis, at in enumerate(by_axis)
    ]
    numbers = np.ravel_multi_index(spread, tuple(space), order="F" if order == "F" else "C")
    return np.reshape(numbers, (math.prod(len(at) for at in by_axis), -1))


@imports("MaxPool", integers="any", limits="1-D to 3-D. Its indices need fixed sizes.")
def max_pool(node: OnnxNode) -> list[Operand]:
    y = pool(node)
    return (
        [y, _indices(node, y)]
        if any(x.uses() or x.is_graph_output() for x in node.source.outputs[1:])
        else [y]
    )


def _indices(node: OnnxNode, y: Operand) -> Operand:
    x, (_, window) = node.input(0), pool_window(node)
    rows, channels, *space = ops.fixed(x.shape)
    check_positions(rows * channels * math.prod(space))
    node.check((*y.shape, window.taps))
    by_axis = []
    for at, size in zip(window.coordinates(space), space, strict=True):
        # A tap in the padding repeats the window's nearest tap inside.
        first, last = np.where(at < 0, size - 1, at).min(1), np.where(at < size, at, 0).max(1)
        by_axis.append(np.clip(at.T, first, last).T.clip(0, size - 1))
    numbers = constant(_pixels(by_axis, space, "F" if node.get("storage_order", 0) else "C")[None, None])
    if window.taps > 1:
        planes = node.reshape(x, (rows, channels, math.prod(space)))
        winners = node.emit(ops.TopK(1, True), gathered(node, planes, 2, constant(_pixels(by_axis, space))))
        numbers = node.emit(ops.Pick(3), numbers, winners)
    starts = np.arange(rows * channels).reshape(rows, channels, 1, 1) * math.prod(space)
    return node.reshape(node.add(numbers, constant(starts)), y.shape)


@imports("MaxUnpool", integers="any", limits="Fixed sizes. Indices that no MaxPool gave are as in ScatterND.")
def unpool(node: OnnxNode) -> Operand:
    x, indices = node.input(0), node.input(1)
    window = stated_window(node, x, node.get("kernel_shape"))
    axes = zip(x.shape[2:], window.strides, window.kernel, window.before, window.after, strict=True)
    space = [(size - 1) * stride + taps - before - after for size, stride, taps, before, after in axes]
    shape = ops.fixed(node.get("output_shape", [*x.shape[:2], *space], 2))
    size, count = math.prod(shape), dims.size(x.shape)
    zeros = node.expand(constant(0), (1, size, 1))
    targets = flat_index(node, [node.reshape(indices, (1, count))], (size,))
    return node.reshape(scattered(node, zeros, targets, node.reshape(x, (1, count, 1)), "none"), shape)


@imports("Col2Im", integers="wide", limits="Fixed sizes.")
def fold(node: OnnxNode) -> Operand:
    x = node.input(0)
    space, kernel = ops.fixed(node.get("image_shape", None, 1)), ops.fixed(node.get("block_shape", None, 2))
    rank, rows, channels = len(space), x.shape[0], x.shape[1] // math.prod(kernel)
    strides, dilations = (tuple(node.get(name) or [1] * rank) for name in ("strides", "dilations"))
    pads = node.get("pads") or [0] * 2 * rank
    padded = [before + size + after for before, size, after in zip(pads, space, pads[rank:], strict=False)]
    node.check((channels, *padded))
    window = Window(kernel, strides, dilations, (0,) * rank, (0,) * rank)
    ops.require_equal([dims.size(window.counts(padded))], x.shape[2:], "its blocks do not fill its image")
    targets = constant(_pixels(window.coordinates(padded), padded).T.reshape(1, 1, -1))
    zeros = node.expand(constant(0), (1, 1, math.prod(padded), 1))
    y = scattered(node, zeros, targets, node.reshape(x, (rows, channels, targets.shape[2], 1)), "add")
    y = node.reshape(y, (rows, channels, *padded))
    for axis, size in enumerate(space):
        y = node.slice(y, 2 + axis, pads[axis], size)
    return y

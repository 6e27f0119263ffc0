"""A Conv or a Dense as a matrix product: its weights as rows, and the terms that each output sums."""

import math

import numpy as np

from intone.channels import Array
from intone.frontend import Node


def weight_matrix(node: Node) -> Array:
    """[groups, outputs of a group, taps, channels of a group]"""
    weights = node.inputs[1].constant
    if node.op == "Dense":
        return weights.T[None, :, None]
    groups, depth = node.attributes["group"], weights.shape[1]
    return weights.reshape(groups, len(weights) // groups, depth, -1).swapaxes(2, 3)


def from_weight_matrix(node: Node, matrix: Array) -> Array:
    """The inverse of `weight_matrix`."""
    laid_out = (
        matrix[0, :, 0].T if node.op == "Dense" else matrix.swapaxes(2, 3).reshape(node.inputs[1].shape)
    )
    return np.ascontiguousarray(laid_out)


def positions(node: Node) -> int:
    """How many sums each output channel computes in one sample."""
    return math.prod(node.output.shape) // node.inputs[2].shape[0]


def patches(node: Node, chunk: Array, rows: Array) -> Array:
    """[groups, rows, taps * channels of a group], at chosen positions, which count on through the chunk."""
    windows = _windows(node, chunk)
    picked = windows[np.unravel_index(rows, windows.shape[: node.output.rank - 1])]
    return _by_group(node, picked.reshape(len(rows), math.prod(picked.shape[1:-1]), picked.shape[-1]))


def mean_patch(node: Node, mean: Array) -> Array:
    """[groups, taps * channels of a group]: the mean over all positions, from the mean sample."""
    windows = _windows(node, mean[None])
    patch = windows.mean(tuple(range(node.output.rank - 1)), np.float64)
    return _by_group(node, patch.reshape(1, -1, patch.shape[-1]))[:, 0]


def _windows(node: Node, chunk: Array) -> Array:
    """A view [*positions, *kernel, channels]."""
    x = chunk.reshape(-1, *chunk.shape[2:]) if chunk.ndim > 2 else chunk
    if node.op == "Dense":
        return x
    kernel, strides, dilations = (
        node.inputs[1].shape[2:],
        node.attributes["strides"],
        node.attributes["dilations"],
    )
    rank = len(kernel)
    padded = np.pad(
        np.moveaxis(x, 1, -1), [(0, 0), *np.reshape(node.attributes["pads"], (2, rank)).T, (0, 0)]
    )
    reach = tuple((taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True))
    view = np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(1, rank + 1)))
    every = (slice(None, None, step) for step in (1, *strides, 1, *dilations))
    return np.moveaxis(view[tuple(every)], rank + 1, -1)


def _by_group(node: Node, terms: Array) -> Array:
    rows, taps, count = terms.shape
    groups = node.attributes.get("group", 1)
    depth = count // groups
    return terms.reshape(rows, taps, groups, depth).transpose(2, 0, 1, 3).reshape(groups, rows, taps * depth)

"""A Conv or a Dense as a matrix product: its weights as rows, and the terms that each output sums."""

import math
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.graph import Node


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


def positions(node: Node, shape: tuple[int, ...]) -> int:
    """How many sums each output channel computes for a chunk of the input that has this shape."""
    if node.op == "Dense":
        return math.prod(shape[:-1])
    return math.prod((*shape[:2], *node.output.shape[2:]))


def patches(node: Node, chunk: Array, rows: Array) -> Array:
    """[groups, rows, taps * channels of a group], at chosen positions, which count on through the chunk."""
    windows = _windows(node, chunk)
    picked = windows[np.unravel_index(rows, windows.shape[: max(node.output.rank - 1, 1)])]
    return _by_group(node, picked.reshape(len(rows), math.prod(picked.shape[1:-1]), picked.shape[-1]))


@dataclass(frozen=True)
class Total:
    """The sum of a product's input over its rows: a Dense's vectors, or a Conv's images."""

    sum: Array
    rows: int

    @staticmethod
    def of(node: Node, chunk: Array) -> "Total":
        rows = chunk.reshape(-1, *(chunk.shape[-1:] if node.op == "Dense" else chunk.shape[2:]))
        return Total(rows.sum(0, np.float64), len(rows))

    def __add__(self, other: "Total") -> "Total":
        return Total(self.sum + other.sum, self.rows + other.rows)

    def mean_patch(self, node: Node) -> Array:
        """[groups, taps * channels of a group]: the mean over all positions."""
        mean = self.sum / self.rows
        patch = mean if node.op == "Dense" else _windows(node, mean[None, None]).mean(tuple(range(mean.ndim)))
        return _by_group(node, patch.reshape(1, -1, patch.shape[-1]))[:, 0]


NOTHING = Total(np.zeros(()), 0)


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

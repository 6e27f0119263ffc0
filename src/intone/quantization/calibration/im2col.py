"""A GEMM as a matrix product: its weights as rows, and the terms that each output sums."""

import math
from dataclasses import dataclass

import numpy as np

from intone.core.channels import Array
from intone.graph import Node, ops

GemmNode = Node[ops.Gemm]


def channel_axis(node: GemmNode) -> int:
    return node.op.channel_axis(node.output.rank)


def weight_matrix(node: GemmNode) -> Array:
    """[groups, outputs of a group, taps, channels of a group]"""
    return node.op.matrix(node.inputs[1].constant)


def positions(node: GemmNode, shape: tuple[int, ...]) -> int:
    """How many sums each output channel computes for a chunk of the input that has this shape."""
    sizes = node.op.shape(shape[1:], *node.shapes[1:])
    return shape[0] * math.prod(ops.fixed(sizes)) // len(node.inputs[2].constant)


def patches(node: GemmNode, chunk: Array, rows: Array) -> Array:
    """[groups, taps * channels of a group, rows], at chosen positions, which count on through the chunk."""
    return _by_group(node, node.op.patches(chunk, rows))


@dataclass(frozen=True)
class Total:
    """The sum of a GEMM's patches."""

    sum: Array  # [groups, taps * channels of a group]
    rows: int

    @staticmethod
    def of(node: GemmNode, chunk: Array) -> "Total":
        total = _by_group(node, node.op.patch_sum(chunk)[..., None])
        return Total(total[..., 0], positions(node, chunk.shape))

    def __add__(self, other: "Total") -> "Total":
        return Total(self.sum + other.sum, self.rows + other.rows)

    @property
    def mean(self) -> Array:
        return self.sum / self.rows


NOTHING = Total(np.zeros(()), 0)


def _by_group(node: GemmNode, terms: Array) -> Array:
    (taps, _, rows), (groups, _, _, depth) = terms.shape, weight_matrix(node).shape
    return terms.reshape(taps, groups, depth, rows).swapaxes(0, 1).reshape(groups, taps * depth, rows)

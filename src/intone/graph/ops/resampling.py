"""Interleave: from a channel for each phase of a stride to one channel on a finer grid.

Channel (p, c) at the position q goes to channel c at `q * blocks + p - starts`, along each axis of space.
What falls outside the output is dropped. The channels count (c, p) unless `phases_first`.
"""

import math

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.graph.graph import Node


def for_each_phase(node: Node, array: Array) -> Array:
    """A per-channel array of the output, laid out for the input."""
    if array.size == 1:
        return array
    repeat = np.tile if node.attributes["phases_first"] else np.repeat
    return channels.along(repeat(array.ravel(), math.prod(node.attributes["blocks"])), 1, node.output.rank)


def by_phase(node: Node, array: Array) -> Array:
    """A per-channel array of the input, as [phases, channels of the output]."""
    flat, count = channels.spread(array, node.inputs[0].shape[1]), node.output.shape[1]
    return flat.reshape(-1, count) if node.attributes["phases_first"] else flat.reshape(count, -1).T

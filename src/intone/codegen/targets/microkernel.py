"""A microkernel takes a tile of sums one step along the reduction axis. Here are those that targets share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from intone.core.channels import Array


def pack_by_lane(weights: Array, columns: int, depth: int) -> Array:
    """[groups, outputs, reduction] as [groups, panels, steps, columns] elements of `depth` weights each.

    Zeros fill it up. Where none are needed, it is no copy.
    """
    groups, outputs, length = weights.shape
    if outputs % columns or length % depth:
        weights = np.pad(weights, ((0, 0), (0, -outputs % columns), (0, -length % depth)))
    if weights.strides[2] != weights.itemsize:
        weights = weights.copy()
    lanes = weights.view(f"V{depth * weights.itemsize}")
    return lanes.reshape(groups, -1, columns, lanes.shape[2]).swapaxes(2, 3)


@dataclass(frozen=True)
class Microkernel:
    name: str  # the usual template calls dot_<name> in the target's header
    activation: str  # the types that it multiplies
    weight: str
    depth: int  # products that each sum takes in one step
    cycles: float = 1  # for that step of one vector of sums, roughly
    width: int = 32  # of the totals
    # What it needs beyond those types, of the weights [outputs, reduction] and the largest activation.
    is_exact: Callable[[Array, int], bool] = lambda weights, largest: True
    pack: Callable[[Array, int, int], Array] = pack_by_lane  # into groups, then panels, then steps
    tiles: Sequence[tuple[int, int]] = ()  # rows and vectors, if not any that fit the registers
    template: str = "targets/microkernel.j2"  # its set-up, its sums, its step and its totals
    accumulator: str = "v32"  # for the usual template: the C type of a vector of sums,
    total: str = ""  # and the function that makes totals of it, if they differ
    loads_tiles: bool = False  # it reads all rows of a tile at once, which must lie at one stride
    is_lanewise: bool = False  # the header has mul_add_<name> too, with other activations in each lane


INT8 = Microkernel("int8", "uint8", "int8", depth=4)
INT8_SIGNED = replace(INT8, name="int8_signed", activation="int8")
INT16 = Microkernel("int16", "int16", "int16", depth=2, is_exact=lambda weights, _: weights.min() > -(2**15))
INT16_SUM64 = replace(
    INT16,
    name="int16_sum64",
    cycles=2,
    width=64,
    is_exact=lambda weights, x: INT16.is_exact(weights, x) and weights.shape[1] <= 2 << 16,  # see join_halves
    accumulator="halves",
    total="join_halves",
)
INT64 = Microkernel("int64", "int64", "int64", depth=1, cycles=4, width=64, accumulator="v64")

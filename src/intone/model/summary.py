"""What the callers of a program need to know of it."""

from collections.abc import Mapping
from dataclasses import dataclass

from intone.core.dims import Shape
from intone.core.guards import Guard


@dataclass(frozen=True)
class Codes:
    """One sample of an input or an output, as the program has it."""

    shape: Shape
    dtype: str
    least: int  # with `most`, the range that the proof covers
    most: int
    operator: str  # of the original, that made it


@dataclass(frozen=True)
class Summary:
    inputs: Mapping[str, Codes]
    outputs: Mapping[str, Codes]
    symbols: Mapping[str, int]  # the bound of each, in the order in which compiled code takes them
    guards: tuple[Guard, ...]
    operations: int  # of one sample, at the bounds
    narrowest_layer: int | None  # the fewest elements that a convolution or a matmul gives

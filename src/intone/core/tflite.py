"""What a .tflite file holds, as plain records. The reader makes them, and has checked what they state."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (code - zero_point): one of each, or one for each position along `axis`."""

    scale: NDArray[np.float32]  # finite and not negative
    zero_point: NDArray[np.int64]  # as many as scales
    axis: int  # 0 where there is one scale


@dataclass(frozen=True, eq=False)
class Tensor:
    """Compared by identity, since names may repeat."""

    name: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]  # the shape, with -1 for each size that the converter left open
    dtype: str  # the schema's name in lower case, which is NumPy's for the types that NumPy has
    data: NDArray[Any] | None  # of a constant, read-only; int4 is unpacked to int8
    quantization: Quantization | None
    is_variable: bool


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # such as CONV_2D, or CUSTOM:name
    inputs: tuple[Tensor | None, ...]  # None where an optional one is left out
    outputs: tuple[Tensor, ...]
    intermediates: tuple[Tensor, ...]
    options: Mapping[str, Any]  # the schema's fields, with enums by name; empty if the file has none

    @property
    def label(self) -> str:
        """Operators have no names of their own, so they go by their first result."""
        return self.outputs[0].name if self.outputs else self.name


@dataclass(frozen=True, eq=False)
class TfliteModel:
    """The first subgraph. Each operator reads only inputs, constants, variables and earlier results."""

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[Tensor, ...]  # with distinct names
    outputs: tuple[Tensor, ...]

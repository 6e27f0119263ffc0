"""What ties a value to the original model."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from intone.core import channels
from intone.core.channels import Array
from intone.core.encoding import Encoding


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a value came from, and what it stands for. Running a program never reads this."""

    node: str = ""
    operator: str = ""
    tensor: str = ""  # set where the value holds a tensor of the original model
    axes: tuple[int, ...] | None = None  # the value is that tensor transposed so; None: as it is
    encoding: Encoding | None = None  # laid out as the value is

    def transposed(self, order: Sequence[int]) -> "Origin":
        """The origin of this value with its axes in another order."""
        axes = tuple(self.axes[axis] for axis in order) if self.axes else tuple(order)
        moved = self.moved(lambda array: channels.transposed(array, order))
        return dataclasses.replace(moved, axes=axes if self.tensor and list(axes) != sorted(axes) else None)

    def as_tensor(self, array: Array) -> Array:
        """The value's numbers in the layout of the original's tensor."""
        return array.transpose(np.argsort(self.axes)) if self.axes else array

    def moved(self, move: Callable[[Array], Array | None]) -> "Origin":
        return dataclasses.replace(self, encoding=self.encoding and self.encoding.moved(move))


NO_ORIGIN = Origin()

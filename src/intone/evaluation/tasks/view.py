"""A sample as the picture that the model saw. All that is judged lies within it, without any padding."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intone.core.channels import Array
from intone.core.images import ImagePreparation
from intone.data.images import WHOLE, Frame, Placement, Region
from intone.errors import IntoneError
from intone.model import Model
from intone.quantization.verification import Compared


@dataclass(frozen=True)
class View:
    model: Model
    compared: Compared
    input: str
    frame: Frame

    @staticmethod
    def of(model: Model, compared: Compared) -> "View | None":
        """None unless the sample is one picture."""
        for port in model.inputs:
            shape = compared.sample.arrays[port.name].shape
            if len(shape) == 4 or compared.sample.placement:
                with suppress(IntoneError):
                    view = View(model, compared, port.name, Frame.of(port.name, shape))
                    if view.planes(compared.sample.arrays[port.name]) is not None:
                        return view
        return None

    @property
    def placement(self) -> Placement | None:
        return self.compared.sample.placement

    @property
    def region(self) -> Region:
        """Of the input, and so of an output that is aligned with it."""
        return self.placement.in_input if self.placement else WHOLE

    @property
    def size(self) -> tuple[int, int]:
        """The input's width and height."""
        assert self.frame.width and self.frame.height
        return self.frame.width, self.frame.height

    @cached_property
    def preparation(self) -> ImagePreparation:
        """Of arrays it is not known, and their range has to tell."""
        values = self.compared.sample.arrays[self.input]
        if values.dtype.kind != "f":
            return ImagePreparation(std=(1 / 255,), bgr=bool(self.model.images and self.model.images.bgr))
        if self.model.images or self.placement:
            return self.model.images or ImagePreparation()
        low, high = min(float(values.min()), 0), max(float(values.max()), 1)
        span = 255 if low == 0 and high > 2 else high - low
        return ImagePreparation((-low / span,), (1 / span,))

    @cached_property
    def pixels(self) -> Array:
        planes = self.planes(self.compared.sample.arrays[self.input])
        assert planes is not None
        return as_pixels(part(planes, self.region), self.preparation).clip(0, 1)

    def planes(self, array: Array) -> Array | None:
        """As [height, width, channels], if it has the input's proportions. The input's layout comes first."""
        array = array[0] if array.ndim == 4 and len(array) == 1 else array
        if array.ndim != 3:
            return None
        layouts = [array.transpose(1, 2, 0), array][:: 1 if self.frame.channels_first else -1]
        width, height = self.size
        for planes in layouts:
            rows, columns = planes.shape[:2]
            # Strides round each side, by up to one of their steps.
            if min(rows, columns) > 1 and abs(rows * width - columns * height) < width + height:
                return planes
        return None

    def both_planes(self, output: str) -> tuple[Array, Array]:
        """The original's and the program's."""
        expected, actual = self.compared.expected[output], self.compared.actual[output]
        theirs, ours = self.planes(expected), self.planes(actual.reshape(expected.shape))
        if theirs is None or ours is None:
            raise IntoneError(
                f'the output "{output}" has the shape {list(expected.shape)}, which is not that of a picture '
                "with the input's proportions."
            )
        return theirs, ours


def as_pixels(values: Array, how: ImagePreparation) -> Array:
    """In RGB order, with black at 0 and white at 1."""
    std, mean = np.array(how.std, np.float32), np.array(how.mean, np.float32)
    return np.asarray(values * std + mean)[..., :: -1 if how.bgr else 1]


def are_probabilities(scores: Array) -> bool:
    """A runtime's sigmoid can pass its ends by a little."""
    return bool((np.abs(scores - 0.5) <= 0.501).all())


def in_pixels(region: Region, width: int, height: int) -> Region:
    left, top, right, bottom = region
    return left * width, top * height, right * width, bottom * height


def part(planes: Array, region: Region) -> Array:
    left, top, right, bottom = map(round, in_pixels(region, planes.shape[1], planes.shape[0]))
    return planes[min(top, bottom - 1) : bottom, min(left, right - 1) : right]


def within(corners: Array, region: Region) -> Array:
    """Boxes as fractions of a region. They may reach out of it."""
    start, end = np.reshape(region, (2, 2))
    return np.asarray((corners.reshape(-1, 2, 2) - start) / (end - start)).reshape(-1, 4)

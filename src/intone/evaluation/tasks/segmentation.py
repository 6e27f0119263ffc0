"""A segmenter's mean intersection over union."""

from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from intone.core.channels import Array
from intone.data.images import Placement, Region, read_mask
from intone.errors import IntoneError
from intone.evaluation.tasks.task import LABELS, ORIGINAL, PROGRAM, Labels, Panel, Scores
from intone.evaluation.tasks.view import View, are_probabilities, in_pixels, part

_IGNORED = 255

_Confusion = Counter[tuple[int, int]]  # pixels, by their label and their class


class Segmentation:
    def __init__(self, first: View, output: str, labels: Labels | None) -> None:
        self._output, self._labels, self._masks = output, labels, labels and labels.pictures()
        planes, _ = first.both_planes(output)
        channels = planes.shape[2]
        self._are_numbers = planes.dtype.kind != "f" and channels == 1
        self._count = None if self._are_numbers else max(channels, 2)
        self._threshold = 0.5 if are_probabilities(planes) else 0
        self._words = (
            "a class for each pixel"
            if self._are_numbers
            else f"a mask of what is over {self._threshold}"
            if channels == 1
            else f"masks of {channels} classes"
        )
        self._confusions = _Confusion(), _Confusion()

    def add(self, view: View) -> None:
        if not (self._labels and view.placement):
            return
        mask = self._mask(view)
        self._labels.note(view.placement, mask is not None)
        if mask is None:
            return
        for confusion, planes in zip(self._confusions, view.both_planes(self._output), strict=True):
            classes = self._classes(planes, view.region, mask.shape)
            base = int(classes.max()) + 1
            pairs, counts = np.unique(mask * base + classes, return_counts=True)
            confusion.update({divmod(int(pair), base): int(n) for pair, n in zip(pairs, counts, strict=True)})

    def _mask(self, view: View) -> Array | None:
        """The part of it that the model saw."""
        if not (self._masks and self._labels and view.placement):
            return None
        if not (file := self._masks.find(view.placement.path, self._labels.root)):
            return None
        return part(self._checked(file, view.placement), view.placement.in_picture)

    def _checked(self, file: Path, picture: Placement) -> Array:
        form = "Save it as a PNG in grey or with a palette, with each pixel's class number"
        if (mask := read_mask(file)) is None:
            raise IntoneError(
                f"the mask {file} is in colours, which name no classes. {form}. "
                "If the model gives a picture, say so with --outputs picture."
            )
        picture.check_proportions(f"the mask {file}", *mask.shape[::-1])
        if self._count and (strays := mask[(mask < 0) | ((mask >= self._count) & (mask != _IGNORED))]).size:
            raise IntoneError(
                f"the mask {file} has the value {strays[0]}, but the model's classes are 0 to "
                f"{self._count - 1}. {form}, or {_IGNORED} to ignore it."
            )
        return mask

    def _classes(self, planes: Array, region: Region, shape: tuple[int, ...]) -> Array:
        """Scores are interpolated to the mask's size, as in training, one class at a time."""
        box = in_pixels(region, planes.shape[1], planes.shape[0])
        method = Image.Resampling.NEAREST if self._are_numbers else Image.Resampling.BILINEAR
        channels = np.moveaxis(planes, 2, 0)

        def resized(plane: Array) -> Array:
            return np.asarray(
                Image.fromarray(plane.astype(np.float32)).resize((shape[1], shape[0]), method, box)
            )

        best, classes = resized(channels[0]), np.zeros(shape, np.int64)
        if len(channels) == 1:
            return (best.clip(0) if self._are_numbers else best > self._threshold).astype(np.int64)
        for index, scores in enumerate(map(resized, channels[1:]), 1):
            classes[scores > best] = index
            best = np.maximum(best, scores)
        return classes

    @property
    def _white(self) -> int | None:
        """The class of 255: the foreground, if there are two classes and no mask has a 1. Else none."""
        labels, classes = ({pair[side] for pair in self._confusions[0]} for side in (0, 1))
        return 1 if labels <= {0, _IGNORED} and (self._count or max(classes, default=0) + 1) <= 2 else None

    def scores(self) -> Scores:
        if not self._labels:
            return Scores(self._words)
        self._labels.check("count for no mean IoU")
        original, program = ({"mIoU": _mean_iou(confusion, self._white)} for confusion in self._confusions)
        return Scores(f"{self._words}; 255 is {'class 1' if self._white else 'ignored'}", program, original)

    def panels(self, view: View) -> list[Panel]:
        pixels, panels = view.pixels, []
        theirs, ours = (
            self._classes(x, view.region, pixels.shape[:2]) for x in view.both_planes(self._output)
        )
        if (mask := self._mask(view)) is not None:
            panels.append(Panel(LABELS, pixels, np.where(mask == _IGNORED, self._white or 0, mask)))
        differs = theirs != ours
        return [
            *panels,
            Panel(ORIGINAL, pixels, theirs),
            Panel(PROGRAM, pixels, ours),
            Panel(f"where they differ: {differs.mean():.2%}", differs[..., None]),
        ]


def _mean_iou(confusion: _Confusion, white: int | None) -> float:
    """Over the classes that the labels or the model have, each counted over all pictures."""
    shared, either = Counter[int](), Counter[int]()
    for (value, given), pixels in confusion.items():
        if (label := white if value == _IGNORED else value) is not None:
            shared[label] += pixels * (label == given)
            either.update(dict.fromkeys({label, given}, pixels))
    if not either:
        raise IntoneError(f"the masks hold only {_IGNORED}, which is ignored. Give masks with class numbers.")
    return 100 * float(np.mean([shared[index] / pixels for index, pixels in either.items()]))
